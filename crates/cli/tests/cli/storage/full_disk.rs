//! A limit on the size of files stands in for a full disk, which a test can't make without privileges.

use hopseal_tests::{Witness, diamond};
use rustix::process::{Resource, Rlimit, Signal, prlimit};

use super::*;
use crate::serving::Serving;

#[tokio::test]
async fn a_full_disk_acknowledges_nothing_that_wasnt_stored() {
    for backend in backends() {
        let shell = shell();
        // In blocks of 512 bytes: enough to make the folder, and for some commits.
        let blocks = if backend == Backend::RocksDb { 200 } else { 2400 };
        let limit = format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$@""#);
        let arguments = format!("reconcile --json --backend {backend} --trust four.json -");
        let mut session = Session::start(&shell, under(&["sh", "-c", &limit, "sh"], &shell, &arguments));

        let (mut witness, mut sent) = (Witness::default(), Vec::new());
        let deliveries = (0..2000).flat_map(|trail| diamond(&acme(), &trail.to_string()));
        witness
            .decisions
            .extend(deliveries.inspect(|line| sent.push(line.clone())).map_while(|line| session.ask(line)));
        let (code, stderr) = (session.exit_code(), shell.read("stderr"));
        assert!(code == Some(2) && stderr.contains("File too large"), "{backend}: {code:?}, {stderr}");
        assert!(!stderr.contains("panicked") && !witness.decisions.is_empty(), "{backend}: {stderr}");
        witness.check(&open(&shell).await, backend.name()).await;

        shell.write_lines("again.jsonl", sent);
        shell.expect(0, "reconcile again.jsonl");
        shell.expect(0, "verify");
    }
}

#[tokio::test]
async fn a_server_goes_on_once_its_disk_has_room_again() {
    for backend in backends() {
        let shell = shell();
        let token = shell.token(&format!("--backend {backend} --trust four.json --role admin --tenant *"));
        let ignoring_the_signal = ["sh", "-c", r#"trap '' XFSZ; exec "$@""#, "sh"];
        let mut command = under(&ignoring_the_signal, &shell, "serve --listen 127.0.0.1:0");
        // A pipe, since the limit would apply to a file.
        let (mut log, to_log) = std::io::pipe().unwrap();
        let server = Serving::start(command.stderr(to_log));
        drop(command);
        let client = server.client(&token);
        let limit =
            |bytes| prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();

        for round in ["first", "second"] {
            let hops = diamond(&acme(), round);
            client.submit_all(&hops[..2]).await.unwrap();
            limit(Some(1));
            client.submit_all(&hops[2..]).await.unwrap_err();
            tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
            assert_eq!((server.probe("/healthz").await, server.probe("/readyz").await), (200, 503), "{backend}");

            limit(None);
            server.await_probe("/readyz", 200).await;
            let receipts = client.submit_all(&hops).await.unwrap();
            assert_eq!(receipts[1].reason(), Some(hopseal::Reason::Duplicate), "{backend}");
            assert!(receipts.iter().all(|receipt| receipt.verdict() == hopseal::Verdict::Accept), "{backend}");
            // The supervisor has to see that the failure is over before the next begins.
            tokio::time::sleep(std::time::Duration::from_millis(600)).await;
        }
        assert_eq!(server.stop(Signal::TERM), Some(0), "{backend}");
        let log = std::io::read_to_string(&mut log).unwrap();
        let lines = log.lines().filter(|line| line.contains("File too large") && line.contains("free space")).count();
        assert!((1..=2).contains(&lines), "{backend}: {log}");
        assert_eq!(shell.expect(0, "show --json").json().len(), 2);
        shell.expect(0, "verify");
    }
}
