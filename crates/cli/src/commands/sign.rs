use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result, bail};
use hopseal::{AgentId, Delivery, Event, Lines, Signer, SigningKey, Tenant};
use indicatif::ProgressBar;

use crate::context::Context;
use crate::out::Out;
use crate::{Exit, files};

/// Sign a hop, and print it as a delivery
#[derive(clap::Args)]
#[command(after_help = r#"Keep what it prints, and resend that on a retry: signing again is a fork.

Examples:
  hopseal sign --key a.key --agent https://a.example --tenant acme \
      --open b=https://b.example --event '{"type":"request"}' > a.jsonl
  hopseal sign --key b.key --agent https://b.example --after a.jsonl --enter b \
      --close --event '{"type":"result"}' > b.jsonl"#)]
pub(crate) struct Arguments {
    /// The private JWK
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The agent that signs
    #[arg(long, value_name = "ID")]
    agent: AgentId,
    /// What happened: a flat JSON object with a "type"
    #[arg(long, value_name = "JSON")]
    event: String,
    /// Start a trail in this tenant
    #[arg(long, required_unless_present = "after", conflicts_with = "after")]
    tenant: Option<Tenant>,
    /// Follow the last delivery in this file
    #[arg(long, value_name = "FILE")]
    after: Option<PathBuf>,
    /// Go on in the branch that it opens under this name, and not in its own
    #[arg(long, value_name = "NAME", requires = "after")]
    enter: Option<String>,
    /// Go on after another agent, in a branch that was opened for both
    #[arg(long, requires = "after", conflicts_with = "enter")]
    take_over: bool,
    /// Open a branch for an agent; repeat it for more branches or agents
    #[arg(long, value_name = "NAME=ID", value_parser = opening)]
    open: Vec<(String, AgentId)>,
    /// Build on the last delivery in this file too
    #[arg(long, value_name = "FILE")]
    join: Vec<PathBuf>,
    /// End the branch
    #[arg(long)]
    close: bool,
}

pub(crate) async fn run(arguments: Arguments, _: &Context, out: &mut Out) -> Result<Exit> {
    let signer = Signer::new(arguments.agent, read_private_key(&arguments.key)?);
    let event: Event = serde_json::from_str(&arguments.event).context("--event must be a flat JSON object")?;
    let previous = arguments.after.as_deref().map(last_delivery).transpose()?;
    let mut draft = match (&previous, &arguments.enter, &arguments.tenant) {
        (Some(opener), Some(name), _) => signer.enter(opener, name, event),
        (Some(previous), None, _) if arguments.take_over => signer.take_over(previous, event),
        (Some(previous), None, _) => signer.follow(previous, event),
        (None, _, Some(tenant)) => signer.start(tenant, event),
        (None, _, None) => bail!("give --tenant to start a trail, or --after to extend one"),
    };
    for (name, agent) in &arguments.open {
        draft = draft.open(name, [agent]);
    }
    for path in &arguments.join {
        draft = draft.join(&last_delivery(path)?);
    }
    if arguments.close {
        draft = draft.close();
    }
    out.line(draft.sign(SystemTime::now()).context("nothing was signed")?)?;
    Ok(Exit::Done)
}

fn read_private_key(path: &Path) -> Result<SigningKey> {
    SigningKey::from_jwk(&files::read_text(path)?).with_context(|| format!("{} isn't a private key", files::name(path)))
}

fn last_delivery(path: &Path) -> Result<Delivery> {
    let last = Lines::new(files::open(path, &ProgressBar::hidden())?).try_fold(None, |_, line| line.map(Some));
    let (number, line) =
        last.with_context(|| files::cannot_read(path))?.with_context(|| format!("{} is empty", files::name(path)))?;
    line.parse().with_context(|| format!("{}:{number}", files::name(path)))
}

fn opening(text: &str) -> Result<(String, AgentId)> {
    let (name, agent) = text.split_once('=').context("expected NAME=ID, such as b=https://b.example")?;
    Ok((name.to_owned(), agent.parse()?))
}
