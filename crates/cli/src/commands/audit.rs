use anyhow::Result;
use hopseal_api::Limit;
use hopseal_api::instance::{AuditEntry, ListAudit};

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

/// List who changed a token, a key or a peer, signed in, or exported through the service
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  hopseal audit --json")]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let api = context.reader().await?;
    let mut page = api.call(ListAudit { after: None, limit: Limit::MAX }).await?;
    if page.items.is_empty() {
        out::notice("The instance's log has no such record.");
    }
    loop {
        page.items.iter().try_for_each(|entry| out.result(entry, describe(entry)))?;
        if page.next.is_none() {
            return Ok(Exit::Done);
        }
        page = api.call(ListAudit { after: page.next, limit: Limit::MAX }).await?;
    }
}

fn describe(AuditEntry { observed, submitter, event, .. }: &AuditEntry) -> String {
    let mut line = format!("{observed}  {submitter}  {}", event.kind());
    for (key, value) in event.members().filter(|(key, _)| *key != "type") {
        line += &format!("  {key}={:?}", value.to_string());
    }
    line
}
