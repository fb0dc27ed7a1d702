use std::path::PathBuf;

use anyhow::{Result, bail};
use hopseal::{Config, Instance, Line, Pending, Submitter, Trust};
use tokio::sync::mpsc;

use self::read::Chunk;
use self::tally::{Place, Tally};
use crate::context::Context;
use crate::out::{self, Out};
use crate::{Exit, files};

pub(super) mod read;
pub(super) mod tally;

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
        if trust.is_none() && !context.data().exists() {
            bail!("a new data folder needs --trust FILE, which lists the agents' keys; `hopseal trust add` makes one");
        }
        let mut config = context.config();
        config.quota = self.quota.unwrap_or(config.quota);
        Ok((config, trust))
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { files: paths, deciding } = arguments;
    let total = read::total_size(&paths)?;
    let (config, trust) = deciding.prepare(context)?;
    let instance = context.open_or_create(config).await?;

    let progress = out::progress("reconciling", total);
    let mut tally = Tally::new(out, paths.iter().map(|path| files::name(path)).collect(), deciding.verbose);
    tally.set_trust(&instance, &context.submitter, trust).await?;

    let chunks = read::chunks(paths, &progress);
    let (queued, mut pending) = mpsc::unbounded_channel::<Result<Chunk<Pending>>>();
    let report = async {
        while let Some(chunk) = pending.recv().await {
            let Chunk { file, numbers, lines } = chunk?;
            let receipts = lines.receipts().await?;
            progress.suspend(|| {
                numbers
                    .into_iter()
                    .zip(&receipts)
                    .try_for_each(|(line, receipt)| tally.receipt(Place { file, line }, receipt))?;
                tally.flush()
            })?;
            // Files are decided to their end even if nobody reads on. A stream may have none.
            if tally.is_unread() && total.is_none() {
                return Ok(false);
            }
        }
        anyhow::Ok(true)
    };
    let is_whole = tokio::select! {
        is_whole = report => is_whole?,
        never = enqueue(&instance, &context.submitter, chunks, queued) => match never {},
    };
    progress.finish_and_clear();
    let exit = if is_whole { tally.finish()? } else { Exit::Interrupted };
    instance.close().await?;
    Ok(exit)
}

/// Passes chunks and errors on in order, and then leaves it to the report to end the command.
async fn enqueue(
    instance: &Instance,
    submitter: &Submitter,
    mut chunks: mpsc::Receiver<Result<Chunk<Vec<Line>>>>,
    queued: mpsc::UnboundedSender<Result<Chunk<Pending>>>,
) -> std::convert::Infallible {
    while let Some(chunk) = chunks.recv().await {
        let enqueue = async {
            let Chunk { file, numbers, lines } = chunk?;
            Ok(Chunk { file, numbers, lines: instance.enqueue(submitter, lines).await? })
        };
        let _ = queued.send(enqueue.await);
    }
    drop(queued);
    std::future::pending().await
}
