use std::path::Path;

use hopseal::{Event, Hash};
use hopseal_tests::{START, acme, agent};

use crate::shell::Shell;

fn bytes_in(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| bytes_in(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

#[test]
fn expired_trails_are_archived_and_their_space_comes_back() {
    // Digests don't compress, so the records outweigh what any database keeps for itself.
    let event = |n: u32| {
        (0..20u32).fold(Event::new("t"), |event, k| {
            event.with(&format!("k{k}"), Hash::of(&[&(n * 20 + k).to_le_bytes()]).to_string())
        })
    };
    let hops: Vec<_> = (0..3000).map(|n| agent("a").start(&acme(), event(n)).sign(START).unwrap()).collect();
    for backend in hopseal::Backend::ALL.into_iter().filter(|backend| backend.is_compiled_in()) {
        let shell = Shell::new();
        shell.write_lines("in.jsonl", &hops);
        shell.expect(0, &format!("reconcile --backend {backend} --trust trust.json in.jsonl"));
        shell.save("vkey", "key");
        shell.save("before.checkpoint", "checkpoint --tenant acme");
        shell.expect(2, "retention run --tenant acme");
        shell.expect(0, "retention set --tenant acme --keep 0s");
        shell.expect(0, &format!("retention hold --tenant acme --name matter-17 --trail {}", hops[0].hop().hash()));

        let before = bytes_in(&shell.path("hopseal-data"));
        assert_eq!(shell.expect(0, "retention run --tenant acme --dry-run --json").json().len(), 2999);
        shell.expect(2, "retention run --tenant acme --archive in.jsonl");
        assert_eq!(shell.expect(0, "retention run --tenant acme --archive archive.jsonl --json").json().len(), 2999);
        let after = bytes_in(&shell.path("hopseal-data"));
        assert!(after < before / 2, "{backend}: {before} bytes became {after}");

        assert_eq!(
            shell.expect(0, "verify archive.jsonl --key vkey --json").json()[0]["provenance"]["confirmed"],
            2999
        );
        assert_eq!(shell.expect(0, "verify --checkpoint before.checkpoint --json").json()[0]["removed"], 2999);
        shell.expect(0, "export --tenant acme --out all.jsonl");
        shell.expect(0, "verify all.jsonl --key vkey --checkpoint before.checkpoint");
        assert!(shell.expect(0, &format!("show {}", hops[1].hop().hash())).stdout.contains("removed by retention"));
        shell.write_lines("again.jsonl", &hops[..2]);
        let again = shell.expect(1, "reconcile --json again.jsonl").json();
        assert_eq!([&again[0]["reason"], &again[1]["reason"]], ["duplicate", "trail_removed"]);
    }
}
