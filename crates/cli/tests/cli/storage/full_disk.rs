//! A limit on the size of files stands in for a full disk, which a test can't make without privileges.

use hopseal_tests::{Witness, diamond};

use super::*;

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
