//! Other people's libraries read what we write, and we read what they write. `.ci/interop` installs them.

use std::process::Command;

use hopseal_tests::{acme, diamond};

use crate::members::two_members;
use crate::shell::{Run, Shell, in_repository};

/// The script checks A's hop, which we signed, and signs B's answer.
fn answers_and_is_accepted(program: &str, script: &str) {
    for algorithm in ["ed25519", "es256"] {
        let shell = two_members(algorithm);
        let answer = |callers_key| {
            Run::of(
                Command::new(program)
                    .arg(in_repository(script))
                    .args(["a.jsonl", callers_key, "b.key"])
                    .current_dir(shell.path("")),
            )
        };
        let run = answer("a.pub");
        assert_eq!(run.code, 0, "{}", run.stderr);
        assert!(answer("b.pub").stderr.to_lowercase().contains("signature verification failed"));
        shell.write("b.jsonl", run.stdout);
        shell.expect(0, "reconcile --trust members.json a.jsonl b.jsonl");
        assert_eq!(shell.expect(0, "show --json").json()[0]["branches"][1]["status"], "confirmed");
    }
}

#[test]
#[ignore = "needs PyJWT"]
fn interop_with_pyjwt() {
    answers_and_is_accepted("python3", "examples/python/answer.py");
}

#[test]
#[ignore = "needs jose"]
fn interop_with_jose() {
    answers_and_is_accepted("node", "examples/typescript/dist/answer.js");
}

/// The script, which gets the broker's URL and a file of deliveries, publishes each with the docs' function.
#[cfg(feature = "nats")]
fn publishes_and_is_accepted(program: &str, option: &str, script: &str, folder: &str) {
    use hopseal::Event;
    use hopseal_tests::{START, agent};

    // Deep enough for the last branches not to fit in a subject.
    let (a, name) = (agent("a"), "n".repeat(64));
    let mut hops = vec![a.start(&acme(), Event::new("request")).open(&name, [a.id()]).sign(START).unwrap()];
    for depth in 0..50 {
        hops.push(a.enter(&hops[depth], &name, Event::new("request")).open(&name, [a.id()]).sign(START).unwrap());
    }
    let (shell, nats) = (Shell::new(), hopseal_servers::nats::Nats::start().unwrap());
    shell.write_lines("in.jsonl", &hops);
    let consume = format!("consume --nats {} --trust trust.json --drain --json", nats.url());
    shell.expect(0, &consume);

    let mut publisher = Command::new(program);
    publisher.args([option, script, &nats.url()]).arg(shell.path("in.jsonl")).current_dir(in_repository(folder));
    let run = Run::of(&mut publisher);
    assert_eq!(run.code, 0, "{}", run.stderr);
    let decisions = shell.expect(0, &consume).json();
    assert_eq!(decisions.iter().filter(|decision| decision["verdict"] == "accept").count(), hops.len());
}

#[test]
#[cfg(feature = "nats")]
#[ignore = "needs nats-py and nats-server"]
fn interop_with_nats_py() {
    let script = r#"
import asyncio, json, sys, nats, publish
async def main():
    connection = await nats.connect(sys.argv[1])
    for line in open(sys.argv[2]):
        await publish.publish(connection.jetstream(), **json.loads(line))
    await connection.close()
asyncio.run(main())"#;
    publishes_and_is_accepted("python3", "-c", script, "examples/python");
}

#[test]
#[cfg(feature = "nats")]
#[ignore = "needs @nats-io/jetstream and nats-server"]
fn interop_with_nats_js() {
    let script = r#"(async () => {
        const { publish } = await import("./dist/publish.js");
        const connection = await require("@nats-io/transport-node").connect({ servers: process.argv[1] });
        for (const line of fs.readFileSync(process.argv[2], "utf8").trim().split("\n")) {
            const { branch, hop } = JSON.parse(line);
            await publish(require("@nats-io/jetstream").jetstream(connection), branch, hop);
        }
        await connection.close();
    })()"#;
    publishes_and_is_accepted("node", "-e", script, "examples/typescript");
}

#[test]
#[ignore = "needs Go and golang.org/x/mod"]
fn interop_with_gos_sumdb() {
    let (shell, tenant) = (Shell::new(), "a b+c/ü");
    shell.write("trust.json", shell.read("trust.json").replace("\"acme\"", &format!("\"acme\", \"{tenant}\"")));
    for round in 0..6 {
        let hops = (0..round * 3 + 1).flat_map(|n| diamond(&acme(), &format!("{round}-{n}")));
        shell.write_lines("in.jsonl", hops.chain(diamond(&tenant.parse().unwrap(), "odd")));
        shell.expect(0, "reconcile --trust trust.json in.jsonl");
        shell.save(&format!("{round}.checkpoint"), "checkpoint --tenant acme");
    }
    let consistency =
        (0..6).map(|round| shell.expect(0, &format!("prove consistency --checkpoint {round}.checkpoint")).stdout);
    let inclusion = (0..209)
        .step_by(13)
        .map(|index| shell.expect(0, &format!("prove inclusion --tenant acme --index {index}")).stdout);
    let odd = Run::of(shell.command("prove inclusion --index 2 --tenant").arg(tenant)).stdout;
    let (proofs, key): (String, _) =
        (consistency.chain(inclusion).chain([odd]).collect(), shell.expect(0, "key").stdout);

    let check = |proofs: &str| {
        shell.write("proofs.jsonl", proofs);
        Run::of(
            Command::new("go")
                .arg("run")
                .arg(in_repository("tests/interop/sumdb.go"))
                .arg(key.trim())
                .arg(shell.path("proofs.jsonl")),
        )
    };
    let run = check(&proofs);
    assert_eq!(run.stdout, "24 proofs hold\n", "{}", run.stderr);
    assert!(check(&proofs.replace("\"index\":13,", "\"index\":12,")).stderr.contains("invalid transparency proof"));
    assert!(check(&proofs.replace("\\n209\\n", "\\n208\\n")).stderr.contains("invalid signature"));
}
