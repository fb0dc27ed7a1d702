use anyhow::Result;
use hopseal::Tenant;
use hopseal_api::tasks::{Forget, Forgotten};

use crate::Exit;
use crate::context::{Context, IfMissing};
use crate::out::Out;

/// Erase the key that ties records to a person, or to their bodies
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true).args(["principal", "digests"]),
    after_help = "\
This can't be undone. The records stay, the log still verifies, and it gets a note of the erasure that names nobody.
Older backups keep the key. Exits 1 if there was no such key.

Examples:
  hopseal forget --tenant acme --principal ada@example.com
  hopseal forget --tenant acme --digests"
)]
pub(crate) struct Arguments {
    /// In which tenant
    #[arg(long)]
    tenant: Tenant,
    /// Nobody can tie this principal to their pseudonym any more. Give the name in clear
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Nobody can match a body or a credential with the tenant's records so far
    #[arg(long)]
    digests: bool,
    /// Erase even if the tenant has a legal hold
    #[arg(long)]
    despite_holds: bool,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { tenant, principal, digests, despite_holds } = arguments;
    let key = if digests { "digest key" } else { "pseudonym key for that principal" };
    let api = context.writer(IfMissing::Fail).await?;
    let forgotten = api.call_and_close(Forget { tenant, principal, digests, despite_holds }).await?;
    let Forgotten { tenant, erased } = &forgotten;
    let line =
        if *erased { format!("erased tenant {tenant}'s {key}") } else { format!("tenant {tenant} has no {key}") };
    out.result(&forgotten, line)?;
    Ok(Exit::finding_if(!erased))
}
