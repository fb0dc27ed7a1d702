//! What is made or measured through the library. Each job runs in a child process, in the benchmark's folder.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use hopseal::{Config, DataFolder, Instance, Submitter};
use hopseal_benches::{Load, forge};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::http::{Target, Traffic};
use crate::shapes::Shape;
use crate::sidecar::Calls;
use crate::{floors, pages, process};

/// How many submitters stream in [`Job::Streams`].
const STREAMS: u64 = 8;
/// How many lines a stream submits at a time.
const STREAM_LINES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Writes diamonds.
    Diamonds { file: String, seed: u64, trails: u64, forged: f64 },
    /// Writes about so many lines of a shape, and their trust file. Gives how many, and how many are to be accepted.
    Shape { shape: Shape, seed: u64, lines: u64 },
    /// Gives the signatures of `hops.jsonl` checked a second, and the microseconds of CPU for each.
    Yardstick,
    /// Gives the microseconds of CPU that a line of a shape takes in batch signature checks alone.
    Batches(Shape),
    /// Submitters each wait for one hop before sending the next. Gives hops a second, and the median and 99th
    /// percentile of the wait in microseconds.
    Appends { data: String, backend: String, seed: u64, trails: u64, submitters: u64 },
    /// Submitters stream their own trails, and the first may add 1% of the whole load in forged copies. Gives the
    /// hops a second of the others.
    Streams { data: String, backend: String, seed: u64, trails: u64, has_forger: bool },
    /// Sends traffic to servers.
    Http(Vec<Target>, Traffic),
    /// Calls an agent through a sidecar, on the folder that these options name.
    Sidecar(String, Calls),
    /// Writes replays, incomplete trails and a long one to `trouble.jsonl`.
    Trouble { seed: u64, trails: u64 },
    /// Visits a server's pages.
    Pages { target: Target, seed: u64, trails: u64 },
    /// Gives the milliseconds until the instance is ready for deliveries.
    Reopen { data: String },
}

impl Job {
    pub(crate) fn run<const N: usize>(&self, folder: &Path) -> Result<[f64; N]> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--job").arg(serde_json::to_string(self)?).current_dir(folder);
        let figures: Vec<f64> = serde_json::from_str(&process::measure(command, 0)?.last_line)?;
        figures.try_into().map_err(|figures| anyhow!("a job gave {figures:?}, and not {N} figures"))
    }
}

/// The child's side of [`Job::run`].
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(job: &str) -> Result<()> {
    let figures = match serde_json::from_str(job)? {
        Job::Diamonds { file, seed, trails, forged } => {
            Load::new(seed)?.write(file.as_ref(), trails, forged).map(|()| vec![])?
        }
        Job::Shape { shape, seed, lines } => shape.write(seed, lines)?,
        Job::Yardstick => floors::yardstick()?,
        Job::Batches(shape) => vec![floors::batches(shape)?],
        Job::Appends { data, backend, seed, trails, submitters } => {
            appends(create(&data, &backend).await?, shares(seed, trails, submitters, 0)?).await?
        }
        Job::Streams { data, backend, seed, trails, has_forger } => {
            let forged_every = if has_forger { 100 / STREAMS as usize } else { 0 };
            vec![streams(create(&data, &backend).await?, shares(seed, trails, STREAMS, forged_every)?).await?]
        }
        Job::Http(targets, traffic) => traffic.send(targets).await?,
        Job::Trouble { seed, trails } => pages::write_trouble(&Load::new(seed)?, trails).map(|()| vec![])?,
        Job::Pages { target, seed, trails } => pages::visit(target, &Load::new(seed)?, trails).await?,
        Job::Sidecar(folder, calls) => calls.make(&folder).await?,
        Job::Reopen { data } => {
            let started = Instant::now();
            let _ready = Instance::open(DataFolder::open(data)?, Config::default()).await?;
            vec![started.elapsed().as_secs_f64() * 1e3]
        }
    };
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}

async fn create(data: &str, backend: &str) -> Result<Instance> {
    let config = Config::trusting(hopseal::Trust::from_json(&fs::read_to_string("trust.json")?)?);
    Ok(Instance::open(DataFolder::open_or_create(data, Some(backend.parse()?))?, config).await?)
}

/// A submitter's lines, and how many of them are genuine.
pub(crate) struct Share {
    submitter: Submitter,
    pub(crate) lines: Vec<Vec<u8>>,
    genuine: usize,
}

/// Deals the load's trails out. The first share gets a forged copy of every `forged_every`th hop, unless that is 0.
pub(crate) fn shares(seed: u64, trails: u64, submitters: u64, forged_every: usize) -> Result<Vec<Share>> {
    let share = |n| Ok(Share { submitter: format!("submitter-{n}").parse()?, lines: Vec::new(), genuine: 0 });
    let (mut shares, mut owners) = ((0..submitters).map(share).collect::<Result<Vec<_>>>()?, HashMap::new());
    Load::new(seed)?.interleaved(trails, |delivery| {
        let next = owners.len() % shares.len();
        let owner = *owners.entry(delivery.hop().trail()).or_insert(next);
        let share = &mut shares[owner];
        share.genuine += 1;
        if owner == 0 && share.genuine.is_multiple_of(forged_every) {
            share.lines.push(forge(&delivery)?.to_string().into_bytes());
        }
        share.lines.push(delivery.to_string().into_bytes());
        Ok(())
    })?;
    Ok(shares)
}

/// Submits a share `at_once` lines at a time, and gives each wait in seconds.
async fn submit(instance: Instance, share: Share, at_once: usize) -> Result<Vec<f64>> {
    let (mut lines, mut waits, mut accepted) = (share.lines.into_iter(), Vec::new(), 0);
    while !lines.as_slice().is_empty() {
        let started = Instant::now();
        let receipts = instance.submit_all(&share.submitter, lines.by_ref().take(at_once)).await?;
        waits.push(started.elapsed().as_secs_f64());
        accepted += receipts.iter().filter(|receipt| receipt.reason().is_none()).count();
    }
    ensure!(accepted == share.genuine, "{accepted} of {} genuine hops were accepted", share.genuine);
    Ok(waits)
}

async fn appends(instance: Instance, shares: Vec<Share>) -> Result<Vec<f64>> {
    let hops = shares.iter().map(|share| share.genuine as u64).sum();
    let figures = rate_and_waits(hops, shares.into_iter().map(|share| submit(instance.clone(), share, 1))).await?;
    instance.close().await?;
    Ok(figures)
}

/// Runs submitters that give their waits, and gives hops a second and the median and 99th percentile in microseconds.
pub(crate) async fn rate_and_waits(
    hops: u64,
    submitters: impl IntoIterator<Item = impl Future<Output = Result<Vec<f64>>> + Send + 'static>,
) -> Result<Vec<f64>> {
    let started = Instant::now();
    let mut waits = JoinSet::from_iter(submitters).join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let rate = hops as f64 / started.elapsed().as_secs_f64();
    waits.sort_by(f64::total_cmp);
    Ok(vec![rate, waits[waits.len() / 2] * 1e6, waits[waits.len() * 99 / 100] * 1e6])
}

async fn streams(instance: Instance, shares: Vec<Share>) -> Result<f64> {
    let hops: usize = shares[1..].iter().map(|share| share.genuine).sum();
    let (started, mut streams) =
        (Instant::now(), shares.into_iter().map(|share| submit(instance.clone(), share, STREAM_LINES)));
    let first = tokio::spawn(streams.next().context("no submitters")?);
    JoinSet::from_iter(streams).join_all().await.into_iter().try_for_each(|waits| waits.map(drop))?;
    let rate = hops as f64 / started.elapsed().as_secs_f64();
    first.await??;
    instance.close().await?;
    Ok(rate)
}
