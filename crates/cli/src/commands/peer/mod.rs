use std::path::PathBuf;

use anyhow::Result;
use hopseal::{AgentId, Tenant};
use hopseal_api::peers::{Exchange, ListPeers, MakePeerCard, PeerStatus, RemovePeer, ResetPeer, Sight, SyncPeers};

use crate::context::{Context, IfMissing};
use crate::out::{self, Out, count};
use crate::{Exit, files};

mod card;

/// Exchange evidence with other instances, and witness each other's logs
#[derive(clap::Args)]
#[command(after_help = "\
Each side exports its card, which holds no secret, and adds the other's. A running server then exchanges by itself.

Examples:
  hopseal peer card --url https://audit.a.example --agent https://a.example --out a.peer
  hopseal peer add b.peer --name b --tenant acme --trust trust.json
  hopseal peer list
  hopseal peer sync b
  hopseal peer reset b
  hopseal peer remove b")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the file with which another instance adds this one
    Card {
        /// Where the other side reaches this instance's server
        #[arg(long)]
        url: String,
        /// One of our agents, whose public keys the card then carries
        #[arg(long, value_name = "ID")]
        agent: Vec<AgentId>,
        /// Where to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Replace the file even if it is evidence or a key
        #[arg(long)]
        force: bool,
    },
    /// Add a peer from its card, or change the one of that name
    Add(Addition),
    /// Show how far behind we are with each peer. Exits 1 if one was caught rewriting its log
    List,
    /// Exchange once, now. Exits 1 if that fails with a peer
    Sync {
        /// Only with this peer
        name: Option<String>,
        /// Trust these certificate authorities, in PEM, in place of the system's
        #[arg(long, value_name = "FILE")]
        roots: Option<PathBuf>,
    },
    /// Read a peer's logs from the start again, even if it was caught rewriting them
    Reset {
        /// The peer's name
        name: String,
    },
    /// Stop exchanging with a peer. What was pulled stays, and its agents stay in the trust file
    Remove {
        /// The peer's name
        name: String,
    },
}

#[derive(clap::Args)]
struct Addition {
    /// The other side's card
    card: PathBuf,
    /// What to call it here
    #[arg(long)]
    name: String,
    /// A tenant to share with it, or * for all. Its agents may sign there
    #[arg(long, required = true)]
    tenant: Vec<Tenant>,
    /// An agent that is the peer's: it sees the trails that this one takes part in [default: those on its card]
    #[arg(long, value_name = "ID", conflicts_with = "replica")]
    agent: Vec<AgentId>,
    /// It is our own, and sees every trail of those tenants
    #[arg(long)]
    replica: bool,
    /// Reach it here, and not where its card says
    #[arg(long)]
    url: Option<String>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    match arguments.action {
        Action::Card { url, agent, out, force } => {
            card::write(context, MakePeerCard { url, agents: agent }, &out, force).await?
        }
        Action::Add(addition) => card::add(context, addition).await?,
        Action::List => return list(&context.reader().await?.call(ListPeers {}).await?.items, out),
        Action::Sync { name, roots } => {
            let roots = roots.as_deref().map(files::read_text).transpose()?;
            return sync(context, SyncPeers { name, roots }, out).await;
        }
        Action::Reset { name } => {
            context.writer(IfMissing::Fail).await?.call_and_close(ResetPeer { name }).await?;
        }
        Action::Remove { name } => {
            context.writer(IfMissing::Fail).await?.call_and_close(RemovePeer { name }).await?;
        }
    }
    Ok(Exit::Done)
}

fn list(peers: &[PeerStatus], out: &mut Out) -> Result<Exit> {
    if out.json {
        peers.iter().try_for_each(|status| out.object(status))?;
    } else if peers.is_empty() {
        out::notice("There is no peer.");
    } else {
        out.table(["PEER", "SEES", "TENANTS", "LAST HEARD", "BEHIND", "STATE"], peers.iter().map(row))?;
    }
    Ok(Exit::finding_if(peers.iter().any(|status| !status.caught.is_empty())))
}

fn row(status: &PeerStatus) -> [String; 6] {
    let sees = match &status.peer.audience.sight {
        Sight::Replica => "every trail".to_owned(),
        Sight::Partner(agents) => format!("trails of {}", count(agents.len(), "agent", "agents")),
    };
    let state = match (&status.caught[..], &status.error) {
        ([caught, ..], _) => format!("CAUGHT rewriting {}; --json has both checkpoints", caught.origin),
        ([], Some(error)) => error.clone(),
        ([], None) => "ok".to_owned(),
    };
    let heard = status.last_heard.map_or_else(|| "never".to_owned(), |heard| heard.to_string());
    [
        status.peer.name.clone(),
        sees,
        status.peer.audience.tenants.to_string(),
        heard,
        count(status.behind(), "record", "records"),
        state,
    ]
}

async fn sync(context: &Context, request: SyncPeers, out: &mut Out) -> Result<Exit> {
    let api = context.writer(IfMissing::Fail).await?;
    let spinner = out::spinner("exchanging");
    let exchanges = api.call_and_close(request).await?.items;
    spinner.finish_and_clear();
    exchanges.iter().try_for_each(|exchange| out.result(exchange, describe(exchange)))?;
    Ok(Exit::finding_if(exchanges.iter().any(|exchange| !exchange.ok)))
}

fn describe(exchange: &Exchange) -> String {
    let Some(pulled) = exchange.pulled else { return exchange.error.clone().unwrap_or_default() };
    let deliveries = count(pulled.deliveries, "delivery", "deliveries");
    let cosigned = count(pulled.cosigned, "checkpoint", "checkpoints");
    let refused = match pulled.over_quota {
        0 => String::new(),
        over => format!(", of which {over} were past its quota"),
    };
    format!("peer {}: pulled {deliveries}{refused}; it cosigned {cosigned}", exchange.peer)
}
