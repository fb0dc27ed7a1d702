//! Files as people save them, and mistakes as people make them.

use hopseal::{Delivery, Event, Signer, SigningKey};
use hopseal_tests::{START, acme, agent, diamond};

use crate::shell::Shell;

#[test]
fn a_malformed_line_is_named_and_the_others_are_decided() {
    let (shell, [root, from_b, from_c, _]) = (Shell::new(), diamond(&acme(), "n"));
    let huge = "x".repeat(3 * Delivery::MAX_LINE_BYTES);
    shell.write(
        "one.jsonl",
        [
            root.to_string().as_bytes(),
            b"\n\n{\"hop\": 5}\n\xff\xfe\n",
            huge.as_bytes(),
            b"\n",
            from_b.to_string().as_bytes(),
        ]
        .concat(),
    );
    shell.write("two.jsonl", format!("{}\n{from_c}\n", &from_c.to_string()[..200]));
    insta::assert_snapshot!(shell.expect(1, "reconcile --trust trust.json one.jsonl two.jsonl").shown());

    let again = shell.expect(1, "reconcile --json two.jsonl");
    assert!(again.stderr.starts_with("two.jsonl:1: reject (malformed)"));
    let refusal = &again.json()[0];
    assert_eq!(
        (refusal["hash"].is_null(), &refusal["reason"], &refusal["line"]),
        (true, &"malformed".into(), &1.into())
    );
}

#[test]
fn other_ways_to_save_a_file_give_the_same_result() {
    let clean: String = diamond(&acme(), "n").iter().map(|delivery| format!("{delivery}\n")).collect();
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let ways: [&dyn Fn(&str) -> _; 5] = [
        &|text| Vec::from(text),
        &|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        &|text| format!("\n \n{}", text.replace('\n', " \t\n\n").replace("\":", "\" : ")).into(),
        &|text| text.trim_end().into(),
        &utf16,
    ];
    let shown = ways.map(|save| {
        let shell = Shell::new();
        shell.write("in.jsonl", save(&clean));
        shell.write("trust.json", save(&shell.read("trust.json")));
        shell.expect(0, "reconcile --trust trust.json in.jsonl");
        shell.expect(0, "show").stdout
    });
    assert!(shown.iter().all(|one| *one == shown[0] && one.contains("main/b/d  confirmed")));
}

#[test]
fn bad_usage_exits_2_with_a_remedy_and_creates_nothing() {
    let shell = Shell::new();
    shell.write("in.jsonl", "");
    shell.write("broken.json", "{\"agents\": [\n{\"id\": \"a\"}]}");
    let commands = [
        "reconcile in.jsonl",
        "reconcile --trust trust.json absent.jsonl",
        "reconcile --trust trust.json .",
        "reconcile --trust broken.json in.jsonl",
        "show",
        "verify",
        "key",
    ];
    let mut said: String = commands.iter().map(|command| shell.expect(2, command).shown()).collect();
    said = said.replace(shell.path("").canonicalize().unwrap().to_str().unwrap(), "[here]");
    assert!(!shell.path("hopseal-data").exists());

    let shell = Shell::after("names-another-trail");
    let commands = [
        "show 123",
        "show f",
        "checkpoint --tenant acne",
        "export --tenant acme --trail 123 --out b",
        "held explain 123",
        "verify --checkpoint trust.json",
    ];
    said.extend(commands.iter().map(|command| shell.expect(2, command).shown()));
    insta::assert_snapshot!(said);
}

#[test]
fn a_flood_meets_its_quota_across_runs() {
    let shell = Shell::new();
    let flood = |from: i64| {
        (from..from + 4).map(|n| agent("stranger").start(&acme(), Event::new("t").with("n", n)).sign(START).unwrap())
    };
    shell.write_lines("first.jsonl", flood(0));
    shell.write_lines("second.jsonl", flood(4).chain(diamond(&acme(), "n")));
    shell.expect(3, "reconcile --trust trust.json --quota 5 first.jsonl");
    let reasons: Vec<_> = shell
        .expect(1, "reconcile --json --quota 5 second.jsonl")
        .json()
        .iter()
        .map(|line| line["reason"].to_string())
        .collect();
    assert_eq!(reasons, [&["\"unknown_signer\""][..], &["\"quota_exceeded\""; 3], &["null"; 4]].concat());
    shell.expect(3, "reconcile --quota 5 --submitter another second.jsonl");
}

#[test]
fn others_text_stays_text_in_a_terminal_and_a_spreadsheet() {
    let shell = Shell::new();
    let stranger =
        Signer::new("=cmd|\u{202e}x".parse().unwrap(), SigningKey::from_seed(&[1; 32], "@k".parse().unwrap()));
    let event = || Event::new("\u{1b}[2J").with("task_id", "\n+1,\"2\"").with("principal", " -2+3");
    shell.write_lines(
        "in.jsonl",
        [agent("a"), stranger].map(|signer| signer.start(&acme(), event()).sign(START).unwrap()),
    );
    for run in [
        shell.expect(3, "reconcile --trust trust.json in.jsonl"),
        shell.expect(0, "show"),
        shell.expect(0, "held"),
        shell.expect(0, "verify"),
    ] {
        assert!(
            !run.stdout.contains(['\u{1b}', '\u{202e}']) && run.stdout.contains(r"=cmd|\u{202e}x"),
            "{}",
            run.stdout
        );
    }
    shell.expect(0, "export --tenant acme --format csv --out rows.csv");
    let rows: Vec<_> =
        csv::Reader::from_path(shell.path("rows.csv")).unwrap().into_records().map(Result::unwrap).collect();
    let guarded: Vec<_> = rows[1].iter().filter(|cell| cell.starts_with('\'')).collect();
    assert_eq!(guarded, ["'=cmd|\u{202e}x", "'@k", "'\n+1,\"2\"", "' -2+3"]);
}

#[test]
fn a_file_in_another_encoding_or_a_mistyped_key_file_is_named() {
    let shell = Shell::new();
    shell.write("latin.json", b"{\"agents\": [],\n\"comment\": \"Zo\xeb\"}");
    assert!(shell.expect(2, "trust list --trust latin.json").stderr.contains("line 2 of latin.json isn't UTF-8"));
    assert!(shell.expect(2, "verify trust.json --key operator.vky").stderr.contains("there is no such file"));
}

#[test]
fn edits_of_a_trust_file_at_the_same_time_are_all_kept_and_a_link_to_it_stays() {
    let shell = Shell::new();
    std::fs::create_dir(shell.path("links")).unwrap();
    std::os::unix::fs::symlink("../trust.json", shell.path("links/trust.json")).unwrap();
    std::thread::scope(|scope| {
        for (nth, file) in ["trust.json", "links/trust.json"].iter().cycle().take(12).enumerate() {
            let (shell, edit) =
                (&shell, format!("trust add --trust {file} --agent https://a.example --tenant new-{nth}"));
            scope.spawn(move || shell.expect(0, &edit));
        }
    });
    assert_eq!(shell.read("trust.json").matches("new-").count(), 12);
    assert!(shell.path("links/trust.json").is_symlink());
}

#[test]
fn removing_an_agent_does_not_clear_the_doubt_on_its_revoked_key() {
    let shell = Shell::after("honest-diamond");
    shell.expect(0, "trust revoke --agent https://c.example --kid c-1 --since 2020-01-01");
    shell.expect(0, "trust remove --agent https://c.example");
    shell.expect(0, "trust remove --agent https://d.example");
    shell.expect(0, "trust apply");
    assert_eq!(shell.expect(0, "show --json").json()[0]["status"], "provenance_unconfirmed");
    assert!(!shell.read("trust.json").contains("d.example"));
}
