//! The workspace's chores: `cargo xtask --help`.

mod test;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the tests. RocksDB is included if ROCKSDB_LIB_DIR names a prebuilt library
    Test,
    /// Run the full scenario sets, recordings and public vectors
    TestShared {
        /// The folder that holds them
        folder: std::path::PathBuf,
    },
    /// Check hops against PyJWT and jose, and checkpoints and proofs against Go's sumdb
    TestInterop,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match task {
        Task::Test => test::all(&shell),
        Task::TestShared { folder } => test::shared(&shell, &folder),
        Task::TestInterop => test::interop(&shell),
    }
}
