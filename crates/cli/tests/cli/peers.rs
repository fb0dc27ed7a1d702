//! Instances in processes of their own.

use std::process::Command;

use hopseal_tests::{Scenario, acme, agent, diamond};
use rustix::process::Signal;

use crate::serving::eventually;
use crate::shell::{Run, Shell, in_repository};

#[test]
fn three_servers_agree_once_a_partition_heals_and_none_accepts_the_splice() {
    let run =
        Run::of(Command::new(in_repository("examples/federation.sh")).env("HOPSEAL", env!("CARGO_BIN_EXE_hopseal")));
    assert_eq!(run.code, 0, "{}", run.shown());
    let (before, after) = run.stdout.split_once("== The partition heals").unwrap();
    assert_eq!(before.matches("tenant acme  provenance_unconfirmed").count(), 2, "{before}");
    assert_eq!(
        (after.matches("tenant acme  confirmed").count(), after.matches("integrity:  ok").count()),
        (3, 3),
        "{after}"
    );

    let accepted = |view: &str| {
        Vec::from_iter(
            view.lines().filter(|line| line.contains("  transition") || line.contains("  (for ")).map(String::from),
        )
    };
    let views: Vec<_> = after.split("== What").skip(1).map(accepted).collect();
    assert!(views[0].len() == 7 && views.iter().all(|view| *view == views[0]), "{after}");
    assert!(views[0][5].contains("main/c  confirmed") && views[0][6].contains("https://c.example"), "{after}");
}

#[test]
fn a_partner_is_added_with_one_file_pulls_its_own_trails_and_witnesses() {
    let (ours, theirs) = (Shell::new(), Shell::new());
    let private = agent("a").start(&acme(), hopseal::Event::new("private")).sign(hopseal_tests::START).unwrap();
    ours.write_lines("in.jsonl", diamond(&acme(), "shared").iter().chain([&private]));
    ours.expect(0, "reconcile --trust trust.json in.jsonl");
    let (our_server, their_server) = (ours.serve(""), theirs.serve("--trust trust.json"));
    for (shell, other, url, agent) in [(&ours, &theirs, &our_server.url, "a"), (&theirs, &ours, &their_server.url, "d")]
    {
        shell.expect(0, &format!("peer card --url {url} --agent https://{agent}.example --out mine.peer"));
        other.write("other.peer", shell.read("mine.peer"));
        other.write("other.vkey", shell.expect(0, "key").stdout);
    }
    assert!(!ours.read("mine.peer").contains("acme"));
    ours.expect(2, "peer card --url http://audit.example --out plain.peer");
    ours.expect(2, "peer add mine.peer --name self --tenant acme --replica");
    assert!(ours.expect(2, "peer add other.peer --name d --tenant acme").stderr.contains("a member here already"));

    theirs.expect(0, "peer add other.peer --name a --tenant acme --agent https://a.example");
    assert!(theirs.expect(1, "peer sync").stdout.contains("it doesn't know us"));
    ours.expect(0, "peer add other.peer --name d --tenant acme --agent https://d.example");
    let shown = eventually(|| {
        theirs.expect(0, "show --all --json").json().pop().filter(|trail| trail["peers"][0]["last_heard"].is_u64())
    });
    assert_eq!((&shown["status"], theirs.expect(0, "show --all --json").json().len()), (&"confirmed".into(), 1));
    assert!(theirs.expect(0, "show").stdout.contains("peer a: last heard from at"));

    eventually(|| (ours.run("verify --witness other.vkey").code == 0).then_some(()));
    ours.expect(0, "export --tenant acme --witness d --out witnessed.jsonl");
    assert_eq!(our_server.stop(Signal::TERM), Some(0));
    ours.save("vkey", "key");
    ours.expect(0, "verify witnessed.jsonl --key vkey --witness other.vkey");
    ours.expect(1, "verify witnessed.jsonl --key vkey --witness vkey");
    assert!(ours.expect(0, "checkpoint --tenant acme").stdout.matches("\n— ").count() == 2);
    eventually(|| theirs.expect(0, "peer list").stdout.contains("can't be reached").then_some(()));

    ours.expect(0, "peer sync d");
    ours.expect(0, "peer remove d");
    assert_eq!(ours.expect(0, "peer list --json").stdout, "");
}

#[test]
fn merging_bundles_offline_ends_as_if_one_instance_had_seen_everything() {
    let scenario = Scenario::named("broker-redelivers-to-sibling");
    let sides = [(Shell::new(), &scenario.deliveries[..2]), (Shell::new(), &scenario.deliveries[2..])].map(
        |(shell, deliveries)| {
            shell.write_lines("in.jsonl", deliveries);
            shell.run("reconcile --trust trust.json in.jsonl");
            (shell.expect(0, "export --tenant acme --out -").stdout, shell.expect(0, "key").stdout, shell)
        },
    );
    for ((_, _, shell), (bundle, key, _)) in sides.iter().zip(sides.iter().rev()) {
        let before = shell.expect(0, "checkpoint --tenant acme").stdout;
        shell.write("cut.jsonl", &bundle[..bundle.trim_end().rfind('\n').unwrap()]);
        assert!(shell.expect(1, &format!("merge cut.jsonl --key {key}")).stderr.contains("Nothing was merged"));
        assert_eq!(shell.expect(0, "checkpoint --tenant acme").stdout, before);

        shell.write("theirs.jsonl", bundle);
        shell.expect(2, "merge theirs.jsonl");
        assert_ne!(shell.run(&format!("merge theirs.jsonl --key {key}")).code, 2);
        assert_eq!(Scenario::shape(&shell.expect(0, "show --json").json()), scenario.trails);
        shell.expect(0, "verify");
    }
}
