//! Compares the backends side by side, and with a yardstick measured in the same run.
//!
//! All that is measured runs in a process of its own. This one stays small, because a child's peak memory starts from
//! its parent's.

mod cases;
mod chart;
mod commands;
mod floors;
mod http;
mod job;
mod pages;
mod peers;
mod process;
mod reading;
mod report;
mod servers;
mod shapes;
mod sidecar;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use hopseal::Backend;

use crate::cases::{Bench, Case};
use crate::report::Report;
use crate::shapes::Shape;

/// As in the `hopseal` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compare the backends, and write results.json and results.svg
#[derive(Parser)]
#[command(
    bin_name = "cargo xtask bench",
    after_help = "Example:\n  cargo xtask bench --backend redb --case ingest,read --compare before.json"
)]
struct Options {
    /// Only these backends [default: all that are compiled in]
    #[arg(long, value_delimiter = ',')]
    backend: Vec<Backend>,
    /// Only these cases [default: all but soak and huge, which --small includes]
    #[arg(long, value_delimiter = ',')]
    case: Vec<Case>,
    /// Only these shapes, in the case `shapes` [default: all]
    #[arg(long, value_delimiter = ',')]
    shape: Vec<Shape>,
    /// The size of the load, in trails of 12 hops. Every case scales with it
    #[arg(long, default_value_t = 20_000, default_value_if("small", "true", "400"), value_parser = clap::value_parser!(u64).range(100..))]
    trails: u64,
    /// Each figure is the median of this many runs, except the large store's ingest, verification and export
    #[arg(long, default_value_t = 3, default_value_if("small", "true", "1"), value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// A quick check that every case works: --trails 400 --runs 1
    #[arg(long)]
    small: bool,
    /// Chooses the load's trails
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Where the results go. Loads and stores are made there too, so it is the disk that is measured
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// A saved results.json, from which each figure's change is shown
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Only write the load to --out, as trust.json and hops.jsonl
    #[arg(long)]
    write_load: bool,
    #[arg(long, hide = true)]
    job: Option<String>,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if let Some(job) = &options.job {
        return job::serve(job);
    }
    if options.backend.is_empty() {
        options.backend.extend(Backend::ALL.into_iter().filter(|backend| backend.is_compiled_in()));
    }
    if options.case.is_empty() {
        let is_usual = |case: &&Case| options.small || !matches!(case, Case::Soak | Case::Huge);
        options.case.extend(Case::value_variants().iter().filter(is_usual));
    }
    if options.shape.is_empty() {
        options.shape.extend(Shape::value_variants());
    }
    for backend in &options.backend {
        ensure!(Backend::ALL.contains(backend), "{backend} has a case of its own: --case {backend}");
        ensure!(backend.is_compiled_in(), "this build has no {backend} backend; for RocksDB, set ROCKSDB_LIB_DIR");
    }
    std::fs::create_dir_all(&options.out)?;
    if options.write_load {
        return cases::write_load(&options, &options.out);
    }
    let saved = options.compare.as_deref().map(Report::read).transpose()?;
    let folder = tempfile::tempdir_in(&options.out)?;
    let mut bench = Bench { options: &options, folder: folder.path(), report: Report::new(&options) };
    // A case that fails still leaves the figures before it.
    let finished = bench.run();

    let (report, json, svg) = (bench.report, options.out.join("results.json"), options.out.join("results.svg"));
    println!("{}", report.table(saved.as_ref()));
    std::fs::write(&json, serde_json::to_string_pretty(&report)?)?;
    chart::draw(&report, &svg)?;
    eprintln!("Wrote {} and {}", json.display(), svg.display());
    finished
}
