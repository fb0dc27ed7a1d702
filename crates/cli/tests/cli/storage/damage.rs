use super::*;

type Harm = fn(&[u8]) -> Vec<u8>;

const HARMS: [(&str, Harm); 4] = [
    ("emptied", |_| Vec::new()),
    ("cut in half", |bytes| bytes[..bytes.len() / 2].to_vec()),
    ("zeroed", |bytes| vec![0; bytes.len()]),
    ("scribbled on", |bytes| (1..).zip(bytes).map(|(at, byte)| if at % 509 == 0 { !byte } else { *byte }).collect()),
];

#[test]
fn a_damaged_database_is_reported_and_never_read_as_a_shorter_log() {
    for backend in backends() {
        let shell = filled(backend);
        let (folder, database) = (shell.path("hopseal-data"), shell.path(&format!("hopseal-data/store.{backend}")));
        let commands = [("show --all --json", 2), ("verify", 1), ("backup copy", 2)];
        let healthy = commands.map(|(command, _)| shell.expect(0, command).stdout);
        let saved = files(&folder);
        let all = Vec::from_iter(saved.keys().filter(|path| path.starts_with(&database)));
        let largest = vec![*all.iter().max_by_key(|path| saved[**path].len()).unwrap()];
        let mut targets = vec![all.clone(), largest];
        targets.dedup();

        for (target, (name, harm)) in targets.iter().flat_map(|target| HARMS.map(|harm| (target, harm))) {
            for ((command, code), healthy) in commands.iter().zip(&healthy) {
                // Afresh for each command, since a database's own recovery changes its files.
                std::fs::remove_dir_all(&folder).unwrap();
                let _ = std::fs::remove_dir_all(shell.path("copy"));
                for (path, bytes) in &saved {
                    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                    std::fs::write(path, if target.contains(&path) { harm(bytes) } else { bytes.clone() }).unwrap();
                }
                let run = shell.run(command);
                let said = format!("{}{}", run.stdout, run.stderr);
                let is_reported = run.code == *code && said.contains("damaged") && !said.contains("panicked");
                // One file of several may hold nothing that is needed.
                let is_harmless = *target != all && run.code == 0 && run.stdout == *healthy;
                assert!(is_reported || is_harmless, "{command}, {target:?} {name}: exit {}, {said:.2000}", run.code);
            }
        }
    }
}
