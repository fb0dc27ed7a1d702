//! Peer cards, and adding, calling and removing peers.

use std::collections::BTreeSet;

use hopseal_api::peers::{
    AddPeer, Audience, Exchange, ListPeers, ListTenantPeers, MakePeerCard, Peer, PeerAdded, PeerCard, RemovePeer,
    ResetPeer, Sight, SyncPeers, TenantPeer,
};
use hopseal_api::{Done, Error, Page};
use hopseal_core::{Agent, AgentId, Tenants, Trust};

use super::trust::may_replace_trust;
use super::{Call, Execute};
use crate::PeerClient;

impl Execute for ListPeers {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(Page::whole(call.instance.peers().await?))
    }
}

impl Execute for ListTenantPeers {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let tenants = match self.tenant {
            Some(tenant) => vec![tenant],
            None => call.tenants_with_logs(None).await?,
        };
        let sees_all = call.caller.sees_every_tenant();
        // A new instance has no tenant's log yet, but its operator still needs to see whether its peers work.
        let lists_all = sees_all && tenants.is_empty();
        let mut peers = Vec::new();
        for status in call.instance.peers().await? {
            if !lists_all && !tenants.iter().any(|tenant| status.peer.audience.tenants.contains(tenant)) {
                continue;
            }
            let logs = status.logs.iter().filter(|log| tenants.contains(&log.tenant));
            peers.push(TenantPeer {
                behind: logs.map(|log| log.behind).fold(0, u64::saturating_add),
                name: status.peer.name,
                last_heard: status.last_heard,
                caught: !status.caught.is_empty(),
                failing: status.error.is_some(),
                error: if sees_all { status.error } else { None },
            });
        }
        Ok(Page::whole(peers))
    }
}

impl Execute for MakePeerCard {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        PeerClient::check_url(&self.url).map_err(Error::invalid)?;
        let trust = call.instance.trust();
        let mut ids = BTreeSet::from_iter(self.agents);
        ids.insert(call.instance.own_signer().id().clone());
        let mut agents = Vec::new();
        for id in ids {
            let agent = trust.agent(&id).ok_or_else(|| {
                Error::invalid(format!("the trust file doesn't list {id}; `hopseal trust list` shows its agents"))
            })?;
            // Which tenants an agent has here is nobody else's business.
            agents.push(with_tenants(agent, Tenants::Only([].into()))?);
        }
        Ok(PeerCard { hopseal_peer: PeerCard::VERSION, key: call.instance.key(), url: self.url, agents })
    }
}

impl Execute for AddPeer {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        if self.card.hopseal_peer != PeerCard::VERSION {
            return Err(Error::invalid(format!(
                "the card has version {}, and this release reads {}; upgrade Hopseal",
                self.card.hopseal_peer,
                PeerCard::VERSION
            )));
        }
        let url = self.url.clone().unwrap_or_else(|| self.card.url.clone());
        PeerClient::check_url(&url).map_err(Error::invalid)?;
        let before = call.instance.peer(&self.name).await?;
        let trust = call.instance.trust();
        let agents = claimed_agents(&self, &trust, before.as_ref())?;

        let mut added = PeerAdded { agents: agents.clone(), newly_trusted: Vec::new(), with_other_keys: Vec::new() };
        for offered in self.card.agents.iter().filter(|offered| agents.contains(offered.id())) {
            match trust.agent(offered.id()) {
                None => added.newly_trusted.push(with_tenants(offered, self.tenants.clone())?),
                Some(known) if known.keys() != offered.keys() => added.with_other_keys.push(known.id().clone()),
                Some(_) => {}
            }
        }
        if let Some(newcomer) = added.newly_trusted.first().filter(|_| !may_replace_trust(&call)) {
            return Err(Error::conflict(format!(
                "this server takes its trust from a file, which lacks {}; add the card's agents to that file first",
                newcomer.id()
            )));
        }

        let sight = if self.replica { Sight::Replica } else { Sight::Partner(agents) };
        let audience = Audience { tenants: self.tenants, sight };
        call.instance.add_peer(&call.caller.name, Peer { name: self.name, key: self.card.key, url, audience }).await?;
        if !added.newly_trusted.is_empty() {
            let mut trust = Trust::clone(&call.instance.trust());
            for agent in &added.newly_trusted {
                trust.insert(agent.clone());
            }
            call.instance.set_trust(&call.caller.name, trust).await?;
        }
        Ok(added)
    }
}

impl Execute for SyncPeers {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let mut peers = call.instance.peers().await?;
        peers.retain(|status| self.name.as_ref().is_none_or(|name| status.peer.name == *name));
        if peers.is_empty() {
            return Err(Error::not_found(
                "there is no such peer; `hopseal peer list` shows them, and `hopseal peer add` adds one",
            ));
        }
        let client = match &self.roots {
            Some(pem) => PeerClient::trusting(call.instance.clone(), Some(pem)).map_err(Error::invalid)?,
            None => PeerClient::new(call.instance.clone(), call.service.0.options.peer_roots.as_deref())
                .map_err(Error::internal)?,
        };
        let mut exchanges = Vec::new();
        for peer in peers.into_iter().map(|status| status.peer) {
            let (pulled, error) = match client.exchange(&peer).await {
                Ok(pulled) => (Some(pulled), None),
                Err(error @ hopseal_engine::Error::Peer { .. }) => (None, Some(error.to_string())),
                Err(error) => return Err(error.into()),
            };
            exchanges.push(Exchange { peer: peer.name, ok: error.is_none(), pulled, error });
        }
        Ok(Page::whole(exchanges))
    }
}

impl Execute for ResetPeer {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance.reset_peer(&call.caller.name, &self.name).await?;
        Ok(Done)
    }
}

impl Execute for RemovePeer {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance.remove_peer(&call.caller.name, &self.name).await?;
        Ok(Done)
    }
}

fn with_tenants(agent: &Agent, tenants: Tenants) -> Result<Agent, Error> {
    Agent::new(agent.id().clone(), tenants, agent.keys().to_vec()).map_err(Error::invalid)
}

/// The agents that count as the peer's.
///
/// A partner sees its agents' trails, so a card's word isn't enough for an agent that we already know.
fn claimed_agents(request: &AddPeer, trust: &Trust, before: Option<&Peer>) -> Result<BTreeSet<AgentId>, Error> {
    let mut ids = BTreeSet::new();
    for id in request.card.agents.iter().map(Agent::id) {
        if !ids.insert(id.clone()) {
            return Err(Error::invalid(format!("the card lists {id} twice; ask the other side for a new card")));
        }
    }
    let its_instance = format!("urn:{}", request.card.key.name().replace('/', ":"));
    if !request.agents.is_empty() {
        if let Some(id) = request.agents.iter().find(|id| !ids.contains(id) && trust.agent(id).is_none()) {
            return Err(Error::invalid(format!("neither the card nor the trust file lists {id}; check its spelling")));
        }
        ids.retain(|id| id.as_str() == its_instance);
        ids.extend(request.agents.iter().cloned());
    } else if !request.replica {
        let was_its = |id| {
            before.is_some_and(|peer| matches!(&peer.audience.sight, Sight::Partner(agents) if agents.contains(id)))
        };
        if let Some(id) = ids.iter().find(|id| trust.agent(id).is_some() && !was_its(id) && id.as_str() != its_instance)
        {
            return Err(Error::conflict(format!(
                "the card claims {id}, which is a member here already; if it is this peer's, name the peer's agents \
                 with --agent"
            )));
        }
    }
    Ok(ids)
}
