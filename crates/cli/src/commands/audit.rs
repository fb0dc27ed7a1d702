use anyhow::Result;
use hopseal::AuditEntry;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

const PAGE: usize = 1000;

/// List who changed a token, a key or a peer, signed in, or exported through the service
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  hopseal audit --json")]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = context.read().await?;
    let mut from = 0;
    loop {
        let entries = instance.audit_entries(from, PAGE).await?;
        let Some(last) = entries.last() else { break };
        from = last.index + 1;
        for entry in &entries {
            out.result(entry, describe(entry))?;
        }
    }
    if from == 0 {
        out::notice("The instance's log has no such record.");
    }
    Ok(Exit::Done)
}

fn describe(AuditEntry { observed, submitter, event, .. }: &AuditEntry) -> String {
    let mut line = format!("{observed}  {submitter}  {}", event.kind());
    for (key, value) in event.members().filter(|(key, _)| *key != "type") {
        line += &format!("  {key}={:?}", value.to_string());
    }
    line
}
