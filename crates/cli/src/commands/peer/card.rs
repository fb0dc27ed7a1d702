//! A peer card: an instance's key and address, and its agents' public keys.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use hopseal::evidence::VerifierKey;
use hopseal::{Agent, AgentId, Audience, Peer, Sight, Tenants, Trust};
use hopseal_server::PeerClient;
use serde::Deserialize;
use serde_json::json;

use super::Addition;
use crate::commands::trust::file::TrustFile;
use crate::context::Context;
use crate::files::{self, NewFile};
use crate::out;

const VERSION: u64 = 1;

/// Its `agents` are in the shape of a trust file's, and are read as one.
#[derive(Deserialize)]
struct Card {
    hopseal_peer: u64,
    key: VerifierKey,
    url: String,
}

pub(super) async fn write(context: &Context, url: String, ids: &[AgentId], path: &Path, force: bool) -> Result<()> {
    PeerClient::check_url(&url)?;
    let mut config = context.config();
    config.trust = context.trust_file()?;
    let instance = context.open_or_create(config).await?;
    let trust = instance.trust();
    // Which tenants an agent has here is nobody else's business.
    let entry = |id: &AgentId| {
        let agent = trust
            .agent(id)
            .with_context(|| format!("the trust file doesn't list {id}; `hopseal trust list` shows its agents"))?;
        Ok(Agent::new(id.clone(), Tenants::Only([].into()), agent.keys().to_vec())?)
    };
    let agents = ids
        .iter()
        .chain([instance.own_signer().id()])
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(entry)
        .collect::<Result<Vec<_>>>()?;
    let (file, mut writer) = NewFile::for_output(path, force)?;
    writeln!(writer, "{:#}", json!({"hopseal_peer": VERSION, "key": instance.key(), "url": url, "agents": agents}))?;
    file.replace(writer)?;
    out::notice(format_args!(
        "Wrote {}. Have the other side confirm its key with you: {}",
        files::name(path),
        instance.key()
    ));
    Ok(instance.close().await?)
}

pub(super) async fn add(context: &Context, addition: Addition) -> Result<()> {
    let (text, not_a_card) =
        (files::read_text(&addition.card)?, || format!("{} isn't a peer card", files::name(&addition.card)));
    let card: Card = serde_json::from_str(&text).with_context(not_a_card)?;
    ensure!(
        card.hopseal_peer == VERSION,
        "the card has version {}, and this release reads {VERSION}; upgrade Hopseal",
        card.hopseal_peer
    );
    let offered = Trust::from_json(&text).with_context(not_a_card)?;
    let url = addition.url.clone().unwrap_or(card.url);
    PeerClient::check_url(&url)?;

    let instance = context.open_or_create(context.config()).await?;
    let trust = context.trust_file()?.unwrap_or_else(|| (*instance.trust()).clone());
    let before = instance.peer(&addition.name).await?;
    let theirs = claimed_agents(&addition, &offered, &trust, before.as_ref(), &card.key)?;
    let tenants: Tenants = addition.tenant.iter().cloned().collect();
    let newcomers =
        offered.agents().into_iter().filter(|agent| theirs.contains(agent.id()) && trust.agent(agent.id()).is_none());
    let newcomers = newcomers
        .map(|agent| Agent::new(agent.id().clone(), tenants.clone(), agent.keys().to_vec()))
        .collect::<Result<Vec<_>, _>>()?;
    for known in theirs.iter().filter_map(|id| trust.agent(id)) {
        if offered.agent(known.id()).is_some_and(|offered| offered.keys() != known.keys()) {
            out::notice(format_args!(
                "The card has other keys for {}. The trust file's stay; `hopseal trust add` adds one.",
                known.id()
            ));
        }
    }

    let sight = if addition.replica { Sight::Replica } else { Sight::Partner(theirs.clone()) };
    let peer = Peer { name: addition.name.clone(), key: card.key.clone(), url, audience: Audience { tenants, sight } };
    instance.add_peer(&context.submitter, peer).await?;
    if let Some(path) = context.trust.as_deref().filter(|_| !newcomers.is_empty()) {
        let mut file = TrustFile::read(path)?;
        newcomers.iter().try_for_each(|agent| file.add(agent.id(), &addition.tenant, agent.keys()))?;
        file.save()?;
    }
    let has_newcomers = !newcomers.is_empty();
    // The file may be an old copy, while the newcomers are added on purpose.
    if context.trust.is_some() {
        instance.load_trust(&context.submitter, trust, None).await?;
    }
    let mut trust = Trust::clone(&instance.trust());
    for agent in newcomers {
        trust.insert(agent);
    }
    instance.set_trust(&context.submitter, trust).await?;

    out::notice(format_args!("Added peer {} with the key {}, and these agents:", addition.name, card.key));
    theirs.iter().for_each(|id| out::notice(format_args!("  {id}")));
    if has_newcomers && context.trust.is_none() {
        out::notice(
            "They are recorded as trusted. A trust file without them would replace that: pass --trust to add them to it.",
        );
    }
    Ok(instance.close().await?)
}

/// A partner sees its agents' trails, so a card's word isn't enough for an agent that we already know.
fn claimed_agents(
    addition: &Addition,
    offered: &Trust,
    trust: &Trust,
    before: Option<&Peer>,
    key: &VerifierKey,
) -> Result<BTreeSet<AgentId>> {
    let is_its_instance = |id: &AgentId| id.as_str() == format!("urn:{}", key.name().replace('/', ":"));
    let mut ids: BTreeSet<_> = offered.agents().into_iter().map(|agent| agent.id().clone()).collect();
    if !addition.agent.is_empty() {
        for id in &addition.agent {
            ensure!(
                ids.contains(id) || trust.agent(id).is_some(),
                "neither the card nor the trust file lists {id}; check its spelling"
            );
        }
        ids.retain(is_its_instance);
        ids.extend(addition.agent.iter().cloned());
    } else if !addition.replica {
        let was_its = |id| {
            before.is_some_and(|peer| matches!(&peer.audience.sight, Sight::Partner(agents) if agents.contains(id)))
        };
        let disputed = ids.iter().find(|id| trust.agent(id).is_some() && !was_its(id) && !is_its_instance(id));
        if let Some(id) = disputed {
            bail!(
                "the card claims {id}, which is a member here already; if it is this peer's, name the peer's agents \
                 with --agent"
            );
        }
    }
    Ok(ids)
}
