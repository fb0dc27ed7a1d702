//! Runs the tests. Every run has the same packages and features, so that they share one build.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

pub(crate) fn all(shell: &Shell) -> Result<()> {
    Ok(cargo_test(shell).run()?)
}

pub(crate) fn shared(shell: &Shell, folder: &Path) -> Result<()> {
    let folder = folder.canonicalize().with_context(|| format!("can't find {}", folder.display()))?;
    Ok(ignored(shell, "shared_").env("HOPSEAL_SHARED", folder).run()?)
}

pub(crate) fn interop(shell: &Shell) -> Result<()> {
    Ok(ignored(shell, "interop_").run()?)
}

fn ignored<'a>(shell: &'a Shell, prefix: &str) -> Cmd<'a> {
    cargo_test(shell).args(["--tests", "--", "--ignored", prefix])
}

fn cargo_test(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo test --locked --workspace")
}
