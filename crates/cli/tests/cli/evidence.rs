//! Checkpoints, bundles, proofs and exports, as an operator and an auditor use them.

use hopseal_tests::Scenario;

use crate::shell::Shell;

/// `lost-join`, with the instance's key and a checkpoint saved, and the missing hop in `late.jsonl`.
fn waiting_for_a_join() -> Shell {
    let shell = Shell::after("lost-join");
    shell.save("vkey", "key");
    shell.save("early.checkpoint", "checkpoint --tenant acme");
    shell.write_lines("late.jsonl", [&Scenario::named("honest-diamond").deliveries[2]]);
    shell
}

#[test]
fn an_auditor_checks_a_bundle_with_no_data_folder() {
    let (operator, auditor) = (waiting_for_a_join(), Shell::new());
    operator.expect(0, "export --tenant acme --trail f674 --out trail.jsonl");
    let (bundle, key) = (operator.read("trail.jsonl"), operator.read("vkey"));
    auditor.write("trail.jsonl", &bundle);
    auditor.write("cut.jsonl", bundle.replacen("\"quarantine\"", "\"accept\"", 1));
    auditor.write("nobody.json", r#"{"agents": []}"#);
    let said = auditor.expect(0, &format!("verify trail.jsonl --key {key} --trust nobody.json")).shown();
    insta::assert_snapshot!(said + &auditor.expect(1, &format!("verify cut.jsonl --key {key}")).shown());

    let report = &auditor.expect(0, &format!("verify trail.jsonl --json --key {key}")).json()[0];
    assert_eq!(
        (&report["ok"], &report["records"], &report["findings"]),
        (&true.into(), &6.into(), &serde_json::json!([]))
    );
    auditor.expect(1, &format!("verify trail.jsonl --key {}", waiting_for_a_join().read("vkey")));
    auditor.expect(2, "verify trail.jsonl");
    assert!(!auditor.path("hopseal-data").exists());

    operator.expect(0, "since trail.jsonl");
    operator.expect(0, "reconcile late.jsonl");
    assert_eq!(operator.expect(1, "since trail.jsonl --json").json()[0]["now"], "confirmed");
}

#[test]
fn a_folder_restored_from_an_older_copy_fails_against_a_saved_checkpoint() {
    let shell = waiting_for_a_join();
    assert!(
        std::process::Command::new("cp")
            .arg("-a")
            .args([shell.path("hopseal-data"), shell.path("older")])
            .status()
            .unwrap()
            .success()
    );
    shell.expect(0, "reconcile late.jsonl");
    shell.save("late.checkpoint", "checkpoint --tenant acme");
    shell.expect(0, "verify --checkpoint early.checkpoint --checkpoint late.checkpoint --key vkey");
    shell.expect(0, "verify --data older");
    assert!(shell.expect(1, "verify --data older --checkpoint late.checkpoint").stdout.contains("cut back"));

    shell.write("changed.checkpoint", shell.read("late.checkpoint").replace("\n10\n", "\n9\n"));
    assert!(shell.expect(1, "verify --checkpoint changed.checkpoint").stdout.contains("changed after signing"));
    shell.write("windows.checkpoint", shell.read("late.checkpoint").replace('\n', "\r\n"));
    assert!(shell.expect(2, "verify --checkpoint windows.checkpoint").stderr.contains("CRLF"));
    shell.write("trimmed.checkpoint", format!("\u{feff}{}", shell.read("late.checkpoint").trim_end()));
    shell.expect(0, "verify --checkpoint trimmed.checkpoint");
}

#[test]
fn proofs_are_made_and_checked_across_a_key_rotation() {
    let shell = waiting_for_a_join();
    shell.expect(0, "reconcile late.jsonl");
    assert_ne!(shell.expect(0, "key rotate").stdout, shell.read("vkey"));
    assert_eq!(shell.expect(0, "key list --json").json().len(), 2);
    let proofs =
        ["inclusion --trail f674 --hop 36ef", "inclusion --index 0", "consistency --checkpoint early.checkpoint"];
    shell.write("proofs.jsonl", proofs.map(|proof| shell.expect(0, &format!("prove {proof}")).stdout).concat());
    let checked = shell.expect(0, "prove check proofs.jsonl --key vkey").stdout;
    assert!(checked.lines().count() == 3 && checked.contains("delivered on main/b"), "{checked}");

    shell.write("proofs.jsonl", shell.read("proofs.jsonl").replace("\"index\":0", "\"index\":1"));
    let results: Vec<_> = shell
        .expect(1, "prove check proofs.jsonl --key vkey --json")
        .json()
        .iter()
        .map(|line| line["ok"] == true)
        .collect();
    assert_eq!(results, [true, false, true]);
}

#[test]
fn other_tools_get_a_row_for_each_delivery() {
    let shell = Shell::after("broker-redelivers-to-sibling");
    insta::assert_snapshot!("csv", shell.expect(0, "export --tenant acme --format csv --out -").shown());
    let mut events = shell.expect(0, "export --tenant acme --trail f674 --format ocsf --out -").json();
    assert_eq!(
        events.iter().map(|event| event["class_uid"].as_u64().unwrap()).collect::<Vec<_>>(),
        [6003, 6003, 2004, 6003, 6003]
    );
    events.iter_mut().for_each(|event| assert!(event["time"].take().is_u64()));
    insta::with_settings!({filters => vec![(env!("CARGO_PKG_VERSION"), "[version]")]}, {
        insta::assert_snapshot!("ocsf", serde_json::to_string_pretty(&events[1..3]).unwrap());
    });
    assert_eq!(shell.expect(0, "export --tenant acme --until 2020-01-01 --format ocsf --out -").stdout, "");
}
