//! Checks that no crate or feature builds only because another is built with it.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::workspace::{Workspace, has_rocksdb};

pub(crate) fn check(shell: &Shell) -> Result<()> {
    let is_buildable = |name: &str| has_rocksdb(shell) || !name.ends_with("rocksdb");
    for package in Workspace::read(shell)?.crates().filter(|package| is_buildable(&package.name)) {
        let name = &package.name;
        let features = package.features.keys().map(String::as_str);
        for feature in [""].into_iter().chain(features).filter(|feature| is_buildable(feature)) {
            cmd!(shell, "cargo check --quiet --locked -p {name} --no-default-features --features={feature}").run()?;
        }
    }
    // Only a build that lacks a backend can show its message. The whole workspace shares the tests' dependencies.
    let excluded = if has_rocksdb(shell) { &[][..] } else { &["--exclude", "hopseal-store-rocksdb"] };
    Ok(cmd!(shell, "cargo test --locked --workspace {excluded...} --test cli a_missing_backend").run()?)
}
