use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use futures_util::TryStreamExt;
use hopseal::{Agent, AgentId, KeyError, KeyId, Tenant, Timestamp, Trust, TrustedKey};
use hopseal_api::trust::{FindExposure, GetTrust, SetTrust, TrustChanged};

use self::file::TrustFile;
use super::reconcile::tally::Tally;
use crate::context::{Context, IfMissing};
use crate::out::{self, Out, count};
use crate::{Exit, files};

pub(super) mod file;
mod revocation;

/// Edit, list or apply the trust file
#[derive(clap::Args)]
#[command(after_help = "\
The editing commands change the file named by --trust (default: trust.json). `apply` records it in a data folder.
`revoke` records at once if you give --data or --server, or have no trust file, and `reinstate` always does.

Examples:
  hopseal trust add --agent https://b.example --tenant acme --key b.pub
  hopseal trust revoke --agent https://b.example --kid b-1 --since 2027-01-30T12:00:00Z
  hopseal trust reinstate --agent https://b.example --kid b-1 --reason 'the laptop was found'
  hopseal trust rotate --agent https://b.example --key b-2.pub
  hopseal trust remove --agent https://b.example --tenant acme
  hopseal trust list
  hopseal trust apply
  hopseal trust exposed --agent https://b.example --kid b-1")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add an agent, or more keys and tenants to one
    Add {
        /// The agent's id
        #[arg(long, value_name = "ID")]
        agent: AgentId,
        /// A tenant where it may sign, or '*' for all
        #[arg(long, required_unless_present = "key")]
        tenant: Vec<Tenant>,
        /// A JWK. Of a private one, only the public half is taken
        #[arg(long, value_name = "FILE")]
        key: Vec<PathBuf>,
    },
    /// Give an agent a new key, and let its others expire. Hops that they signed before still pass
    Rotate {
        /// The agent's id
        #[arg(long, value_name = "ID")]
        agent: AgentId,
        /// The new JWK
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// When the agent stops signing with the old keys [default: now]
        #[arg(long, value_name = "TIME")]
        at: Option<Timestamp>,
    },
    /// Mark a key as in other hands. Nothing new is accepted from it
    Revoke {
        #[command(flatten)]
        key: KeyName,
        /// Since when it may have been. What was first seen since then is in doubt
        #[arg(long, value_name = "TIME")]
        since: Timestamp,
    },
    /// Withdraw a revocation, in the data folder and in the trust file. Nothing else does
    Reinstate {
        #[command(flatten)]
        key: KeyName,
        /// Why. It is recorded in the instance's log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Remove an agent, or with --tenant only its right to sign there. Its accepted hops and revoked keys stay
    Remove {
        /// The agent's id
        #[arg(long, value_name = "ID")]
        agent: AgentId,
        /// A tenant to take it out of
        #[arg(long)]
        tenant: Vec<Tenant>,
    },
    /// List the keys in the file named by --trust, or else those that the data folder has recorded
    List,
    /// Record the trust file in the data folder, and decide held deliveries again
    Apply,
    /// List the placed hops that a key signed since some time, and the branches built on them. Exits 1 if there are any
    Exposed {
        #[command(flatten)]
        key: KeyName,
        /// By the instance's clock [default: the key's revocation time]
        #[arg(long, value_name = "TIME")]
        since: Option<Timestamp>,
    },
}

#[derive(clap::Args)]
struct KeyName {
    /// The agent's id
    #[arg(long, value_name = "ID")]
    agent: AgentId,
    /// The key's id
    #[arg(long)]
    kid: KeyId,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let path = context.trust.as_deref().unwrap_or(Path::new("trust.json"));
    let edit = |change: &dyn Fn(&mut TrustFile) -> Result<()>| {
        let mut file = TrustFile::read(path)?;
        change(&mut file)?;
        file.save()?;
        out::notice(format_args!(
            "Saved {0}. It takes effect with `hopseal trust apply --trust {0}`.",
            files::name(path)
        ));
        Ok(Exit::Done)
    };
    match arguments.action {
        Action::Add { agent, tenant, key } => {
            let keys = key.iter().map(|path| read_public_key(path)).collect::<Result<Vec<_>>>()?;
            edit(&|file| file.add(&agent, &tenant, &keys))
        }
        Action::Rotate { agent, key, at } => {
            // Rounded up, so that a hop signed earlier in this second still passes.
            let at = at.unwrap_or_else(|| SystemTime::now().into()).millis().div_ceil(1000);
            let key = read_public_key(&key)?;
            edit(&|file| file.rotate(&agent, &key, at))
        }
        Action::Revoke { key, since } if revocation::is_for_instance(path, context) => {
            revocation::revoke(&key, since, path, context, out).await
        }
        Action::Revoke { key, since } => edit(&|file| file.revoke(&key.agent, &key.kid, since.seconds())),
        Action::Reinstate { key, reason } => revocation::reinstate(&key, reason.as_deref(), path, context, out).await,
        Action::Remove { agent, tenant } => edit(&|file| file.remove(&agent, &tenant)),
        Action::List => match context.trust_file()? {
            Some(trust) => list(&trust, out),
            None => list(&context.reader().await?.call(GetTrust {}).await?, out),
        },
        Action::Apply => apply(files::read_trust(path)?, context, out).await,
        Action::Exposed { key, since } => exposed(key, since, context, out).await,
    }
}

fn read_public_key(path: &Path) -> Result<TrustedKey> {
    let text = files::read_text(path)?;
    let key = match TrustedKey::from_jwk(&text) {
        Err(KeyError::Private) => hopseal::SigningKey::from_jwk(&text).map(|private| (&private).into()),
        other => other,
    };
    key.with_context(|| format!("the key in {} can't be used", files::name(path)))
}

fn list(trust: &Trust, out: &mut Out) -> Result<Exit> {
    if out.json {
        return trust.agents().iter().try_for_each(|agent| out.object(agent)).map(|()| Exit::Done);
    }
    let rows = trust.agents().into_iter().flat_map(|agent| agent.keys().iter().map(move |key| row(agent, key)));
    out.table(["AGENT", "TENANTS", "KEY", "FROM", "UNTIL", "REVOKED"], rows).map(|()| Exit::Done)
}

fn row(agent: &Agent, key: &TrustedKey) -> [String; 6] {
    let time = |seconds: Option<u64>| {
        seconds.map_or_else(|| "-".to_owned(), |seconds| Timestamp::from_seconds(seconds).to_string())
    };
    let tenants = agent.tenants().to_string();
    [agent.id().to_string(), tenants, key.kid.to_string(), time(key.not_before), time(key.expires), time(key.revoked)]
}

async fn apply(trust: Trust, context: &Context, out: &mut Out) -> Result<Exit> {
    let agents = count(trust.agents().len(), "agent", "agents");
    let api = context.writer_with(IfMissing::Create, context.config(), None).await?;
    report(agents, api.call_and_close(SetTrust { trust, may_be_old: false, decisions: true }).await?, out)
}

/// Says what was recorded, and what that moved.
fn report(recorded: impl Display, changed: TrustChanged, out: &mut Out) -> Result<Exit> {
    let mut tally = Tally::new(out, Vec::new(), true);
    changed.decisions.into_iter().flatten().try_for_each(|receipt| tally.redecided(receipt))?;
    tally.flush()?;
    let decided = count(changed.redecided, "new decision", "new decisions");
    out::notice(format_args!("Recorded {recorded}; {decided} on held deliveries."));
    Ok(Exit::Done)
}

async fn exposed(
    KeyName { agent, kid }: KeyName,
    since: Option<Timestamp>,
    context: &Context,
    out: &mut Out,
) -> Result<Exit> {
    let api = context.reader().await?;
    let mut exposures = api.call(FindExposure { tenant: None, agent: agent.clone(), kid: kid.clone(), since }).await?;
    let mut hops = 0;
    while let Some(exposure) = exposures.try_next().await? {
        hops += exposure.hops.len();
        if out.json {
            out.object(&exposure)?;
            continue;
        }
        out.line(format_args!("trail {}", exposure.trail))?;
        for hop in &exposure.hops {
            out.line(format_args!("  hop {} on {}, first seen {}", hop.hash.short(), hop.branch, hop.first_seen))?;
        }
        for branch in &exposure.built_on {
            out.line(format_args!("  built on in {branch}"))?;
        }
    }
    out.flush()?;
    let since = since.map_or_else(|| "the time that its revocation names".to_owned(), |since| since.to_string());
    out::notice(format_args!(
        "Key {kid} of {agent} signed {} since {since}.",
        count(hops, "placed hop", "placed hops")
    ));
    Ok(Exit::finding_if(hops > 0))
}
