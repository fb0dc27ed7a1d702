//! What a release stored keeps opening, whole.

use std::collections::BTreeSet;
use std::process::Command;

use hopseal::Backend;
use hopseal_tests::{acme, diamond};
use rustix::process::Signal;
use serde_json::Value;

use crate::proxy::{agent, call};
use crate::serving::{Serving, eventually};
use crate::shell::{Run, Shell, in_repository};

fn version_1() -> Shell {
    let shell = Shell::new();
    for entry in in_repository("tests/fixtures/v1").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), shell.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    shell
}

/// As [`version_1`], with one archive unpacked. Its files replace those of the same name.
fn unpacked(name: &str) -> Shell {
    let shell = version_1();
    let tar = Run::of(Command::new("tar").arg("-xzf").arg(format!("{name}.tar.gz")).current_dir(shell.path("")));
    assert_eq!(tar.code, 0, "{}", tar.stderr);
    shell
}

/// Whether a command prints what it did when the file `saved` was written.
fn shows(run: &Run, shell: &Shell, saved: &str) -> bool {
    let then: Value = shell.read(saved).lines().map(|line| line.parse::<Value>().unwrap()).collect();
    includes(&run.json().into(), &then)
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
        let shell = unpacked(backend.name());
        let at = |code, command: &str| shell.expect(code, &format!("--data {backend} {command}"));
        for (command, saved) in [("show --all --json", "show.jsonl"), ("find --json", "find.jsonl")] {
            assert!(shows(&at(0, command), &shell, saved), "{backend}: {command}");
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

#[test]
fn a_sidecars_folder_of_format_1_sends_its_backlog_whole() {
    let shell = unpacked("sidecar");
    let coverage = || shell.run("coverage --data sidecar --json");
    assert!(shows(&coverage(), &shell, "coverage.json"));
    assert_eq!(coverage().json()[0]["spool_backlog"], 6);

    shell.write("token", shell.token("--data audit --role submit --tenant acme"));
    let server = shell.serve("--data audit --trust trust.json");
    let wiring = format!("--listen 127.0.0.1:0 --upstream {} --server {} --token-file token", agent(), server.url);
    let proxy = Serving::start(&mut shell.command(&format!("proxy --data sidecar --key a.key --tenant acme {wiring}")));
    let hashes = |data: &str| {
        let events = shell.expect(0, &format!("find --data {data} --json")).json();
        BTreeSet::from_iter(events.iter().map(|event| event["hash"].to_string()))
    };
    // The server is a new one, so it also gets the three hops that the old one had.
    eventually(|| (hashes("audit").len() >= 9).then_some(()));
    call(&proxy, "POST /message:send");
    eventually(|| (coverage().json()[0]["spool_backlog"] == 0).then_some(()));
    assert_eq!(proxy.stop(Signal::TERM), Some(0));
    assert_eq!(hashes("audit"), hashes("sidecar"));
    assert_eq!(shell.expect(0, "task t-2 --data audit --json").json()[0]["provenance"], "confirmed");
    shell.expect(0, "verify --data audit");
    shell.expect(0, "verify --data sidecar");
}

#[test]
fn a_sidecars_folder_of_format_1_keeps_the_keys_of_its_pseudonyms_and_digests() {
    let shell = unpacked("sidecar");
    let at = |code, command: &str| shell.expect(code, &format!("--data sidecar {command}"));
    let tasks_of = |person: &str| {
        let events = at(0, &format!("find --principal {person} --type transition --json")).json();
        Vec::from_iter(events.iter().map(|event| event["task_id"].clone()))
    };
    assert!(shows(&at(0, "find --json"), &shell, "find.jsonl"));
    assert!(shows(&at(0, "digest t-2.json --json"), &shell, "digest.jsonl"));
    assert_eq!(tasks_of("ada@example.com"), ["t-1", "t-2"]);

    at(0, "forget --tenant acme --principal ada@example.com");
    assert!(tasks_of("ada@example.com").is_empty());
    assert_eq!(tasks_of("max@example.com"), ["t-3"]);
    at(0, "forget --tenant acme --digests");
    at(1, "digest t-2.json");
    at(0, "verify");
}

#[test]
#[cfg(feature = "sled")]
#[ignore = "needs strace"]
fn strace_sled_opens_but_creates_no_store_where_files_cant_be_synchronous() {
    let shell = unpacked("sled");
    let folder = shell.path("").canonicalize().unwrap();
    // For these files, the calls fail as on a file system that has no flags.
    let run = |arguments: &str| {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-o", "calls", "-e", "inject=ioctl,fstatfs:error=ENOTTY"]).current_dir(&folder);
        for file in ["new/store.sled/probe", "sled/store.sled/0/db"] {
            strace.arg("-P").arg(folder.join(file));
        }
        Run::of(strace.arg(env!("CARGO_BIN_EXE_hopseal")).args(arguments.split(' ')))
    };
    shell.write_lines("new.jsonl", diamond(&acme(), "new"));

    let creation = "reconcile --data new --backend sled --trust trust.json new.jsonl";
    for arguments in [creation, "migrate --data sled --backend sled new"] {
        let refused = run(arguments);
        assert!(refused.code == 2 && refused.stderr.contains("use the redb backend"), "{refused:?}");
        assert_eq!(shell.path("new").read_dir().into_iter().flatten().count(), 0);
    }
    let opened = run("reconcile --data sled new.jsonl");
    assert!(opened.code == 0 && opened.stderr.contains("a power cut"), "{opened:?}");
    assert!(!shell.expect(0, "verify --data sled").stderr.contains("a power cut"));
}

#[cfg(feature = "postgres")]
mod dump {
    use hopseal_servers::postgres::{PASSWORD, Postgres, psql, restore};

    use super::*;

    /// So long that the fixture's held delivery never expires.
    const FOLDER: &str = "--data postgres --window 1000years";

    /// Restores the dump, and points its data folder at the new server.
    fn restored() -> (Shell, Postgres) {
        let shell = unpacked("postgres");
        let server = Postgres::start().unwrap();
        psql(&server.url(), "CREATE DATABASE audit").unwrap();
        restore(&server.url_as("postgres", PASSWORD, "audit"), &shell.path("dump.sql")).unwrap();
        let settings = shell.read("postgres/store.postgres");
        let port = regex_lite::Regex::new(r":\d+/audit").unwrap();
        shell.write("postgres/store.postgres", &*port.replace(&settings, format!(":{}/audit", server.port())));
        (shell, server)
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn cluster_a_dump_of_format_1_restores_whole_and_can_be_extended() {
        let (shell, _server) = restored();
        let at = |code, command: &str| shell.expect(code, &format!("{FOLDER} {command}"));
        let verify = "verify --key first.vkey --checkpoint early.checkpoint --checkpoint last.checkpoint";
        at(0, verify);
        assert!(shows(&at(0, "show --all --json"), &shell, "show.jsonl"));
        assert!(shows(&at(0, "token list --json"), &shell, "tokens.jsonl"));
        assert_eq!(at(0, "held list --json").json()[0]["reason"], "missing_predecessor");

        let serving = shell.serve(FOLDER);
        let client = |file| serving.client(shell.read(file).trim());
        let refusal = client("revoked.token").submit(shell.read("predecessor.jsonl").trim()).await.unwrap_err();
        assert!(refusal.to_string().contains("401"), "{refusal}");
        let receipts = client("live.token").submit_all(diamond(&acme(), "new")).await.unwrap();
        assert_eq!(Vec::from_iter(receipts.iter().map(|receipt| receipt.verdict())), [hopseal::Verdict::Accept; 4]);
        assert_eq!(serving.stop(Signal::TERM), Some(0));

        let released = at(0, "reconcile predecessor.jsonl --json").json();
        assert_eq!(Vec::from_iter(released.iter().map(|decision| &decision["verdict"])), ["accept"; 2]);
        let by_revoked_key = shell.run(&format!("{FOLDER} reconcile by-revoked-key.jsonl --json")).json();
        assert_eq!(by_revoked_key[0]["reason"], "key_not_valid");
        at(1, "trust exposed --agent https://e.example --kid e-1");
        at(0, verify);
    }

    /// The dump's procedures don't check this themselves.
    #[test]
    #[ignore = "needs PostgreSQL"]
    fn cluster_a_dump_of_format_1_takes_no_commit_that_skips_the_standbys() {
        let (shell, server) = restored();
        server.set("synchronous_commit", "local").unwrap();
        server.set("synchronous_standby_names", "absent").unwrap();
        let reconcile = format!("{FOLDER} reconcile predecessor.jsonl");
        assert!(shell.expect(2, &reconcile).stderr.contains("synchronous_commit is local"));
        server.set("synchronous_standby_names", "").unwrap();
        shell.expect(0, &reconcile);
    }
}
