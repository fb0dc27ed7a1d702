//! Revocations. One belongs to the public key, under whatever id or agent that is listed.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hopseal_core::{Agent, AgentId, KeyId, PublicKey, Tenants, Trust, TrustedKey};

use crate::error::Error;

/// Since when each revoked key may have been in other hands, by the earliest time given.
pub(super) struct Revoked(HashMap<PublicKey, u64>);

impl Revoked {
    pub(super) fn in_any(trusts: [&Trust; 2]) -> Self {
        let mut revoked = HashMap::default();
        for key in trusts.into_iter().flat_map(Trust::agents).flat_map(|agent| agent.keys()) {
            if let Some(since) = key.revoked {
                let earliest = revoked.entry(key.key.clone()).or_insert(since);
                *earliest = since.min(*earliest);
            }
        }
        Self(revoked)
    }

    pub(super) fn since(&self, key: &TrustedKey) -> Option<u64> {
        self.0.get(&key.key).copied()
    }
}

/// Puts every revocation of `recorded` into `new`. Returns the names of the revoked keys that `new` had as valid.
pub(super) fn keep(recorded: &Trust, new: &mut Trust) -> Result<Vec<String>, Error> {
    let revoked = Revoked::in_any([recorded, new]);
    let mut had_as_valid = Vec::new();
    for agent in recorded.agents() {
        for key in agent.keys().iter().filter(|key| key.revoked.is_some()) {
            let name = format!("{} of {}", key.kid, agent.id());
            match new.agent(agent.id()).and_then(|entry| entry.key(&key.kid)) {
                // The doubt on what it signed goes by its entry, so the entry stays.
                None => add_key(new, agent.id(), key.clone())?,
                Some(listed) if listed.key != key.key => {
                    return Err(Error::Invalid(format!(
                        "key {name} is revoked, and the new trust has another key under that id; give that one a new id"
                    )));
                }
                Some(listed) if listed.revoked.is_none() => had_as_valid.push(name),
                Some(_) => {}
            }
        }
    }
    set_revoked(new, |key| revoked.since(key))?;
    Ok(had_as_valid)
}

/// `trust`, with this key in place of any of the agent's that has its id.
pub(super) fn with_key(trust: &Trust, agent: &AgentId, key: TrustedKey) -> Result<Trust, Error> {
    let mut trust = trust.clone();
    add_key(&mut trust, agent, key)?;
    Ok(trust)
}

/// `trust`, with the revocations of `other` too.
pub(super) fn with_those_of(trust: &Trust, other: &Trust) -> Result<Trust, Error> {
    let revoked = Revoked::in_any([trust, other]);
    let mut trust = trust.clone();
    for agent in other.agents() {
        for key in agent.keys().iter().filter(|key| key.revoked.is_some()) {
            match trust.agent(agent.id()).and_then(|entry| entry.key(&key.kid)) {
                None => add_key(&mut trust, agent.id(), key.clone())?,
                Some(listed) if listed.key != key.key => {
                    return Err(Error::Invalid(format!(
                        "the revoked key {} of {} isn't the key that is recorded under that id; give it another id",
                        key.kid,
                        agent.id()
                    )));
                }
                Some(_) => {}
            }
        }
    }
    set_revoked(&mut trust, |key| revoked.since(key))?;
    Ok(trust)
}

pub(super) fn reinstate(recorded: &Trust, agent: &AgentId, kid: &KeyId) -> Result<Trust, Error> {
    let listed = recorded.agent(agent).and_then(|entry| entry.key(kid));
    let Some(reinstated) = listed.filter(|key| key.revoked.is_some()) else {
        return Err(Error::Invalid(format!(
            "the recorded trust doesn't revoke key {kid} of {agent}; `hopseal trust list` shows its keys"
        )));
    };
    let mut trust = recorded.clone();
    set_revoked(&mut trust, |key| key.revoked.filter(|_| key.key != reinstated.key))?;
    Ok(trust)
}

pub(super) fn entry(id: &AgentId, tenants: Tenants, keys: Vec<TrustedKey>) -> Result<Agent, Error> {
    Agent::new(id.clone(), tenants, keys).map_err(|error| Error::Invalid(error.to_string()))
}

/// An agent that isn't listed gets an entry with no tenant.
fn add_key(trust: &mut Trust, id: &AgentId, key: TrustedKey) -> Result<(), Error> {
    let (tenants, mut keys) = match trust.agent(id) {
        Some(agent) => (agent.tenants().clone(), agent.keys().to_vec()),
        None => (Tenants::Only(BTreeSet::new()), Vec::new()),
    };
    keys.retain(|other| other.kid != key.kid);
    keys.push(key);
    trust.insert(entry(id, tenants, keys)?);
    Ok(())
}

fn set_revoked(trust: &mut Trust, since: impl Fn(&TrustedKey) -> Option<u64>) -> Result<(), Error> {
    let mut changed = Vec::new();
    for agent in trust.agents() {
        if agent.keys().iter().any(|key| key.revoked != since(key)) {
            let keys = agent.keys().iter().map(|key| TrustedKey { revoked: since(key), ..key.clone() });
            changed.push(entry(agent.id(), agent.tenants().clone(), keys.collect())?);
        }
    }
    for agent in changed {
        trust.insert(agent);
    }
    Ok(())
}
