use anyhow::Result;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

/// Rebuild the indexes from the logs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hopseal reindex --data /var/lib/hopseal")]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, context: &Context, _: &mut Out) -> Result<Exit> {
    let storage = context.folder()?.storage();
    let spinner = out::spinner("reindexing");
    match &context.served {
        Some(served) => served.instance.reindex().await?,
        None => hopseal::Instance::open_reindexed(storage, context.config()).await?.close().await?,
    }
    spinner.finish_and_clear();
    out::notice("The indexes are rebuilt.");
    Ok(Exit::Done)
}
