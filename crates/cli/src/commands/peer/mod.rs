use std::path::PathBuf;

use anyhow::{Result, ensure};
use hopseal::{AgentId, Instance, PeerStatus, Sight, Tenant};
use hopseal_server::PeerClient;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out, count};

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
        Action::Card { url, agent, out, force } => card::write(context, url, &agent, &out, force).await?,
        Action::Add(addition) => card::add(context, addition).await?,
        Action::List => return list(&context.read().await?.peers().await?, out),
        Action::Sync { name, roots } => return sync(context.open().await?, name, roots, out).await,
        Action::Reset { name } => context.open().await?.reset_peer(&context.submitter, &name).await?,
        Action::Remove { name } => context.open().await?.remove_peer(&context.submitter, &name).await?,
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

async fn sync(instance: Instance, name: Option<String>, roots: Option<PathBuf>, out: &mut Out) -> Result<Exit> {
    let mut peers = instance.peers().await?;
    peers.retain(|status| name.as_ref().is_none_or(|name| status.peer.name == *name));
    ensure!(
        !peers.is_empty(),
        "there is no such peer; `hopseal peer list` shows them, and `hopseal peer add` adds one"
    );
    let (client, mut has_failed) = (PeerClient::new(instance.clone(), roots.as_deref())?, false);
    for PeerStatus { peer, .. } in peers {
        let spinner = out::spinner("exchanging");
        let result = client.exchange(&peer).await;
        spinner.finish_and_clear();
        match result {
            Ok(pulled) => {
                let (deliveries, cosigned) = (
                    count(pulled.deliveries, "delivery", "deliveries"),
                    count(pulled.cosigned, "checkpoint", "checkpoints"),
                );
                let refused = if pulled.over_quota > 0 {
                    format!(", of which {} were past its quota", pulled.over_quota)
                } else {
                    String::new()
                };
                let json = serde_json::json!({"peer": peer.name, "ok": true, "pulled": pulled});
                out.result(
                    &json,
                    format_args!("peer {}: pulled {deliveries}{refused}; it cosigned {cosigned}", peer.name),
                )?;
            }
            Err(error @ hopseal::Error::Peer { .. }) => {
                has_failed = true;
                out.result(&serde_json::json!({"peer": peer.name, "ok": false, "error": error.to_string()}), &error)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    instance.close().await?;
    Ok(Exit::finding_if(has_failed))
}
