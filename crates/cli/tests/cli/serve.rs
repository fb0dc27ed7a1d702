//! The server as a process, and other commands beside it.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hopseal::{Delivery, Reason, Verdict};
use hopseal_client::{Client, Error};
use hopseal_tests::{Scenario, acme, diamond, trusting};
use rustix::process::Signal;

use crate::serving::{Serving, eventually};
use crate::shell::{Run, Shell};

fn with_agents() -> Shell {
    let shell = Shell::new();
    shell.write("trust.json", serde_json::to_vec(&trusting(&["a", "b", "c", "d"])).unwrap());
    shell
}

#[tokio::test]
async fn a_token_works_from_before_the_first_start_until_it_is_revoked() {
    let shell = with_agents();
    let early = shell.token("--role submit --tenant acme --name queue");
    let server = shell.serve("--trust trust.json");
    let late = shell.token("--role submit --tenant acme");
    let [root, from_b, from_c, _] = diamond(&acme(), "1");
    assert_eq!(server.client(&early).submit(root).await.unwrap().verdict(), Verdict::Accept);
    assert_eq!(server.client(&late).submit(from_b).await.unwrap().verdict(), Verdict::Accept);

    shell.expect(0, "token revoke queue");
    assert!(matches!(server.client(&early).submit(&from_c).await, Err(Error::Refused { status: 401, .. })));
    assert_eq!(server.stop(Signal::TERM), Some(0));
    let server = shell.serve("");
    assert!(matches!(server.client(&early).submit(&from_c).await, Err(Error::Refused { status: 401, .. })));
    assert_eq!(server.client(&late).submit(&from_c).await.unwrap().verdict(), Verdict::Accept);

    let bundle = shell.expect(0, "export --tenant acme --out -").stdout;
    assert!(bundle.contains(r#""submitter":"queue""#), "{bundle}");
    server.stop(Signal::INT);
    let mut stored = vec![bundle.into_bytes(), shell.expect(0, "token list --json").stdout.into_bytes()];
    let files = std::fs::read_dir(shell.path("hopseal-data")).unwrap();
    stored.extend(files.filter_map(|entry| std::fs::read(entry.unwrap().path()).ok()));
    assert!(stored.iter().all(|bytes| !String::from_utf8_lossy(bytes).contains(&late[8..])));
}

#[test]
fn commands_give_the_same_with_and_without_a_server() {
    let shell = Shell::after("broker-redelivers-to-sibling");
    shell.write_lines("more.jsonl", Scenario::named("wrong-tenant").deliveries);
    shell.expect(3, "reconcile more.jsonl");
    shell.save("saved", "checkpoint --tenant acme");
    shell.save("operator.vkey", "key");
    shell.expect(0, "export --tenant acme --out bundle.jsonl");
    let commands = [
        "show --all",
        "show ffffffff",
        "held list --json",
        "reconcile --json in.jsonl",
        "reconcile absent.jsonl",
        "verify --checkpoint saved --key operator.vkey --json",
        "prove consistency --checkpoint saved",
        "export --tenant acme --format csv --out -",
        "export --tenant acme --format csv --out nowhere/out.csv",
        "trust list",
        "retention show --tenant acme",
        "reindex",
        "show --all --json",
        "token list",
    ];
    let run_all = || commands.map(|command| shell.run(command)).map(|run| (run.code, run.shown()));
    let alone = run_all();
    // Its working directory is another one.
    let folder = format!("--data {}", shell.path("hopseal-data").display());
    let elsewhere = Shell::new();
    let _server = elsewhere.serve(&folder);
    for ((command, served), alone) in commands.iter().zip(run_all()).zip(alone) {
        // A temporary file's name is random.
        let [served, alone] =
            [served, alone].map(|(code, shown)| (code, shown.split(" at path").next().map(String::from)));
        assert_eq!(served, alone, "{command}");
    }

    shell.expect(0, "export --tenant acme --out new.jsonl");
    shell.expect(0, "verify new.jsonl --key operator.vkey");
    shell.expect(0, "key rotate");
    shell.expect(0, "verify");
    assert!(shell.expect(2, "reconcile --quota 5 in.jsonl").stderr.contains("a server holds this data folder"));
    assert!(shell.expect(2, "serve --listen 127.0.0.1:0").stderr.contains("is in use"));
}

#[test]
fn a_command_that_waits_for_input_holds_up_no_other_and_ends_with_its_process() {
    let shell = with_agents();
    let deep = format!("--data {}", ["deep"; 30].join("/"));
    let server = shell.serve(&format!("--trust trust.json {deep}"));
    let [root, from_b, ..] = diamond(&acme(), "1");
    let reconcile =
        |file| shell.command(&format!("reconcile {file} {deep}")).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
    let hops = || shell.expect(0, &format!("show --json {deep}")).stdout;

    let mut waiting = reconcile("-").unwrap();
    let mut input = waiting.stdin.take().unwrap();
    writeln!(input, "{root}").unwrap();
    eventually(|| hops().contains(&root.hop().hash().to_string()).then_some(()));
    waiting.kill().unwrap();
    waiting.wait().unwrap();
    // The server lets go of the pipe.
    eventually(|| writeln!(input).err());

    let mut by_name = reconcile("/dev/stdin").unwrap();
    writeln!(by_name.stdin.take().unwrap(), "{from_b}").unwrap();
    assert!(by_name.wait().unwrap().success() && hops().contains(&from_b.hop().hash().to_string()));
    assert_eq!(server.stop(Signal::TERM), Some(0));
}

#[tokio::test]
async fn a_changed_trust_file_is_taken_up_and_a_broken_one_is_not() {
    let shell = Shell::new();
    shell.write("trust.json", serde_json::to_vec(&trusting(&["a"])).unwrap());
    let log = std::fs::File::create(shell.path("log")).unwrap();
    let server = Serving::start(shell.command("serve --listen 127.0.0.1:0 --trust trust.json").stderr(log));
    let client = server.client(&shell.token("--role submit --tenant acme"));
    let [root, from_b, from_c, _] = diamond(&acme(), "1");
    assert_eq!(client.submit_all([root, from_b]).await.unwrap()[1].reason(), Some(Reason::UnknownSigner));

    shell.write("trust.json", format!("\u{feff}{}\r\n", serde_json::to_string(&trusting(&["a", "b", "c"])).unwrap()));
    eventually(|| shell.expect(0, "held list --json").stdout.is_empty().then_some(()));
    shell.write("trust.json", "{");
    server.signal(Signal::HUP);
    eventually(|| shell.read("log").contains("the trust in force stays").then_some(()));
    assert_eq!(client.submit(from_c).await.unwrap().verdict(), Verdict::Accept);
}

#[test]
fn options_override_the_environment_which_overrides_the_file() {
    let shell = Shell::new();
    let refusal = |arguments: &str, environment: &[(&str, &str)]| {
        let run = Run::of(shell.command(&format!("serve --config serve.toml {arguments}")).envs(environment.to_vec()));
        assert_eq!(run.code, 2);
        run.stderr
    };
    shell.write("serve.toml", "\u{feff}listen = '0.0.0.0:1'\r\nwindow = '2 days'\r\n[limits]\r\nstreams = 3\r\n");
    let environment = [("HOPSEAL_SERVE_LISTEN", "0.0.0.0:2"), ("HOPSEAL_SERVE_LIMITS__CLIENT_TIMEOUT", "5s")];
    let mut said = vec![refusal("", &[]), refusal("", &environment), refusal("--listen 0.0.0.0:3", &environment)];
    said.push(refusal("--listen 127.0.0.1:0", &[("HOPSEAL_SERVE_LIMITS__STREAMS", "0")]));
    said.push(refusal("--listen 7411", &[]));
    for wrong in ["[limits]\nconections = 1", "[oidc]\nissuer = 'http://id.example'\naudience = 'x'", "listen = "] {
        shell.write("serve.toml", wrong);
        said.push(refusal("--listen 127.0.0.1:0", &[]));
    }
    insta::assert_snapshot!(said.concat());
}

/// Submits until the server is gone, at most 400 requests, and returns what was acknowledged.
async fn load(client: Client, name: String, trails: usize, acknowledged: Arc<AtomicUsize>) -> Vec<Delivery> {
    let mut kept = Vec::new();
    for request in 0..400 {
        let hops = (0..trails).flat_map(|trail| diamond(&acme(), &format!("{name}-{request}-{trail}")));
        let hops = Vec::from_iter(hops);
        let Ok(receipts) = client.submit_all(&hops).await else { break };
        assert!(receipts.iter().all(|receipt| receipt.reason().is_none()));
        acknowledged.fetch_add(hops.len(), Ordering::SeqCst);
        kept.extend(hops);
    }
    kept
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_stopped_under_load_loses_nothing_that_it_acknowledged() {
    let shell = with_agents();
    let token = shell.token("--role submit --tenant acme --trust trust.json");
    let mut kept = Vec::new();
    for (round, signal) in [Signal::KILL, Signal::TERM, Signal::KILL, Signal::KILL].into_iter().enumerate() {
        let (server, acknowledged) = (shell.serve(""), Arc::new(AtomicUsize::new(0)));
        let start =
            |n| load(server.client(&token), format!("{round}-{n}"), if n == 0 { 60 } else { 1 }, acknowledged.clone());
        let loads = Vec::from_iter((0..12).map(start).map(tokio::spawn));
        while acknowledged.load(Ordering::SeqCst) < 500 + 130 * round {
            assert!(!loads.iter().any(|load| load.is_finished()));
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        if signal == Signal::TERM {
            shell.expect(0, "backup copy");
            shell.expect(0, "verify --data copy");
        }
        assert_eq!(server.stop(signal), (signal == Signal::TERM).then_some(0));
        for load in loads {
            kept.extend(load.await.unwrap());
        }
    }
    // The socket that the killed server left is no obstacle.
    shell.expect(0, "verify");
    let server = shell.serve("");
    let receipts = server.client(&token).submit_all(&kept).await.unwrap();
    assert!(receipts.iter().all(|receipt| receipt.reason() == Some(Reason::Duplicate)));
}
