use std::collections::BTreeSet;

use hopseal_tests::diamond;

use super::*;

/// With `-z`, each call has one line, written when it succeeds; with `-y`, a descriptor comes with its path.
const STRACE: [&str; 8] =
    ["strace", "-f", "-y", "-z", "-o", "calls", "-e", "trace=read,write,writev,pwrite64,pwritev,fsync,fdatasync"];

#[test]
#[ignore = "needs strace"]
fn strace_shows_a_sync_before_each_acknowledgement() {
    let deliveries = Vec::from_iter((0..10).flat_map(|trail| diamond(&acme(), &trail.to_string())));
    for backend in backends() {
        let shell = shell();
        let arguments = format!("reconcile --json --backend {backend} --trust four.json -");
        let mut session = Session::start(&shell, under(&STRACE, &shell, &arguments));
        for delivery in &deliveries {
            let decision = session.ask(delivery).unwrap_or_else(|| panic!("{}", shell.read("stderr")));
            assert_eq!(decision["verdict"], "accept");
        }
        assert_eq!(session.exit_code(), Some(0));

        let (calls, database) = (shell.read("calls"), format!("/store.{backend}"));
        let (mut unsynced, mut is_stored, mut acknowledged) = (BTreeSet::new(), false, 0);
        for (call, descriptor, path) in calls.lines().filter_map(parse) {
            match (call, descriptor) {
                ("read", "0") => is_stored = false,
                ("read", _) => {}
                (_, "1") => {
                    assert!(is_stored, "{backend}: nothing was written and synced for delivery {acknowledged}");
                    assert!(unsynced.is_empty(), "{backend}: delivery {acknowledged} left {unsynced:?} unsynced");
                    acknowledged += 1;
                }
                // RocksDB's LOG is prose for people.
                _ if !path.contains(&database) || path.ends_with("/LOG") => {}
                ("fsync" | "fdatasync", _) => is_stored |= unsynced.remove(path),
                _ => drop(unsynced.insert(path)),
            }
        }
        assert_eq!(acknowledged, deliveries.len(), "{backend}");
    }
}

/// The call, descriptor and path of a line such as `71 fsync(3</data/file>) = 0`.
fn parse(line: &str) -> Option<(&str, &str, &str)> {
    let (call, arguments) = line.split_once('(')?;
    let (descriptor, rest) = arguments.split_once('<')?;
    Some((call.rsplit(' ').next()?, descriptor, rest.split_once('>')?.0))
}
