//! What a release stored keeps opening, whole.

use std::process::Command;

use hopseal::Backend;
use hopseal_tests::{acme, diamond};
use serde_json::Value;

use crate::shell::{Shell, in_repository};

fn version_1() -> Shell {
    let shell = Shell::new();
    for entry in in_repository("tests/fixtures/v1").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), shell.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    shell
}

/// A later release may show more members, and never fewer or other values.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn data_folders_of_format_1_open_whole_and_can_be_extended() {
    for backend in Backend::ALL.into_iter().filter(|backend| backend.is_compiled_in()) {
        let shell = version_1();
        assert!(
            Command::new("tar")
                .arg("-xzf")
                .arg(format!("{backend}.tar.gz"))
                .current_dir(shell.path(""))
                .status()
                .unwrap()
                .success()
        );
        let at = |code, command: &str| shell.expect(code, &format!("--data {backend} {command}"));
        for (command, saved) in [("show --all --json", "show.jsonl"), ("find --json", "find.jsonl")] {
            let then: Value = shell.read(saved).lines().map(|line| line.parse::<Value>().unwrap()).collect();
            assert!(includes(&at(0, command).json().into(), &then), "{backend}: {command}");
        }
        assert_eq!(at(0, "find --task t-b --json").json().len(), 1);
        assert!(at(0, "token list").stdout.contains("auditor") && at(0, "peer list").stdout.contains("other"));
        assert!(at(0, "retention show --tenant acme").stdout.contains("matter-17"));

        shell.write_lines("new.jsonl", diamond(&acme(), "new"));
        at(0, "reconcile new.jsonl");
        at(0, "verify --key first.vkey --checkpoint early.checkpoint");
    }
}

#[test]
fn a_bundle_of_format_1_verifies() {
    let report = version_1()
        .expect(0, "verify bundle.jsonl --key first.vkey --checkpoint early.checkpoint --json")
        .json()
        .remove(0);
    assert_eq!((&report["status"], report["removed"].as_u64() > Some(0)), (&"forked".into(), true));
}
