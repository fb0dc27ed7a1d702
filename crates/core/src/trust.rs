//! The trust file: which agents are members, with which keys, in which tenants.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::jwk::Jwk;
use crate::spelling::UnknownMembers;
use crate::{AgentId, KeyError, KeyId, PublicKey, SigningKey, Tenant, json};

/// The members of a federation. Any other signer is a stranger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trust {
    agents: HashMap<AgentId, Arc<Agent>>,
}

/// One member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Agent {
    id: AgentId,
    tenants: Tenants,
    keys: Vec<TrustedKey>,
}

/// Where an agent may sign.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "TenantList", into = "TenantList")]
pub enum Tenants {
    /// In every tenant: `"*"` in the file.
    All,
    /// In these.
    Only(BTreeSet<Tenant>),
}

/// A member's public key. Its times are seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedKey {
    /// Its id among the agent's keys.
    pub kid: KeyId,
    /// The key.
    pub key: PublicKey,
    /// `nbf`: hops that claim an earlier time are held.
    pub not_before: Option<u64>,
    /// `exp`: hops that claim this time or a later one are held.
    pub expires: Option<u64>,
    /// Since when the key may have been compromised. Nothing new is accepted from it.
    pub revoked: Option<u64>,
}

/// Why a trust file can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrustError {
    /// Not JSON, or not shaped like a trust file.
    #[error(r#"{0}; a trust file reads {{"agents": [{{"id": …, "tenants": […], "keys": […]}}]}}"#)]
    Syntax(String),
    /// A key can't be used.
    #[error("key {kid} of {agent}: {cause}")]
    Key {
        /// Whose key.
        agent: AgentId,
        /// Which key.
        kid: KeyId,
        /// What is wrong with it.
        cause: KeyError,
    },
    /// An agent's entry is ambiguous or too large.
    #[error("agent {agent}: {cause}")]
    Agent {
        /// Which agent.
        agent: AgentId,
        /// What is wrong, and the remedy.
        cause: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = r#"`tenants` must be a list of names of 1 to 128 bytes, or "*""#)]
enum TenantList {
    Many(BTreeSet<Tenant>),
    One(Tenant),
}

#[derive(Deserialize)]
struct AgentEntry {
    id: AgentId,
    tenants: Tenants,
    keys: Vec<Jwk>,
    #[serde(alias = "nbf", alias = "exp")]
    revoked: Option<serde::de::IgnoredAny>,
    #[serde(flatten)]
    unknown: UnknownMembers,
}

#[derive(Serialize, Deserialize)]
struct File<A> {
    agents: Vec<A>,
}

impl Trust {
    /// Reads a trust file. Private, symmetric and small-order keys are refused.
    pub fn from_json(text: &str) -> Result<Self, TrustError> {
        Self::from_entries(parse(text)?)
    }

    fn from_entries(file: File<AgentEntry>) -> Result<Self, TrustError> {
        let mut trust = Self::default();
        for entry in file.agents {
            if let Some(twin) = trust.insert(entry.into_agent()?) {
                return Err(twin.error("it is listed twice; put all of its keys in one entry"));
            }
        }
        Ok(trust)
    }

    /// Adds a member, and returns the entry that this replaces.
    pub fn insert(&mut self, agent: impl Into<Arc<Agent>>) -> Option<Arc<Agent>> {
        let agent = agent.into();
        self.agents.insert(agent.id.clone(), agent)
    }

    /// Removes a member, and returns its entry.
    pub fn remove(&mut self, id: &AgentId) -> Option<Arc<Agent>> {
        self.agents.remove(id)
    }

    /// One member.
    pub fn agent(&self, id: &AgentId) -> Option<&Arc<Agent>> {
        self.agents.get(id)
    }

    /// Every member, in order of id.
    pub fn agents(&self) -> Vec<&Arc<Agent>> {
        let mut agents: Vec<_> = self.agents.values().collect();
        agents.sort_unstable_by_key(|agent| &agent.id);
        agents
    }
}

impl Serialize for Trust {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        File { agents: self.agents() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Trust {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_entries(File::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Agent {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        AgentEntry::deserialize(deserializer)?.into_agent().map_err(serde::de::Error::custom)
    }
}

impl FromIterator<Agent> for Trust {
    fn from_iter<I: IntoIterator<Item = Agent>>(agents: I) -> Self {
        Self { agents: agents.into_iter().map(|agent| (agent.id.clone(), Arc::new(agent))).collect() }
    }
}

impl Agent {
    /// The size limit of an agent's entry as compact JSON, so that it fits in one record.
    pub const MAX_BYTES: usize = 60_000;

    /// A member with these keys.
    pub fn new(id: AgentId, tenants: Tenants, mut keys: Vec<TrustedKey>) -> Result<Self, TrustError> {
        keys.sort_by(|a, b| a.kid.cmp(&b.kid));
        let agent = Self { id, tenants, keys };
        if let Some(pair) = agent.keys.windows(2).find(|pair| pair[0].kid == pair[1].kid) {
            return Err(agent.error(&format!("two keys have the id {}; give each its own", pair[0].kid)));
        }
        // Catch times in milliseconds. Read as seconds, such a revocation would be too far ahead to put any hop in
        // doubt.
        let in_millis = |key: &&TrustedKey| key.not_before.max(key.expires).max(key.revoked) > Some(LAST_SECOND);
        if let Some(key) = agent.keys.iter().find(in_millis) {
            return Err(agent.error(&format!("key {} has a time past the year 9999; write it in seconds", key.kid)));
        }
        if agent.to_json().len() > Self::MAX_BYTES {
            return Err(
                agent.error(&format!(r#"its entry is over {} bytes; list its tenants as "*""#, Self::MAX_BYTES))
            );
        }
        Ok(agent)
    }

    /// Reads one entry of a trust file.
    pub fn from_json(text: &str) -> Result<Self, TrustError> {
        parse::<AgentEntry>(text)?.into_agent()
    }

    /// Its entry in a trust file.
    pub fn to_json(&self) -> String {
        json::to_string(self)
    }

    /// Its id.
    pub fn id(&self) -> &AgentId {
        &self.id
    }

    /// Where it may sign.
    pub fn tenants(&self) -> &Tenants {
        &self.tenants
    }

    /// Its keys, in order of id.
    pub fn keys(&self) -> &[TrustedKey] {
        &self.keys
    }

    /// One of its keys.
    pub fn key(&self, kid: &KeyId) -> Option<&TrustedKey> {
        self.keys.iter().find(|key| key.kid == *kid)
    }

    /// The same agent as one tenant sees it, with no other tenant named.
    #[must_use]
    pub fn within(&self, tenant: &Tenant) -> Self {
        let tenants = Tenants::Only(self.tenants.contains(tenant).then(|| tenant.clone()).into_iter().collect());
        Self { id: self.id.clone(), tenants, keys: self.keys.clone() }
    }

    fn error(&self, cause: &str) -> TrustError {
        TrustError::Agent { agent: self.id.clone(), cause: cause.to_owned() }
    }
}

const LAST_SECOND: u64 = 253_402_300_799;

impl AgentEntry {
    fn into_agent(self) -> Result<Agent, TrustError> {
        let key = |jwk: &Jwk| {
            jwk.trusted().map_err(|cause| TrustError::Key { agent: self.id.clone(), kid: jwk.kid.clone(), cause })
        };
        let keys = self.keys.iter().map(key).collect::<Result<_, _>>()?;
        let agent = Agent::new(self.id, self.tenants, keys)?;
        if self.revoked.is_some() {
            return Err(agent.error("`nbf`, `exp` and `revoked` belong on a key, not on the agent"));
        }
        if let Some((found, meant)) = self.unknown.misspelt(|name| self.keys.iter().all(|key| key.has_time(name))) {
            let found = found.escape_debug();
            return Err(agent.error(&format!("`{found}` would be ignored; put `{meant}` on each of its keys instead")));
        }
        Ok(agent)
    }
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, TrustError> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| TrustError::Syntax(error.to_string()))
}

impl Tenants {
    /// Whether `tenant` is among them.
    pub fn contains(&self, tenant: &Tenant) -> bool {
        match self {
            Self::All => true,
            Self::Only(tenants) => tenants.contains(tenant),
        }
    }
}

impl std::fmt::Display for Tenants {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => Tenant::WILDCARD.fmt(f),
            Self::Only(tenants) => f.pad(&Vec::from_iter(tenants.iter().map(Tenant::as_str)).join(", ")),
        }
    }
}

impl FromIterator<Tenant> for Tenants {
    fn from_iter<I: IntoIterator<Item = Tenant>>(tenants: I) -> Self {
        let tenants: BTreeSet<_> = tenants.into_iter().collect();
        if tenants.contains(&Tenant::WILDCARD) { Self::All } else { Self::Only(tenants) }
    }
}

impl From<TenantList> for Tenants {
    fn from(list: TenantList) -> Self {
        match list {
            TenantList::Many(tenants) => tenants.into_iter().collect(),
            TenantList::One(tenant) => [tenant].into_iter().collect(),
        }
    }
}

impl From<Tenants> for TenantList {
    fn from(tenants: Tenants) -> Self {
        match tenants {
            Tenants::All => Self::Many([Tenant::WILDCARD].into()),
            Tenants::Only(tenants) => Self::Many(tenants),
        }
    }
}

impl From<&SigningKey> for TrustedKey {
    fn from(key: &SigningKey) -> Self {
        Self { kid: key.kid().clone(), key: key.public_key(), not_before: None, expires: None, revoked: None }
    }
}
