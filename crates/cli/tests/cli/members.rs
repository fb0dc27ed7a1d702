//! Making keys, editing the trust file and signing.

use std::os::unix::fs::PermissionsExt;

use crate::shell::Shell;

const EVENT: &str = r#"--event {"type":"t"}"#;

/// Agents `a` and `b` in `members.json`, and `a`'s root, which opens a branch for `b`.
pub(crate) fn two_members(algorithm: &str) -> Shell {
    let shell = Shell::new();
    for name in ["a", "b"] {
        shell.save(&format!("{name}.pub"), &format!("keygen --kid {name}-1 --alg {algorithm} --out {name}.key"));
        shell.expect(
            0,
            &format!("trust add --trust members.json --agent https://{name}.example --tenant acme --key {name}.pub"),
        );
    }
    shell.save(
        "a.jsonl",
        &format!("sign --key a.key --agent https://a.example --tenant acme --open b=https://b.example {EVENT}"),
    );
    shell
}

#[test]
fn secrets_are_private_and_never_replaced_or_listed() {
    let shell = two_members("es256");
    shell.expect(0, "reconcile --trust members.json a.jsonl");
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(shell.path("a.key")), mode(shell.path("hopseal-data"))), (0o600, 0o700));
    assert!(shell.path("hopseal-data").read_dir().unwrap().all(|entry| mode(entry.unwrap().path()) & 0o077 == 0));

    let key = shell.read("a.key");
    shell.expect(2, "keygen --kid a-1 --out a.key");
    shell.expect(0, "trust add --trust members.json --agent https://c.example --tenant * --key a.key");
    assert!(shell.read("a.key") == key && key.contains("\"d\"") && !shell.read("members.json").contains("\"d\""));
}

#[test]
fn an_edit_keeps_what_it_does_not_understand_and_a_refused_one_changes_nothing() {
    let shell = two_members("ed25519");
    shell.write(
        "members.json",
        shell.read("members.json").replacen("\"id\"", "\"contact\": \"the platform team\", \"id\"", 1),
    );
    shell.expect(0, "trust add --trust members.json --agent https://a.example --tenant globex");
    shell.expect(0, "trust remove --trust members.json --agent https://a.example --tenant acme");
    shell.save("twin.pub", "keygen --kid b-1 --out twin.key");
    let before = shell.read("members.json");
    let refused = [
        "add --agent https://b.example --key twin.pub",
        "rotate --agent https://b.example --key twin.pub",
        "add --agent https://c.example --key twin.pub",
        "revoke --agent https://b.example --kid b-9 --since 2027-01-01",
        "remove --agent https://c.example",
        "remove --agent https://b.example --tenant globex",
    ];
    let said: String = refused
        .iter()
        .map(|command| shell.expect(2, &format!("trust {command} --trust members.json")).shown())
        .collect();
    assert!(shell.read("members.json") == before && before.contains("the platform team"));
    insta::assert_snapshot!(said + &shell.expect(0, "trust list --trust members.json").shown());
}

#[test]
fn a_rotated_key_passes_late_and_a_revoked_one_is_traced() {
    let shell = two_members("ed25519");
    shell.save("b.jsonl", &format!("sign --key b.key --agent https://b.example --after a.jsonl --enter b {EVENT}"));
    shell.save(
        "end.jsonl",
        &format!("sign --key a.key --agent https://a.example --after a.jsonl --join b.jsonl --close {EVENT}"),
    );
    shell.save("b2.pub", "keygen --kid b-2 --out b2.key");
    shell.save("b2.jsonl", &format!("sign --key b2.key --agent https://b.example --after b.jsonl {EVENT}"));
    shell.expect(3, "reconcile --trust members.json a.jsonl b2.jsonl");
    shell.expect(0, "trust rotate --trust members.json --agent https://b.example --key b2.pub");
    shell.expect(0, "trust apply --trust members.json");
    shell.expect(0, "reconcile b.jsonl end.jsonl");
    assert_eq!(shell.expect(0, "held --json").stdout, "");

    let key = "--agent https://b.example --kid b-1";
    shell.expect(2, &format!("trust exposed {key}"));
    shell.expect(0, &format!("trust revoke --trust members.json {key} --since 2020-01-01"));
    shell.expect(0, "trust apply --trust members.json");
    let exposed = shell.expect(1, &format!("trust exposed {key} --json")).json();
    assert_eq!(
        (&exposed[0]["hops"][0]["branch"], &exposed[0]["built_on"]),
        (&"main/b".into(), &serde_json::json!(["main", "main/b"]))
    );
    shell.expect(0, &format!("trust exposed {key} --since 2999-01-01"));
    assert_eq!(shell.expect(0, "verify --json").json()[0]["status"], "provenance_unconfirmed");
}

#[test]
fn a_revocation_outlasts_every_file_until_it_is_reinstated() {
    let shell = two_members("ed25519");
    let key = "--agent https://a.example --kid a-1";
    shell.write("old.json", shell.read("members.json"));
    shell.expect(0, "trust apply --trust members.json");
    shell.expect(0, &format!("trust revoke --data hopseal-data --trust members.json {key} --since 2020-01-01"));
    assert!(shell.read("members.json").contains("revoked"));

    for (code, command) in [(0, "trust apply --trust old.json"), (3, "reconcile --trust old.json a.jsonl")] {
        let stderr = shell.expect(code, command).stderr;
        assert!(stderr.contains("a-1 of https://a.example") && stderr.contains("hopseal trust reinstate"), "{stderr}");
    }

    shell.expect(2, "trust reinstate --trust members.json --agent https://b.example --kid b-1");
    let released = shell.expect(0, &format!("trust reinstate --json --submitter security --trust members.json {key}"));
    assert_eq!(released.json()[0]["verdict"], "accept");
    assert!(!shell.read("members.json").contains("revoked"));
    let acts = shell.expect(0, "audit --json").json();
    let acts: Vec<_> = acts.iter().map(|act| format!("{} {}", act["submitter"], act["event"]["type"])).collect();
    assert_eq!(acts, [r#""local" "key.revoke""#, r#""security" "key.reinstate""#]);
    shell.expect(0, "verify");
}

#[test]
fn an_old_file_brings_a_removed_agent_back_only_through_apply() {
    let shell = two_members("ed25519");
    shell.write("old.json", shell.read("members.json"));
    shell.expect(0, "trust apply --trust members.json");
    shell.expect(0, "trust remove --trust members.json --agent https://a.example");
    shell.expect(0, "trust apply --trust members.json");

    assert!(shell.expect(3, "reconcile --trust old.json a.jsonl").stderr.contains("has been superseded"));
    assert_eq!(shell.expect(0, "trust apply --json --trust old.json").json()[0]["verdict"], "accept");
}
