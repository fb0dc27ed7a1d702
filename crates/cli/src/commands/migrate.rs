use std::path::PathBuf;

use anyhow::{Context as _, Result};

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

/// Copy the data folder to another backend
#[derive(clap::Args)]
#[command(after_help = "\
--backend names the new folder's database. The copy has the same keys and checkpoints, and the source is only read.
For postgres, HOPSEAL_DATABASE_URL names the database, which must be empty.

Example:
  hopseal migrate --data /var/lib/hopseal --backend rocksdb /var/lib/hopseal-rocksdb")]
pub(crate) struct Arguments {
    /// The new data folder: a new or empty directory
    #[arg(value_name = "DIR")]
    destination: PathBuf,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let backend = context
        .backend
        .clone()
        .context("name the new folder's database with --backend: redb, rocksdb, sled or postgres")?;
    super::backup::copy(context, &arguments.destination, Some(backend), out).await?;
    out.flush()?;
    out::notice(
        "From now on write to only one of the two folders: they share a key, so their checkpoints would contradict.",
    );
    Ok(Exit::Done)
}
