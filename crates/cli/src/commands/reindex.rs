use anyhow::Result;
use hopseal::Instance;
use hopseal_api::instance::Reindex;

use crate::Exit;
use crate::api::Api;
use crate::context::Context;
use crate::out::{self, Out};

/// Rebuild the indexes from the logs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hopseal reindex --data /var/lib/hopseal")]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, context: &Context, _: &mut Out) -> Result<Exit> {
    let spinner = out::spinner("reindexing");
    if let Some(client) = context.other_process()? {
        Api::Remote(client).call(Reindex {}).await?;
    } else {
        // An instance whose index is damaged can't be opened in the usual way.
        Instance::open_reindexed(context.folder()?, context.config()).await?.close().await?;
    }
    spinner.finish_and_clear();
    out::notice("The indexes are rebuilt.");
    Ok(Exit::Done)
}
