//! What is made or measured through the library. Each job runs in a child process, in the benchmark's folder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use ed25519_dalek::{Signature, SigningKey, Verifier};
use hopseal::{Config, DataFolder, Delivery, Instance, Submitter};
use hopseal_benches::{Load, forge, secret, signed_bytes};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::http::{Target, Traffic};
use crate::sidecar::Calls;
use crate::{pages, process};

/// How many submitters stream in [`Job::Streams`].
const STREAMS: u64 = 8;
/// How many lines a stream submits at a time.
const STREAM_LINES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Writes diamonds.
    Diamonds { file: String, seed: u64, trails: u64, forged: f64 },
    /// Writes one trail to `forwards.jsonl` and `backwards.jsonl`.
    Chain { seed: u64, hops: u64 },
    /// Writes the lines of `hops.jsonl` to `shuffled.jsonl` and `reversed.jsonl`.
    Disorder { seed: u64 },
    /// Gives the signatures of `hops.jsonl` checked a second.
    Yardstick,
    /// Submitters each wait for one hop before sending the next. Gives hops a second, and the median and 99th
    /// percentile of the wait in microseconds.
    Appends { data: String, backend: String, seed: u64, trails: u64, submitters: u64 },
    /// Submitters stream their own trails, and the first may add 1% of the whole load in forged copies. Gives the
    /// hops a second of the others.
    Streams { data: String, backend: String, seed: u64, trails: u64, has_forger: bool },
    /// Sends traffic to a server.
    Http(Target, Traffic),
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
        Job::Chain { seed, hops } => write_chain(seed, hops).map(|()| vec![])?,
        Job::Disorder { seed } => write_disordered(seed).map(|()| vec![])?,
        Job::Yardstick => vec![yardstick()?],
        Job::Appends { data, backend, seed, trails, submitters } => {
            appends(create(&data, &backend).await?, shares(seed, trails, submitters, 0)?).await?
        }
        Job::Streams { data, backend, seed, trails, has_forger } => {
            let forged_every = if has_forger { 100 / STREAMS as usize } else { 0 };
            vec![streams(create(&data, &backend).await?, shares(seed, trails, STREAMS, forged_every)?).await?]
        }
        Job::Http(target, traffic) => traffic.send(target).await?,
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

fn write_chain(seed: u64, hops: u64) -> Result<()> {
    let mut lines = Vec::from_iter(Load::new(seed)?.chain(hops)?.iter().map(|hop| format!("{hop}\n")));
    write_synced("forwards.jsonl", &lines)?;
    lines.reverse();
    write_synced("backwards.jsonl", &lines)
}

fn write_disordered(seed: u64) -> Result<()> {
    let mut lines = Vec::from_iter(fs::read_to_string("hops.jsonl")?.split_inclusive('\n').rev().map(String::from));
    write_synced("reversed.jsonl", &lines)?;
    lines.shuffle(&mut StdRng::seed_from_u64(seed));
    write_synced("shuffled.jsonl", &lines)
}

/// Or the writing back of the input would be measured with the store's own.
fn write_synced(name: &str, lines: &[String]) -> Result<()> {
    let mut file = File::create(name)?;
    file.write_all(lines.concat().as_bytes())?;
    Ok(file.sync_all()?)
}

/// Only the checks are timed: one signature at a time with ed25519-dalek, on all cores, with the keys decompressed.
fn yardstick() -> Result<f64> {
    let (mut keys, mut signed) = (HashMap::new(), Vec::new());
    for line in BufReader::new(File::open("hops.jsonl")?).lines() {
        let delivery: Delivery = line?.parse()?;
        let (hop, kid) = (delivery.hop(), delivery.hop().kid());
        let key =
            keys.entry(kid.clone()).or_insert_with(|| SigningKey::from_bytes(&secret(kid.as_str())).verifying_key());
        signed.push((*key, signed_bytes(hop), Signature::from_slice(hop.parts()[2])?));
    }
    let started = Instant::now();
    signed.par_iter().try_for_each(|(key, message, signature)| key.verify(message, signature))?;
    Ok(signed.len() as f64 / started.elapsed().as_secs_f64())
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
