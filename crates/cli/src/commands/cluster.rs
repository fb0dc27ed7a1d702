use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hopseal_api::instance::{EnrolFolder, GetInstance, ListMembers, Member};
use serde_json::json;

use crate::Exit;
use crate::api::Api;
use crate::context::{Context, IfMissing};
use crate::out::{self, Out, count};

/// Run several servers on one PostgreSQL database
#[derive(clap::Args)]
#[command(after_help = "\
Each server has a data folder of its own, with the database's address and the instance's key.

Examples:
  hopseal cluster enrol --data server-1 server-2
  hopseal cluster status --data server-1")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a data folder for another server, or for an operator's commands. It holds secrets
    Enrol {
        /// The new folder: a new or empty directory
        #[arg(value_name = "DIR")]
        destination: PathBuf,
    },
    /// List the processes on the database, and the logs that each writes
    Status,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    match arguments.action {
        Action::Enrol { destination } => enrol(&destination, context, out).await?,
        Action::Status => status(context, out).await?,
    }
    Ok(Exit::Done)
}

async fn enrol(path: &Path, context: &Context, out: &mut Out) -> Result<()> {
    context.require_folder()?;
    // Enrolling may be the first thing done, and the instance's key has to exist.
    let api = match context.backend {
        Some(_) => context.writer_with(IfMissing::Create, context.config(), None).await?,
        None => context.reader().await?,
    };
    require_cluster(&api).await?;
    api.call_and_close(EnrolFolder { destination: hopseal_service::destination(path)? }).await?;
    let to = path.display().to_string();
    let told = format!("Made {to}. It holds the instance's key and the database's password: move it privately.");
    out.result(&json!({"to": to}), told)
}

async fn status(context: &Context, out: &mut Out) -> Result<()> {
    let api = context.reader().await?;
    require_cluster(&api).await?;
    let mut members = api.call_and_close(ListMembers {}).await?.items;
    // This command itself is a member while it runs.
    members.retain(|member| !member.is_here || member.offer.is_some());
    members.sort_by_key(|member| member.offer.as_ref().map(|offer| offer.address.clone()));
    members.iter().try_for_each(|member| out.result(member, describe(member)))?;
    out.flush()?;
    if members.is_empty() {
        out::notice("No server runs on this database.");
    }
    Ok(())
}

async fn require_cluster(api: &Api) -> Result<()> {
    let is_shared = api.call(GetInstance {}).await?.is_shared;
    ensure!(is_shared, "only servers on PostgreSQL form a cluster; `hopseal migrate --backend postgres` moves there");
    Ok(())
}

fn describe(member: &Member) -> String {
    let (name, role) = match &member.offer {
        Some(offer) => (offer.address.as_str(), if offer.standby { "standby" } else { "server" }),
        None => (member.id.as_str(), "command"),
    };
    let own = if member.leads { " and the instance's own" } else { "" };
    format!("{name}  {role}, writes {}{own}", count(member.tenants.len(), "tenant's log", "tenants' logs"))
}
