use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hopseal::{Backend, DataFolder};
use serde_json::json;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out, count};

/// Make a consistent copy of the data folder
#[derive(clap::Args)]
#[command(after_help = "\
The copy is a data folder, with the same checkpoints and the instance's secret keys. To restore it, name it with --data.
No other process may have the data folder open.

Example:
  hopseal backup --data /var/lib/hopseal /mnt/backups/hopseal-2027-01-31")]
pub(crate) struct Arguments {
    /// Where the copy goes: a new or empty directory
    #[arg(value_name = "DIR")]
    destination: PathBuf,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    copy(context.data(), &arguments.destination, context.backend, out).await?;
    Ok(Exit::Done)
}

/// Copies to `backend`, or to the source's own. No instance is opened, since that could add records to the source.
pub(super) async fn copy(source: &Path, destination: &Path, backend: Option<Backend>, out: &mut Out) -> Result<()> {
    let source = DataFolder::open(source)?;
    let (backend, bar) = (backend.unwrap_or(source.backend()), out::progress("copying", Some(0)));
    source
        .copy_to(destination, backend, |done| bar.update(|bar| (bar.set_len(done.total), bar.set_pos(done.records)).1))
        .await?;
    bar.finish_and_clear();

    let copy = DataFolder::open(destination)?;
    let (due, found) = (source.storage().store.logs().await?, copy.storage().store.logs().await?);
    let [due, found] =
        [due, found].map(|heads| Vec::from_iter(heads.into_iter().map(|head| (head.log, head.len, head.checkpoint))));
    ensure!(
        found == due,
        "the copy in {} doesn't have the source's checkpoints; delete it and copy again",
        destination.display()
    );

    let (from, to) = (source.path().display().to_string(), copy.path().display().to_string());
    let records: u64 = found.iter().map(|(_, len, _)| len).sum();
    out.result(
        &json!({"from": from, "to": to, "backend": backend.name(), "logs": found.len(), "records": records}),
        format_args!(
            "Copied {} in {} to {to}, on {backend}.",
            count(records, "record", "records"),
            count(found.len(), "log", "logs")
        ),
    )
}
