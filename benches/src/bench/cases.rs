//! The cases that write. Runs take turns between the backends, so that a noisy moment doesn't fall on one alone.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use anyhow::Result;
use hopseal::Backend;
use hopseal_benches::{HOPS_A_TRAIL, Load};

use crate::Options;
use crate::job::Job;
use crate::process::{self, Finished};
use crate::reading::Store;
use crate::report::{Report, Row, Unit};

const CONCURRENT_SUBMITTERS: u64 = 64;
/// So many times the default load are ten million hops.
const HUGE: u64 = 42;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Case {
    /// `reconcile` of the load, beside the yardstick. It also runs for the cases that compare with it
    Ingest,
    /// Reopening, `show`, `verify` and `export` of that store
    Read,
    /// Single durable appends, of a twentieth of the load
    Append,
    /// 64 submitters that each send one hop at a time, of a quarter of the load
    Concurrent,
    /// 1% forged signatures: scattered, and from one of 8 submitters
    Forged,
    /// `reconcile` of each shape of input at two sizes, ranked by its gap to the yardstick
    Shapes,
    /// Each command, on ten hops and on the load
    Commands,
    /// The load over HTTP: as one stream, in batches from 8 connections, and a hop at a time from 256
    Http,
    /// A server's memory under ten minutes of single hops, on the first backend. It needs about 5 GB of disk
    Soak,
    /// Ten times the load with more trails open than the cache holds: in order, and shuffled
    Crowd,
    /// A new replica, and a new partner in every trail, pull the load from a server
    Peers,
    /// `proxy` before a trivial agent: calls from 128 connections and from one, 2,000 streams, and 100 MB artifacts
    Sidecar,
    /// `reconcile` into PostgreSQL, as a share of the rate into the first backend
    Postgres,
    /// Two servers on one PostgreSQL database: their rate, and the time until one takes over from the other
    Cluster,
    /// `publish` to NATS JetStream and `consume` into the first backend: the load, and a backlog of a million
    Broker,
    /// Ten times the load: all of ingest and read, and reopening after a kill. It needs about 7 GB of disk
    Large,
    /// Ten million hops, as `large`. It needs about 16 GB of disk
    Huge,
    /// The wait for each of the server's pages, on ten times the load
    Pages,
}

pub(crate) struct Bench<'a> {
    pub(crate) options: &'a Options,
    pub(crate) folder: &'a Path,
    pub(crate) report: Report,
}

pub(crate) fn write_load(options: &Options, folder: &Path) -> Result<()> {
    fs::write(folder.join("trust.json"), serde_json::to_string(&Load::new(options.seed)?.trust()?)?)?;
    let [] = Job::Diamonds { file: "hops.jsonl".into(), seed: options.seed, trails: options.trails, forged: 0.0 }
        .run(folder)?;
    Ok(())
}

impl Bench<'_> {
    pub(crate) fn run(&mut self) -> Result<()> {
        let Options { trails, case: ref chosen, .. } = *self.options;
        let first = self.options.backend[0];
        let wants = |case| chosen.contains(&case);
        write_load(self.options, self.folder)?;
        if [Case::Ingest, Case::Read, Case::Forged, Case::Large, Case::Huge].into_iter().any(wants) {
            self.in_turn("ingest", Self::ingest)?;
        }
        if wants(Case::Read) {
            self.in_turn("read", |bench, backend| {
                let ingest_rate = bench.median("ingest", "reconcile", backend)?;
                let store = Store { case: "read", data: backend.name(), backend, trails, ingest_rate };
                bench.read_one_trail(&store).and_then(|()| bench.read_whole(&store))
            })?;
        }
        if wants(Case::Append) {
            self.in_turn("append", |bench, backend| bench.append("append", backend, trails / 20, 1))?;
        }
        if wants(Case::Concurrent) {
            self.in_turn("concurrent", |bench, backend| {
                bench.append("concurrent", backend, trails / 4, CONCURRENT_SUBMITTERS)
            })?;
        }
        if wants(Case::Forged) {
            self.write_diamonds("forged.jsonl", self.options.seed, trails, 0.01)?;
            self.in_turn("forged", Self::forged)?;
        }
        if wants(Case::Shapes) {
            self.options.shape.iter().try_for_each(|shape| self.shape(*shape))?;
        }
        if wants(Case::Commands) {
            self.in_turn("commands", Self::commands)?;
        }
        if wants(Case::Http) {
            self.in_turn("http", Self::http)?;
        }
        if wants(Case::Soak) {
            self.soak(first)?;
        }
        if wants(Case::Crowd) {
            self.crowd()?;
        }
        if wants(Case::Peers) {
            self.in_turn("peers", Self::catch_up)?;
        }
        if wants(Case::Postgres) {
            self.in_turn_on(&[first], "postgres", Self::postgres)?;
        }
        if wants(Case::Cluster) {
            self.in_turn_on(&[first], "cluster", Self::cluster)?;
        }
        if wants(Case::Broker) {
            self.in_turn_on(&[first], "broker", Self::broker)?;
            self.backlog(first)?;
        }
        if wants(Case::Large) || wants(Case::Pages) {
            self.write_diamonds("large.jsonl", self.options.seed, trails * 10, 0.0)?;
        }
        if wants(Case::Pages) {
            self.options.backend.iter().try_for_each(|backend| self.pages(*backend))?;
        }
        if wants(Case::Sidecar) {
            self.in_turn("sidecar", Self::sidecar)?;
        }
        if wants(Case::Large) {
            self.options.backend.iter().try_for_each(|backend| self.large("large", *backend, trails * 10))?;
        }
        if wants(Case::Huge) {
            self.write_diamonds("large.jsonl", self.options.seed, trails * HUGE, 0.0)?;
            self.options.backend.iter().try_for_each(|backend| self.large("huge", *backend, trails * HUGE))?;
        }
        Ok(())
    }

    pub(crate) fn write_diamonds(&self, file: &str, seed: u64, trails: u64, forged: f64) -> Result<()> {
        Job::Diamonds { file: file.into(), seed, trails, forged }.run(self.folder).map(|[]| ())
    }

    pub(crate) fn hopseal(&self, code: i32, arguments: &str) -> Result<Finished> {
        process::measure(process::hopseal(self.folder, arguments)?, code)
    }

    pub(crate) fn row<'r>(&'r mut self, case: &'r str, backend: Backend) -> Row<'r> {
        self.report.row(case, backend.name())
    }

    pub(crate) fn median(&self, case: &str, name: &str, backend: Backend) -> Result<f64> {
        self.report.median(case, name, backend.name())
    }

    pub(crate) fn in_turn(&mut self, title: &str, case: impl FnMut(&mut Self, Backend) -> Result<()>) -> Result<()> {
        self.in_turn_on(&self.options.backend, title, case)
    }

    fn in_turn_on(
        &mut self,
        backends: &[Backend],
        title: &str,
        mut case: impl FnMut(&mut Self, Backend) -> Result<()>,
    ) -> Result<()> {
        for run in 1..=self.options.runs {
            eprintln!("{title}: run {run} of {}", self.options.runs);
            backends.iter().try_for_each(|backend| case(self, *backend))?;
        }
        Ok(())
    }

    /// The name of a data folder that doesn't exist, or no longer does.
    pub(crate) fn fresh(&self, data: &str) -> Result<String> {
        if self.folder.join(data).exists() {
            fs::remove_dir_all(self.folder.join(data))?;
        }
        Ok(data.into())
    }

    /// Reconciles a file into a new data folder, and requires that exactly `hops` are accepted.
    pub(crate) fn reconcile(
        &self,
        data: &str,
        backend: impl Display,
        file: &str,
        hops: u64,
        code: i32,
    ) -> Result<Finished> {
        let data = self.fresh(data)?;
        let run =
            self.hopseal(code, &format!("reconcile --data {data} --backend {backend} --trust trust.json {file}"))?;
        run.require_accepted(hops).map(|()| run)
    }

    /// Records what a bulk ingest cost, and gives its rate.
    fn bulk(&mut self, case: &str, data: &str, backend: Backend, file: &str, trails: u64) -> Result<f64> {
        let hops = trails * HOPS_A_TRAIL;
        let run = self.reconcile(data, backend, file, hops, 0)?;
        let (rate, bytes) = (hops as f64 / run.seconds, process::bytes_in(&self.folder.join(data))?);
        self.row(case, backend)
            .add("reconcile", Unit::HopsASecond, rate)
            .add("CPU a hop", Unit::Microseconds, run.cpu_seconds * 1e6 / hops as f64)
            .add("peak memory", Unit::Mebibytes, run.peak_mib)
            .add("disk", Unit::BytesAHop, bytes / hops as f64);
        Ok(rate)
    }

    fn ingest(&mut self, backend: Backend) -> Result<()> {
        let [yardstick, yardstick_cpu] = Job::Yardstick.run(self.folder)?;
        let rate = self.bulk("ingest", backend.name(), backend, "hops.jsonl", self.options.trails)?;
        self.row("ingest", backend)
            .add("yardstick, just before", Unit::HopsASecond, yardstick)
            .add("its CPU a hop", Unit::Microseconds, yardstick_cpu)
            .add("reconcile / yardstick", Unit::Ratio, rate / yardstick);
        Ok(())
    }

    fn append(&mut self, case: &str, backend: Backend, trails: u64, submitters: u64) -> Result<()> {
        let (data, seed) = (self.fresh("scratch")?, self.options.seed);
        let [rate, median, tail] =
            Job::Appends { data, backend: backend.to_string(), seed, trails, submitters }.run(self.folder)?;
        let bytes = process::bytes_in(&self.folder.join("scratch"))?;
        self.row(case, backend)
            .add("rate", Unit::HopsASecond, rate)
            .add("median wait", Unit::Microseconds, median)
            .add("99th percentile", Unit::Microseconds, tail)
            .add("disk", Unit::BytesAHop, bytes / (trails * HOPS_A_TRAIL) as f64);
        Ok(())
    }

    fn forged(&mut self, backend: Backend) -> Result<()> {
        let Options { seed, trails, .. } = *self.options;
        let clean = self.median("ingest", "reconcile", backend)?;
        let hops = trails * HOPS_A_TRAIL;
        let scattered = hops as f64 / self.reconcile("scratch", backend, "forged.jsonl", hops, 1)?.seconds;
        let others = |has_forger| {
            Job::Streams { data: self.fresh("scratch")?, backend: backend.to_string(), seed, trails, has_forger }
                .run(self.folder)
        };
        let ([undisturbed], [beside]) = (others(false)?, others(true)?);
        self.row("forged", backend)
            .add("scattered", Unit::HopsASecond, scattered)
            .add("scattered / clean", Unit::Ratio, scattered / clean)
            .add("the others, with no forger", Unit::HopsASecond, undisturbed)
            .add("the others, beside a forger", Unit::HopsASecond, beside)
            .add("beside a forger / with none", Unit::Ratio, beside / undisturbed);
        Ok(())
    }

    fn large(&mut self, case: &'static str, backend: Backend, trails: u64) -> Result<()> {
        eprintln!("{case}: {backend}");
        let (runs, usual) = (self.options.runs, self.median("ingest", "reconcile", backend)?);
        let rate = self.bulk(case, "scratch", backend, "large.jsonl", trails)?;
        self.row(case, backend).add("reconcile / that of the load", Unit::Ratio, rate / usual);
        let store = Store { case, data: "scratch", backend, trails, ingest_rate: rate };
        (0..runs).try_for_each(|_| self.read_one_trail(&store))?;
        self.read_whole(&store)?;
        (1..=runs).try_for_each(|run| self.reopen_after_kill(&store, run))
    }
}
