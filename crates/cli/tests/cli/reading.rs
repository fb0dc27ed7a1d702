//! A command that reads changes nothing, holds nobody up, and replaces no evidence.

use std::io::Read;
use std::process::Stdio;

use hopseal_tests::{acme, diamond, trusting};

use crate::shell::Shell;

const READING: [&str; 14] = [
    "show",
    "held list",
    "find",
    "findings",
    "coverage --older-than 100years",
    "audit",
    "key list",
    "checkpoint",
    "token list",
    "peer list",
    "retention show --tenant acme",
    "prove inclusion --index 0",
    "export --tenant acme --out -",
    "export --tenant acme --format csv --out -",
];

#[test]
fn a_reading_command_adds_no_record_with_or_without_a_server() {
    let shell = Shell::after("lost-predecessor");
    shell.write("other.json", r#"{"agents": []}"#);
    let checkpoints = || ["checkpoint", "checkpoint --tenant acme"].map(|command| shell.expect(0, command).stdout);
    let before = checkpoints();
    for is_served in [false, true] {
        let _server = is_served.then(|| shell.serve(""));
        for command in READING {
            let refused = shell.expect(2, &format!("{command} --trust other.json"));
            assert!(refused.stderr.contains("hopseal trust apply --trust other.json"), "{refused:?}");
            shell.expect(0, &format!("{command} --window 0s"));
        }
        let short = shell.expect(0, "held list --json --window 0s");
        assert!(short.stdout.is_empty() && short.stderr.contains("past the observation window"), "{short:?}");
        assert!(!shell.expect(0, "held list --json").stdout.is_empty());
        assert_eq!(checkpoints(), before);
    }
}

#[test]
fn a_reader_that_pauses_holds_up_no_other_command() {
    let shell = Shell::new();
    shell.write("trust.json", serde_json::to_string(&trusting(&["a"])).unwrap());
    shell.write_lines("in.jsonl", (0..400).map(|nonce| diamond(&acme(), &nonce.to_string())[0].clone()));
    shell.expect(0, "reconcile --trust trust.json in.jsonl");
    let _server = shell.serve("");

    let mut export = shell.command("export --tenant acme --out -").stdout(Stdio::piped()).spawn().unwrap();
    let mut bundle = vec![0];
    export.stdout.as_mut().unwrap().read_exact(&mut bundle).unwrap();
    // It needs every reader to have let go.
    let mut reindex = shell.command("reindex").stderr(Stdio::null()).spawn().unwrap();
    assert!(crate::serving::eventually(|| reindex.try_wait().unwrap()).success());

    bundle.extend(export.wait_with_output().unwrap().stdout);
    assert!(bundle.len() > 256 << 10, "it fitted the pipe");
    shell.write("bundle.jsonl", bundle);
    shell.expect(0, &format!("verify bundle.jsonl --key {}", shell.expect(0, "key").stdout));
}

#[test]
fn no_output_replaces_evidence_or_a_key_unless_it_is_forced() {
    let shell = Shell::after("honest-diamond");
    let trail = shell.expect(0, "show --json").json()[0]["trail"].as_str().unwrap().to_owned();
    shell.expect(0, "export --tenant acme --out bundle.jsonl");
    shell.expect(0, "keygen --kid k --out private.key");
    shell.save("saved.checkpoint", "checkpoint --tenant acme");
    let commands = ["export --tenant acme", &format!("report {trail}"), "peer card --url https://audit.example"];
    shell.save("verifier.key", "key");
    shell.write("token", shell.token("--role read --tenant acme"));
    shell.write(
        "tls.pem",
        "Bag Attributes\r\n-----BEGIN EC PRIVATE KEY-----\r\nAAAA\r\n-----END EC PRIVATE KEY-----\r\n",
    );
    shell.write("agents.json", r#"{"agents": []}"#);
    let keys = ["private.key", "verifier.key", "token", "tls.pem", "agents.json"];
    for name in ["bundle.jsonl", "saved.checkpoint", "hopseal-data/keyring"].into_iter().chain(keys) {
        let before = std::fs::read(shell.path(name)).unwrap();
        for command in commands {
            assert!(shell.expect(2, &format!("{command} --out {name}")).stderr.contains("--force"));
        }
        assert_eq!(std::fs::read(shell.path(name)).unwrap(), before);
    }
    shell.expect(0, "export --tenant acme --format csv --out bundle.jsonl --force");
    shell.expect(0, "export --tenant acme --format csv --out bundle.jsonl");
}

#[test]
fn a_misspelt_tenant_does_not_look_clean() {
    let shell = Shell::after("honest-diamond");
    for command in ["show", "find", "findings", "held list"] {
        assert!(
            shell.expect(0, &format!("{command} --tenant acne")).stderr.contains("check its spelling"),
            "{command}"
        );
        assert!(!shell.expect(0, &format!("{command} --tenant acme")).stderr.contains("spelling"), "{command}");
    }
}

#[test]
fn verifying_one_tenant_finds_that_its_log_is_gone() {
    let shell = Shell::new();
    shell.write("trust.json", serde_json::to_string(&hopseal_tests::trusting(&["a"])).unwrap());
    shell.expect(0, "trust apply --trust trust.json");
    shell.expect(0, "backup earlier");
    shell.write("hops.jsonl", hopseal_tests::diamond(&hopseal_tests::acme(), "one")[0].to_string());
    shell.expect(0, "reconcile hops.jsonl");
    shell.save("saved", "checkpoint --tenant acme");
    shell.expect(1, "verify --data earlier --tenant acme --checkpoint saved");
}
