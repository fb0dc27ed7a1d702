use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use hopseal_tests::{START, Scenario, acme, agent, diamond, scenario_folder, shared_folder};

use crate::shell::{Run, Shell};

fn scenarios_end_as_expected(folder: &Path) {
    for scenario in Scenario::all_in(folder) {
        let shell = Shell::new();
        shell.write("trust.json", std::fs::read(folder.join("trust.json")).unwrap());
        shell.write("in.jsonl", std::fs::read(&scenario.file).unwrap());
        let run = shell.run("reconcile --json --trust trust.json in.jsonl");

        let decisions = run.json();
        let last: BTreeMap<_, _> =
            decisions.iter().map(|decision| (decision["line"].as_u64().unwrap(), decision)).collect();
        let fates = last
            .values()
            .map(|last| if last["verdict"] == "accept" { "accept" } else { last["reason"].as_str().unwrap() });
        assert_eq!(fates.collect::<Vec<_>>(), scenario.fates, "{}", scenario.name);

        let shown = shell.expect(0, "show --all --json");
        assert_eq!(Scenario::shape(&shown.json()), scenario.trails, "{}", scenario.name);

        let any = |verdict: &str| last.values().any(|last| last["verdict"] == verdict);
        let code =
            if any("reject") || shown.stdout.contains("\"forked\"") { 1 } else { 3 * i32::from(any("quarantine")) };
        assert_eq!(run.code, code, "{}", scenario.name);
        assert_eq!(shell.expect(0, "verify --json").json()[0]["ok"], true);
    }
}

#[test]
fn every_scenario_ends_as_expected() {
    scenarios_end_as_expected(&scenario_folder());
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_scenarios_end_as_expected() {
    scenarios_end_as_expected(&shared_folder().join("scenarios"));
}

#[test]
fn the_demo_rejects_what_a_hash_chain_accepts() {
    let shell = Shell::new();
    let demo = shell.expect(0, "demo");
    insta::with_settings!({filters => vec![(r"\b[0-9a-f]{12,64}\b", "[hash]")]}, { insta::assert_snapshot!(demo.shown()) });
    assert!(!shell.path("hopseal-data").exists());

    shell.expect(0, "demo --data kept");
    assert_eq!(shell.expect(0, "show --data kept --json").json()[0]["branches"][3]["rejected"][0]["reason"], "replay");
    assert!(shell.expect(2, "demo --data kept").stderr.contains("a new folder"));
}

#[test]
fn people_are_told_what_was_rejected_and_what_still_waits() {
    let mut said = String::new();
    for name in
        ["broker-redelivers-to-sibling", "honest-diamond-backwards", "noise-on-a-closed-branch", "name-opened-twice"]
    {
        let shell = Shell::new();
        shell.write_lines("in.jsonl", Scenario::named(name).deliveries);
        said += &format!(
            "{}{}\n",
            shell.run("reconcile --trust trust.json in.jsonl").shown(),
            shell.expect(0, "show").shown()
        );
    }
    insta::assert_snapshot!(said);
}

#[test]
fn a_later_run_releases_what_an_earlier_one_held() {
    let shell = Shell::after("lost-join");
    let transcript = ["held list", "held explain 4d75", "held discard 4D75D4 --reason lost", "held", "show f674"];
    let mut said: String =
        transcript.iter().map(|command| format!("$ {command}\n{}", shell.expect(0, command).shown())).collect();
    shell.write_lines("late.jsonl", [&Scenario::named("honest-diamond").deliveries[2]]);
    said += &format!("$ reconcile -v late.jsonl\n{}", shell.expect(0, "reconcile -v late.jsonl").shown());
    insta::assert_snapshot!(said);
    assert_eq!(shell.expect(0, "show --json").json()[0]["status"], "confirmed");
}

#[test]
fn a_delivery_expires_after_the_window() {
    let shell = Shell::after("key-not-yet-known");
    assert_eq!(shell.expect(0, "held list --json").json()[0]["reason"], "unknown_signer");
    assert_eq!(shell.expect(0, "verify --window 0s --json").json()[0]["status"], "provenance_unconfirmed");
    shell.write("none.jsonl", "");
    shell.expect(0, "reconcile --window 0s none.jsonl");
    assert_eq!(shell.expect(0, "show --json").json()[0]["branches"][2]["dismissed"][0]["dismissed"], "expired");
    assert_eq!(shell.expect(0, "held list --json").stdout, "");
}

#[test]
fn a_stream_is_answered_line_by_line_and_keeps_out_a_second_writer() {
    let shell = Shell::new();
    let mut first = shell
        .command("reconcile --json --trust trust.json -")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (first.stdin.take().unwrap(), BufReader::new(first.stdout.take().unwrap()).lines());
    for delivery in diamond(&acme(), "n") {
        write!(input, "{delivery}\r\n\r\n").unwrap();
        assert!(output.next().unwrap().unwrap().contains(r#""verdict":"accept""#));
    }
    assert!(shell.expect(2, "reconcile -").stderr.contains("in use"));
    drop(input);
    assert!(first.wait().unwrap().success());
    shell.expect(0, "reconcile -");
}

#[test]
fn a_closed_pipe_ends_quietly_and_loses_no_line_of_a_file() {
    let shell = Shell::new();
    shell.write_lines("in.jsonl", (0..700).flat_map(|n| diamond(&acme(), &n.to_string())));
    for command in [
        "reconcile --json --trust trust.json in.jsonl",
        "show --all",
        "export --tenant acme --out -",
        "export --tenant acme --format csv --out -",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = Run::of(shell.command(command).stdout(writer));
        assert_eq!((run.code, run.stderr.as_str()), (0, ""), "{command}");
    }
    assert_eq!(shell.expect(0, "show --all --json").json().len(), 700);
    let latest = shell.expect(0, "show --json");
    assert_eq!((latest.json().len(), latest.stderr.contains("--all")), (20, true));
}

#[test]
fn a_long_branch_is_folded() {
    let (shell, a, event) = (Shell::new(), agent("a"), || hopseal::Event::new("t"));
    let root = a.start(&acme(), event()).sign(START).unwrap();
    shell.write_lines(
        "in.jsonl",
        std::iter::successors(Some(root), |last| a.follow(last, event()).sign(START).ok()).take(100),
    );
    shell.expect(0, "reconcile --trust trust.json in.jsonl");
    assert!(shell.expect(0, "show").stdout.contains("… 80 more"));
    assert_eq!(shell.expect(0, "show --all").stdout.lines().count(), 102);
}
