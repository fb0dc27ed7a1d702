use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use hopseal::{Instance, Line, Lines, Pending, Submitter};
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use self::tally::{Place, Tally};
use crate::context::Context;
use crate::out::{self, Out};
use crate::{Exit, files};

pub(super) mod tally;

const CHUNK_LINES: usize = 2048;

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
    /// Explain every decision, and not only what is rejected or stays held
    #[arg(short, long)]
    verbose: bool,
    /// How many unverifiable deliveries of this submitter are stored each day [default: 100000]
    #[arg(long, value_name = "COUNT")]
    quota: Option<u64>,
}

/// Consecutive lines of one file.
struct Chunk<T> {
    file: usize,
    numbers: Vec<u64>,
    lines: T,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let sizes = arguments.files.iter().map(|path| files::size(path)).collect::<Result<Vec<_>>>()?;
    let total: Option<u64> = sizes.into_iter().sum();
    let trust = context.trust_file()?;
    if trust.is_none() && !context.data().exists() {
        bail!("a new data folder needs --trust FILE, which lists the agents' keys; `hopseal trust add` makes one");
    }
    let mut config = context.config();
    config.quota = arguments.quota.unwrap_or(config.quota);
    let instance = context.open_or_create(config).await?;

    let progress = out::progress("reconciling", total);
    let mut tally = Tally::new(out, arguments.files.iter().map(|path| files::name(path)).collect(), arguments.verbose);
    if let Some(trust) = trust {
        instance.set_trust(&context.submitter, trust).await?.iter().try_for_each(|outcome| tally.redecided(outcome))?;
    }

    let (read, chunks) = mpsc::channel(2);
    let reading = progress.clone();
    crate::caller::spawn(move || {
        read_files(&arguments.files, &reading, &read).map_err(|error| read.blocking_send(Err(error)).is_ok())
    });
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

fn read_files(
    paths: &[PathBuf],
    progress: &ProgressBar,
    chunks: &mpsc::Sender<Result<Chunk<Vec<Line>>>>,
) -> Result<()> {
    for (file, path) in paths.iter().enumerate() {
        let mut reader = Lines::new(files::open(path, progress)?);
        let (mut numbers, mut lines) = (Vec::new(), Vec::new());
        while let Some((number, line)) = reader.next().transpose().with_context(|| files::cannot_read(path))? {
            numbers.push(number);
            lines.push(line);
            // What has come is decided before waiting for more, which also sends a file's last lines.
            if lines.len() == CHUNK_LINES || !reader.has_line_ready() {
                let chunk = Chunk { file, numbers: std::mem::take(&mut numbers), lines: std::mem::take(&mut lines) };
                if chunks.blocking_send(Ok(chunk)).is_err() {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}
