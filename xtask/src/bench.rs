//! Builds and starts the benchmark, whose code is in `benches/`.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::workspace::{Workspace, has_rocksdb};

pub(crate) fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    let features = if has_rocksdb(shell) { "nats,postgres,sled,rocksdb" } else { "nats,postgres,sled" };
    cmd!(shell, "cargo build --locked --release -p hopseal-cli -p hopseal-benches --features {features}").run()?;
    let bench = Workspace::read(shell)?.target_directory.join("release/hopseal-bench");
    Ok(cmd!(shell, "{bench} {arguments...}").run()?)
}
