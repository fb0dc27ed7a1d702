use anyhow::Result;
use hopseal::Tenant;
use hopseal::evidence::Checkpoint;
use hopseal_api::Text;
use hopseal_api::evidence::GetCheckpoint;

use crate::Exit;
use crate::context::Context;
use crate::out::Out;

/// Print a log's signed checkpoint
#[derive(clap::Args)]
#[command(after_help = "\
Keep it somewhere else: only a saved checkpoint exposes a log that was cut back or rewritten.

Example:
  hopseal checkpoint --tenant acme > acme.checkpoint")]
pub(crate) struct Arguments {
    /// Whose log. Without it, the instance's own, which holds the trust file and refusals
    #[arg(long)]
    tenant: Option<Tenant>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Text(note) = context.reader().await?.call(GetCheckpoint { tenant: arguments.tenant }).await?;
    if out.json {
        let Checkpoint { origin, size, root } = Checkpoint::claimed_by(&note)?;
        out.object(&serde_json::json!({"origin": origin, "size": size, "root": root, "note": note}))?;
    } else {
        out.verbatim(note)?;
    }
    Ok(Exit::Done)
}
