use std::path::PathBuf;

use anyhow::{Context as _, Result};
use futures_util::TryStreamExt;
use hopseal::evidence::BundleHeader;
use hopseal_api::evidence::ListChanges;
use indicatif::ProgressBar;

use crate::context::Context;
use crate::out::{self, Out, count};
use crate::{Exit, files};

/// Say what has happened to a bundle's trails since it was made
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if a trail's status has changed.\n\nExample:\n  hopseal since trail.jsonl")]
pub(crate) struct Arguments {
    /// A bundle that this instance exported
    bundle: PathBuf,
}

pub(crate) async fn run(Arguments { bundle }: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let header = BundleHeader::claimed_by(files::open(&bundle, &ProgressBar::hidden())?)
        .with_context(|| files::cannot_read(&bundle))?;
    let header = header.with_context(|| format!("{} doesn't start with a bundle's header", files::name(&bundle)))?;
    let as_of = header.as_of;
    let changes: Vec<_> = context.reader().await?.call(ListChanges { bundle: header }).await?.try_collect().await?;
    for change in &changes {
        let records = count(change.new_records, "new record", "new records");
        let news = match change.then.zip(change.now) {
            Some((then, now)) if then == now => format!("still {now}, with {records}"),
            Some((then, now)) => format!("was {then}, and is now {now}, with {records}"),
            None => "retention has removed it".to_owned(),
        };
        out.result(change, format_args!("trail {}: {news}", change.trail))?;
    }
    if changes.is_empty() {
        out::notice(format_args!("Nothing has changed since {as_of}."));
    }
    Ok(Exit::finding_if(changes.iter().any(|change| change.status_differs())))
}
