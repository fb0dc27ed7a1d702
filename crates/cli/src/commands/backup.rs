use std::path::{Path, PathBuf};

use anyhow::Result;
use hopseal::{Backend, BackendChoice};
use hopseal_api::instance::CopyFolder;
use hopseal_service::{copy_folder, destination};

use crate::Exit;
use crate::api::Api;
use crate::context::{Context, variable};
use crate::out::{self, Out, count};

/// Make a consistent copy of the data folder
#[derive(clap::Args)]
#[command(after_help = "\
The copy is a data folder, with the same checkpoints and the instance's secret keys. To restore it, name it with --data.
It works while a server holds the folder: submissions wait until the copy is made, unless the folder is on
PostgreSQL. The server writes the copy, and refuses a directory that it doesn't see as you do.
The copy of a folder on PostgreSQL is a local one, on redb, unless --backend says otherwise.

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

/// Copies to `choice`, or to a local folder like the source.
pub(super) async fn copy(context: &Context, path: &Path, choice: Option<BackendChoice>, out: &mut Out) -> Result<()> {
    context.require_folder()?;
    let copied = if let Some(client) = context.other_process()? {
        let _spinner = out::spinner("copying");
        let request = CopyFolder { destination: destination(path)?, backend: choice.map(|choice| spelt_out(&choice)) };
        Api::Remote(client).call(request).await?
    } else {
        let bar = out::progress("copying", Some(0));
        copy_folder(&context.folder()?, path, choice, |done, total| out::advance(&bar, done, total)).await?
    };
    let records = count(copied.records, "record", "records");
    let logs = count(copied.logs, "log", "logs");
    out.result(&copied, format_args!("Copied {records} in {logs} to {}, on {}.", copied.to, copied.backend))
}

/// `postgres` means the database in this process's environment, which another process can't see.
fn spelt_out(choice: &BackendChoice) -> String {
    let from_environment = || variable("HOPSEAL_DATABASE_URL").filter(|_| choice.backend() == Backend::Postgres);
    choice.url().map(str::to_owned).or_else(from_environment).unwrap_or_else(|| choice.backend().name().to_owned())
}
