//! The workspace's chores: `cargo xtask --help`.

mod bench;
mod features;
mod layers;
mod test;
mod workspace;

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
    /// Check hops against PyJWT, jose and NATS's clients, and checkpoints and proofs against Go's sumdb
    TestInterop,
    /// Check signed Agent Cards against the official A2A SDKs in HOPSEAL_A2A_SDKS, which `.ci/sidecar` installs
    TestSdks,
    /// Run the tests that start PostgreSQL and NATS on loopback. They need `postgresql`, `pgbouncer` and `nats-server`
    TestCluster,
    /// Run the tests of the PostgreSQL backend on another version of the server. They need `pgbouncer`
    TestPostgres {
        /// The folder with that version's `postgres`, `initdb` and `psql`
        bin: std::path::PathBuf,
    },
    /// Check with strace that each backend syncs before each acknowledgement, and that sled refuses an unsafe disk
    TestSyncs,
    /// Kill the binary during ingest on each backend, and check that nothing acknowledged is lost
    Crash {
        /// How many kills for each backend
        #[arg(long, default_value_t = 200)]
        rounds: u64,
        /// Chooses the input and the moments
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Simulate a federation with a faulty network and a lying peer
    Simulate {
        /// How many runs
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        /// The first run's seed
        #[arg(long, default_value_t = 0)]
        first: u64,
    },
    /// Check that dependencies point down, that the pure crates stay pure, and that the facade only re-exports
    Layers,
    /// Check that each crate and each feature builds alone
    Features,
    /// Compare the backends; `bench --help` lists the options
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    workspace::add_library_path(&shell)?;
    match task {
        Task::Test => test::all(&shell),
        Task::TestShared { folder } => test::shared(&shell, &folder),
        Task::TestInterop => test::ignored(&shell, "interop_"),
        Task::TestSdks => test::ignored(&shell, "sdks_"),
        Task::TestCluster => test::ignored(&shell, "cluster_"),
        Task::TestPostgres { bin } => test::postgres(&shell, &bin),
        Task::TestSyncs => test::ignored(&shell, "strace_"),
        Task::Crash { rounds, seed } => test::crash(&shell, rounds, seed),
        Task::Simulate { seeds, first } => test::simulate(&shell, first, seeds),
        Task::Layers => layers::check(&shell),
        Task::Features => features::check(&shell),
        Task::Bench { arguments } => bench::run(&shell, &arguments),
    }
}
