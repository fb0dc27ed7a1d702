use anyhow::Result;
use hopseal::Rotation;
use serde_json::json;

use crate::Exit;
use crate::context::Context;
use crate::out::Out;

/// Print or rotate the key with which others check this instance's evidence
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopseal key > operator.vkey\n  hopseal key list\n  hopseal key rotate")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List every key that the instance has had
    List,
    /// Replace the key. The old one endorses the new, so auditors who hold it can check new evidence too
    Rotate {
        /// The old key may be in other hands: it endorses nothing, and auditors need the new one from you
        #[arg(long)]
        revoke: bool,
    },
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = match arguments.action {
        Some(Action::Rotate { .. }) => context.open().await?,
        _ => context.read().await?,
    };
    if let Some(Action::Rotate { revoke }) = arguments.action {
        instance.rotate_key(&context.submitter, if revoke { Rotation::Revoke } else { Rotation::Routine }).await?;
    }
    if let Some(Action::List) = arguments.action {
        for key in instance.keys() {
            let revoked = key.revoked.map(|revoked| format!("  revoked {revoked}")).unwrap_or_default();
            let json = json!({"key": key.key.to_string(), "since": key.since, "revoked": key.revoked});
            out.result(&json, format_args!("{}  since {}{revoked}", key.key, key.since))?;
        }
    } else {
        out.result(&json!({"key": instance.key().to_string()}), instance.key())?;
    }
    instance.close().await?;
    Ok(Exit::Done)
}
