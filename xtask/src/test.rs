//! Runs the tests. Every run has the same packages and features, so that they share one build.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::workspace::has_rocksdb;

pub(crate) fn all(shell: &Shell) -> Result<()> {
    Ok(cargo_test(shell).run()?)
}

pub(crate) fn shared(shell: &Shell, folder: &Path) -> Result<()> {
    let folder = folder.canonicalize().with_context(|| format!("can't find {}", folder.display()))?;
    let _variable = shell.push_env("HOPSEAL_SHARED", folder);
    ignored(shell, "shared_")
}

/// The tests that need something installed, which is told by how their names start.
pub(crate) fn ignored(shell: &Shell, prefix: &str) -> Result<()> {
    Ok(cargo_test(shell).args(["--tests", "--", "--ignored", prefix]).run()?)
}

/// The store, its data folders and the commands on it, without the slow tests that use nothing more of PostgreSQL.
pub(crate) fn postgres(shell: &Shell, bin: &Path) -> Result<()> {
    let bin = bin.canonicalize().with_context(|| format!("can't find {}", bin.display()))?;
    cmd!(shell, "{bin}/postgres --version").run()?;
    let _variable = shell.push_env("HOPSEAL_POSTGRES_BIN", bin);
    cargo_test(shell).args(["--test", "cluster_postgres", "--", "--ignored"]).run()?;
    let filters = ["postgres::cluster_", "dump::cluster_", "--skip", "the_scenarios", "--skip", "a_server_stops"];
    Ok(cargo_test(shell).args(["--test", "folder", "--test", "cli", "--", "--ignored"]).args(filters).run()?)
}

pub(crate) fn crash(shell: &Shell, rounds: u64, seed: u64) -> Result<()> {
    let settings = [("HOPSEAL_KILL_ROUNDS", rounds.to_string()), ("HOPSEAL_KILL_SEED", seed.to_string())];
    Ok(cargo_test(shell).args(["--test", "cli", "--", "--nocapture", "survives_kills"]).envs(settings).run()?)
}

/// Optimised, since it has thousands of runs.
pub(crate) fn simulate(shell: &Shell, first: u64, seeds: u64) -> Result<()> {
    let settings = [("HOPSEAL_FIRST_SEED", first.to_string()), ("HOPSEAL_SIMULATIONS", seeds.to_string())];
    Ok(cmd!(shell, "cargo test --locked --release -p hopseal-tests --test stack -- simulation::")
        .envs(settings)
        .run()?)
}

fn cargo_test(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo test --locked").args(packages(shell))
}

/// The whole workspace with every backend, but RocksDB only if it is prebuilt.
fn packages(shell: &Shell) -> &'static [&'static str] {
    match has_rocksdb(shell) {
        true => &["--workspace", "--all-features"],
        false => &["--workspace", "--exclude", "hopseal-store-rocksdb", "--features", "sled,nats,postgres"],
    }
}
