use std::path::PathBuf;

use anyhow::{Result, ensure};
use hopseal::{Instance, Member};
use serde_json::json;

use crate::Exit;
use crate::context::Context;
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
    // Enrolling may be the first thing done, and the instance's key has to exist.
    let instance = match (&arguments.action, &context.backend) {
        (Action::Enrol { .. }, Some(_)) => context.open_or_create(context.config()).await?,
        _ => context.read().await?,
    };
    let (is_shared, mut members) = (instance.is_shared(), instance.members().await?);
    instance.close().await?;
    ensure!(is_shared, "only servers on PostgreSQL form a cluster; `hopseal migrate --backend postgres` moves there");

    if let Action::Enrol { destination } = arguments.action {
        context.folder()?.share_with(&destination, Instance::SECRET_PREFIX)?;
        let to = destination.display().to_string();
        let told =
            format_args!("Made {to}. It holds the instance's key and the database's password: move it privately.");
        return out.result(&json!({"to": to}), told).map(|()| Exit::Done);
    }
    members.retain(|member| !member.is_here || member.offer.is_some());
    members.sort_by_key(|member| member.offer.as_ref().map(|offer| offer.address.clone()));
    members.iter().try_for_each(|member| out.result(member, format_args!("{}", describe(member))))?;
    out.flush()?;
    if members.is_empty() {
        out::notice("No server runs on this database.");
    }
    Ok(Exit::Done)
}

fn describe(member: &Member) -> String {
    let (name, role) = match &member.offer {
        Some(offer) => (offer.address.as_str(), if offer.standby { "standby" } else { "server" }),
        None => (member.id.as_str(), "command"),
    };
    let own = if member.leads { " and the instance's own" } else { "" };
    format!("{name}  {role}, writes {}{own}", count(member.tenants.len(), "tenant's log", "tenants' logs"))
}
