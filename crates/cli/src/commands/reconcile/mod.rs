use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use hopseal::{Config, Trust};
use hopseal_api::deliveries::SubmitOptions;
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use self::read::{CHUNKS_AHEAD, Chunks};
use self::tally::{Place, Tally};
use crate::api::{Api, Receipts};
use crate::context::{Context, IfMissing};
use crate::out::{self, Out};
use crate::{Exit, files};

pub(super) mod read;
pub(super) mod tally;

const CUT_SHORT: &str = "not all lines were decided, and it is safe to submit them all again";

/// Decide deliveries, and store each decision
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if a delivery was rejected or a branch forked, else 3 if one is still held.

Example:
  hopseal reconcile --trust trust.json deliveries.jsonl")]
pub(crate) struct Arguments {
    /// Files with one delivery a line; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    deciding: Deciding,
}

#[derive(clap::Args)]
pub(super) struct Deciding {
    /// Explain every decision, and not only what is rejected or stays held
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// How many unverifiable deliveries of this submitter are stored each day [default: 100000]
    #[arg(long, value_name = "COUNT")]
    quota: Option<u64>,
}

impl Deciding {
    /// The instance's settings, and the trust file for the caller to record.
    pub(super) fn prepare(&self, context: &Context) -> Result<(Config, Option<Trust>)> {
        let trust = context.trust_file()?;
        ensure!(
            trust.is_some() || context.has_instance(),
            "a new data folder needs --trust FILE, which lists the agents' keys; `hopseal trust add` makes one"
        );
        let mut config = context.config();
        config.quota = self.quota.unwrap_or(config.quota);
        Ok((config, trust))
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { files: paths, deciding } = arguments;
    let total = read::total_size(&paths)?;
    let (config, trust) = deciding.prepare(context)?;
    let api = context.writer_with(IfMissing::Create, config, None).await?;

    let progress = out::progress("reconciling", total);
    let mut tally = Tally::new(out, paths.iter().map(|path| files::name(path)).collect(), deciding.verbose);
    tally.set_trust(&api, trust).await?;
    let is_whole = decide(&api, read::chunks(paths, &progress), &mut tally, &progress).await?;
    progress.finish_and_clear();
    let exit = if is_whole { tally.finish()? } else { Exit::Interrupted };
    api.close().await?;
    Ok(exit)
}

/// Submits the chunks, and reports each decision. Says whether it came to their end.
///
/// Files are decided to their end even if nobody reads the report. A stream, whose bar has no length, may have no end.
pub(super) async fn decide(api: &Api, chunks: Chunks, tally: &mut Tally<'_>, progress: &ProgressBar) -> Result<bool> {
    let (sender, mut submitted) = mpsc::unbounded_channel();
    let options = tally.submit_options();
    let report = async {
        while let Some(batch) = submitted.recv().await {
            let (places, receipts): Batch = batch?;
            let receipts = receipts.await.context(CUT_SHORT)?;
            progress.suspend(|| {
                places.into_iter().zip(receipts).try_for_each(|(place, receipt)| tally.receipt(place, receipt))?;
                tally.flush()
            })?;
            if tally.is_unread() && progress.length().is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let submit = async {
        if let Err(error) = submit(api, chunks, &options, &sender).await {
            let _ = sender.send(Err(error));
        }
        // The report ends the command, once it has come to the end or to the error.
        drop(sender);
        std::future::pending().await
    };
    tokio::select! {
        is_whole = report => is_whole,
        never = submit => never,
    }
}

/// Lines that were submitted together.
type Batch = (Vec<Place>, Receipts);

async fn submit(
    api: &Api,
    mut chunks: Chunks,
    options: &SubmitOptions,
    batches: &mpsc::UnboundedSender<Result<Batch>>,
) -> Result<()> {
    // A server gets one request at a time, so each must be large enough to keep its cores busy.
    let most = if matches!(api, Api::Remote(_)) { CHUNKS_AHEAD } else { 1 };
    let mut ready = Vec::new();
    while chunks.recv_many(&mut ready, most).await > 0 {
        let mut places = Vec::new();
        let mut lines = Vec::new();
        let mut outcome = Ok(());
        for chunk in ready.drain(..) {
            match chunk {
                Ok(chunk) => {
                    places.extend(chunk.numbers.into_iter().map(|line| Place { file: chunk.file, line }));
                    lines.extend(chunk.lines);
                }
                Err(error) => outcome = Err(error),
            }
        }
        let _ = batches.send(Ok((places, api.submit(lines, options).await.context(CUT_SHORT)?)));
        outcome?;
    }
    Ok(())
}
