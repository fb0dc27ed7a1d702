use anyhow::Result;
use hopseal_api::instance::{GetKey, ListKeys, RotateKey};

use crate::Exit;
use crate::context::{Context, IfMissing};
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
    let current = match arguments.action {
        None => context.reader().await?.call_and_close(GetKey {}).await?,
        Some(Action::Rotate { revoke }) => {
            context.require_folder()?;
            context.writer(IfMissing::Fail).await?.call_and_close(RotateKey { revoke }).await?
        }
        Some(Action::List) => {
            for key in context.reader().await?.call_and_close(ListKeys {}).await?.items {
                let revoked = key.revoked.map(|revoked| format!("  revoked {revoked}")).unwrap_or_default();
                out.result(&key, format_args!("{}  since {}{revoked}", key.key, key.since))?;
            }
            return Ok(Exit::Done);
        }
    };
    out.result(&current, &current.key)?;
    Ok(Exit::Done)
}
