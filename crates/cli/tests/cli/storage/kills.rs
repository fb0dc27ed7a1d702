//! SIGKILL during ingest. The seed fixes the input and when each kill is sent; where it lands is up to the scheduler.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};
use std::{env, thread};

use hopseal_tests::{Witness, standing};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// One run of `reconcile`. The second starts with a change of trust, which releases what the first left held.
struct Phase {
    arguments: String,
    lines: Vec<String>,
    /// How long the process takes to start, open its folder and record the trust.
    start_up: Duration,
    /// How the trails stand after it, undisturbed.
    expected: BTreeMap<String, Value>,
}

impl Phase {
    async fn undisturbed(backend: Backend, seed: u64) -> Vec<Self> {
        let (shell, lines, mut phases) = (shell(), troubled_lines(&tenants(), 30, seed), Vec::new());
        for (trust, lines) in ["three", "four"].into_iter().zip(lines.chunks(lines.len() * 2 / 3)) {
            let arguments = format!("reconcile --json --backend {backend} --trust {trust}.json");
            let started = Instant::now();
            shell.expect(0, &format!("{arguments} -"));
            let mut phase =
                Self { arguments, lines: lines.into(), start_up: started.elapsed(), expected: BTreeMap::new() };
            phase.run(&shell);
            phase.expected = standing(&open(&shell).await).await;
            phases.push(phase);
        }
        phases
    }

    fn run(&self, shell: &Shell) -> Vec<Value> {
        shell.write_lines("in.jsonl", &self.lines);
        let run = shell.run(&format!("{} in.jsonl", self.arguments));
        assert!([0, 1, 3].contains(&run.code), "{run:?}");
        run.json()
    }

    /// The decisions that were printed, and whether the kill came before the process ended by itself.
    fn run_until_killed(&self, shell: &Shell, rng: &mut SmallRng) -> (Vec<Value>, bool) {
        let (after, within) = match rng.random_ratio(1, 4) {
            true => (0, self.start_up),
            false => (rng.random_range(1..=self.lines.len()), Duration::from_millis(4)),
        };
        let (delay, at_once) = (within.mul_f64(rng.random()), rng.random_range(1..12));
        let Session { mut child, mut input, mut output } =
            Session::start(shell, shell.command(&format!("{} -", self.arguments)));
        let printed = thread::scope(|scope| {
            // A trickle makes many commits.
            scope.spawn(move || {
                for lines in self.lines.chunks(at_once) {
                    input.write_all((lines.join("\n") + "\n").as_bytes()).ok()?;
                    thread::sleep(Duration::from_millis(2));
                }
                Some(())
            });
            let mut printed = Vec::from_iter(output.by_ref().take(after));
            thread::sleep(delay);
            child.kill().unwrap();
            printed.extend(output);
            printed
        });
        let status = child.wait().unwrap();
        assert!(
            matches!((status.signal(), status.code()), (Some(9), _) | (_, Some(0 | 1 | 3))),
            "{}",
            shell.read("stderr")
        );
        // The last line may be cut short.
        (
            printed.into_iter().map_while(|line| serde_json::from_str(&line.ok()?).ok()).collect(),
            status.code().is_none(),
        )
    }
}

async fn survives_kills(backend: Backend) {
    let setting = |name, default: u64| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (rounds, seed) = (setting("HOPSEAL_KILL_ROUNDS", 4), setting("HOPSEAL_KILL_SEED", 1));
    let (phases, mut rng) = (Phase::undisturbed(backend, seed).await, SmallRng::seed_from_u64(seed));
    let (mut kills, mut midway, mut acknowledged) = (0, 0, 0);
    for story in 0..rounds * 10 {
        let (shell, mut witness) = (shell(), Witness::default());
        for (number, phase) in phases.iter().enumerate() {
            let context = format!("{backend}, seed {seed}, story {story}, phase {number}");
            let (decisions, was_killed) = phase.run_until_killed(&shell, &mut rng);
            let decided = decisions.iter().filter_map(|decision| decision["line"].as_u64()).max().unwrap_or(0);
            kills += u64::from(was_killed);
            midway += u64::from((1..phase.lines.len() as u64).contains(&decided));
            acknowledged += decisions.len();
            witness.decisions.extend(decisions);

            let verified = shell.run("verify");
            let is_unborn =
                ["no Hopseal data folder", "no records yet"].iter().any(|cause| verified.stderr.contains(cause));
            if !(is_unborn && witness.decisions.is_empty()) {
                assert_eq!(verified.code, 0, "{context}: {verified:?}");
                witness.check(&open(&shell).await, &context).await;
            }
            witness.decisions.extend(phase.run(&shell));
            let instance = open(&shell).await;
            witness.check(&instance, &context).await;
            assert_eq!(standing(&instance).await, phase.expected, "{context}");
        }
        if kills >= rounds && midway > 0 {
            return println!(
                "{backend}: {kills} kills, {midway} between the first and last decision; all {acknowledged} decisions printed before them were kept"
            );
        }
    }
    panic!("{backend}: only {kills} kills landed, {midway} of them between decisions");
}

macro_rules! on_each {
    ($($feature:literal $test:ident $backend:ident),+) => {$(
        #[cfg(feature = $feature)]
        #[tokio::test]
        async fn $test() {
            survives_kills(Backend::$backend).await;
        }
    )+};
}

on_each!("redb" redb_survives_kills Redb, "rocksdb" rocksdb_survives_kills RocksDb, "sled" sled_survives_kills Sled);
