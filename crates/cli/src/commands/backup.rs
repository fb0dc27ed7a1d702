use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hopseal::store::LogId;
use hopseal::{Backend, BackendChoice, DataFolder, FolderError};
use serde_json::json;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out, count};

/// Make a consistent copy of the data folder
#[derive(clap::Args)]
#[command(after_help = "\
The copy is a data folder, with the same checkpoints and the instance's secret keys. To restore it, name it with --data.
It works while a server holds the folder: submissions wait until the copy is made, unless the folder is on
PostgreSQL. The copy of such a folder is a local one, on redb, unless --backend says otherwise.

Example:
  hopseal backup --data /var/lib/hopseal /mnt/backups/hopseal-2027-01-31")]
pub(crate) struct Arguments {
    /// Where the copy goes: a new or empty directory
    #[arg(value_name = "DIR")]
    destination: PathBuf,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    copy(context, &arguments.destination, context.backend.clone(), out).await?;
    Ok(Exit::Done)
}

/// Copies to `choice`, or to a local folder like the source. No instance is opened, since that could add records.
pub(super) async fn copy(
    context: &Context,
    destination: &Path,
    choice: Option<BackendChoice>,
    out: &mut Out,
) -> Result<()> {
    let source = context.folder()?;
    let due = heads(&source).await?;
    let is_shared = source.storage().store.is_shared();
    let choice = choice.unwrap_or_else(|| if is_shared { Backend::default() } else { source.backend() }.into());
    // The caller's URL would have come with the arguments, and the server's own isn't meant.
    ensure!(context.served.is_none() || choice != Backend::Postgres.into(), FolderError::NoDatabaseUrl);
    let (backend, bar) = (choice.backend(), out::progress("copying", Some(0)));
    source
        .copy_to(destination, choice, |done| bar.update(|bar| (bar.set_len(done.total), bar.set_pos(done.records)).1))
        .await?;
    bar.finish_and_clear();

    let copy = DataFolder::open(destination)?;
    let found = heads(&copy).await?;
    // A server may have gone on between our look and the copy.
    let has_grown = || due.iter().all(|(log, (len, _))| found.get(log).is_some_and(|(copied, _)| copied >= len));
    ensure!(
        found == due || ((is_shared || context.served.is_some()) && has_grown()),
        "the copy in {} doesn't have the source's checkpoints; delete it and copy again",
        destination.display()
    );

    let (from, to) = (source.path().display().to_string(), copy.path().display().to_string());
    let records: u64 = found.values().map(|(len, _)| len).sum();
    out.result(
        &json!({"from": from, "to": to, "backend": backend.name(), "logs": found.len(), "records": records}),
        format_args!(
            "Copied {} in {} to {to}, on {backend}.",
            count(records, "record", "records"),
            count(found.len(), "log", "logs")
        ),
    )
}

async fn heads(folder: &DataFolder) -> Result<BTreeMap<LogId, (u64, Vec<u8>)>> {
    let heads = folder.storage().store.logs().await?;
    Ok(heads.into_iter().map(|head| (head.log, (head.len, head.checkpoint))).collect())
}
