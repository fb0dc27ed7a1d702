//! The cases that start from a full store. Every process is new, so its caches are cold; the system's are not.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use hopseal::{Backend, TrailId};
use hopseal_benches::{HOPS_A_TRAIL, Load};

use crate::cases::Bench;
use crate::job::Job;
use crate::process::{self, Finished};
use crate::report::Unit;

/// Just too few for the index to be stored, so that reopening has the most to read again.
const UNINDEXED_TRAILS: u64 = 130_000 / HOPS_A_TRAIL;

/// The load makes its tasks far faster than people do.
pub(crate) const NO_BURSTS: &str = "--creations 1000000/1s";

pub(crate) struct Store {
    pub(crate) case: &'static str,
    pub(crate) data: &'static str,
    pub(crate) backend: Backend,
    pub(crate) trails: u64,
    pub(crate) ingest_rate: f64,
}

impl Bench<'_> {
    pub(crate) fn read_one_trail(&mut self, store: &Store) -> Result<()> {
        let Store { case, data, backend, trails, .. } = *store;
        let TrailId { tenant, root } = Load::new(self.options.seed)?.diamond(trails / 2)?[0].hop().trail();
        let [reopen] = Job::Reopen { data: data.into() }.run(self.folder)?;
        let show = self.hopseal(0, &format!("show --data {data} {root}"))?;
        let export =
            self.hopseal(0, &format!("export --data {data} --tenant {tenant} --trail {root} --out bundle.jsonl"))?;
        let verify = self.hopseal(0, &self.verify_bundle(data)?)?;
        self.row(case, backend)
            .add("reopen", Unit::Milliseconds, reopen)
            .add("show one trail", Unit::Milliseconds, show.seconds * 1e3)
            .add("export one trail", Unit::Milliseconds, export.seconds * 1e3)
            .add("verify its bundle", Unit::Milliseconds, verify.seconds * 1e3);
        Ok(())
    }

    pub(crate) fn read_whole(&mut self, store: &Store) -> Result<()> {
        let (data, mut exports, mut checks) = (store.data, Vec::new(), Vec::new());
        let verify = self.hopseal(0, &format!("verify --data {data}"))?;
        let findings = self.hopseal(0, &format!("findings --data {data} {NO_BURSTS}"))?;
        for tenant in Load::new(self.options.seed)?.tenants() {
            exports.push(self.hopseal(0, &format!("export --data {data} --tenant {tenant} --out bundle.jsonl"))?);
            checks.push(self.hopseal(0, &self.verify_bundle(data)?)?);
            fs::remove_file(self.folder.join("bundle.jsonl"))?;
        }
        self.add_pass(store, "verify", &[verify]);
        self.add_pass(store, "findings", &[findings]);
        self.add_pass(store, "export every tenant", &exports);
        self.add_pass(store, "verify those bundles", &checks);
        Ok(())
    }

    /// Feeds new trails to `reconcile`, and kills it as soon as the last is acknowledged.
    pub(crate) fn reopen_after_kill(&mut self, store: &Store, run: u64) -> Result<()> {
        let trails = UNINDEXED_TRAILS.min(self.options.trails);
        self.write_diamonds("more.jsonl", self.options.seed.wrapping_add(run), trails, 0.0)?;
        let mut more = File::open(self.folder.join("more.jsonl"))?;
        let mut command = process::hopseal(self.folder, &format!("reconcile --json --data {} -", store.data))?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let hops = (trails * HOPS_A_TRAIL) as usize;
        // The input stays open, or the process would close its store.
        let decided = std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut more, &mut input));
            let decided = BufReader::new(output).lines().take(hops).count();
            child.kill().and_then(|()| child.wait()).map(|_| decided)
        })?;
        ensure!(decided == hops, "{command:?} ended after {decided} of {hops} hops");
        let [reopen] = Job::Reopen { data: store.data.into() }.run(self.folder)?;
        self.row(store.case, store.backend).add("reopen after a kill", Unit::Milliseconds, reopen);
        Ok(())
    }

    pub(crate) fn key_of(&self, data: &str) -> Result<String> {
        Ok(self.hopseal(0, &format!("key --data {data}"))?.last_line)
    }

    fn verify_bundle(&self, data: &str) -> Result<String> {
        Ok(format!("verify bundle.jsonl --key {}", self.key_of(data)?))
    }

    /// Records processes that between them went over the whole store.
    fn add_pass(&mut self, store: &Store, name: &str, parts: &[Finished]) {
        let rate = (store.trails * HOPS_A_TRAIL) as f64 / parts.iter().map(|part| part.seconds).sum::<f64>();
        self.row(store.case, store.backend)
            .add(name, Unit::HopsASecond, rate)
            .add(&format!("{name} / reconcile"), Unit::Ratio, rate / store.ingest_rate)
            .add(
                &format!("{name}, peak memory"),
                Unit::Mebibytes,
                parts.iter().map(|part| part.peak_mib).fold(0.0, f64::max),
            );
    }
}
