//! The kinds of change, and what each makes of the trust in force.

use std::collections::BTreeSet;
use std::sync::Arc;

use hopseal_core::{Agent, AgentId, Event, KeyId, Timestamp, Trust, TrustedKey};

use super::versions::Versions;
use super::{differing, revocations, superseded};
use crate::error::Error;
use crate::logs::record_log::RecordLog;
use crate::text::with_text;

/// A warning names this many agents or keys at most.
const NAMED: usize = 10;

#[derive(Clone, PartialEq)]
pub(crate) enum TrustChange {
    Replace(Arc<Trust>),
    Load { file: Arc<Trust>, previous: Option<Arc<Trust>> },
    Revoke { agent: AgentId, kid: KeyId, since: Timestamp },
    RevokeAsIn(Arc<Trust>),
    Reinstate { agent: AgentId, kid: KeyId, reason: Option<String> },
}

/// The trust that a change leads to, and where that isn't what was asked for.
pub(crate) struct Plan {
    pub(crate) trust: Trust,
    /// The revoked keys that the new trust lists as valid.
    still_revoked: Vec<String>,
    /// The agents to which a superseded file would have given something back.
    not_restored: Vec<String>,
    /// The removed keys that an edit of the trust file brings back.
    restored: Vec<String>,
}

impl TrustChange {
    /// `instance` is the instance's own entry, which no change touches. `log` is its own log.
    pub(crate) async fn plan(&self, recorded: &Trust, instance: Agent, log: &RecordLog) -> Result<Plan, Error> {
        let mut not_restored = Vec::new();
        let mut restored = Vec::new();
        let mut trust = match self {
            Self::Replace(trust) => Trust::clone(trust),
            Self::Load { file, previous } => {
                let mut agents = differing(recorded, file);
                agents.remove(instance.id());
                let versions = Versions::read(log, &agents).await?;
                match previous {
                    Some(previous) => {
                        let trust =
                            superseded::load(file, recorded, &Versions::of_file(previous, &agents), &mut not_restored)?;
                        restored = restored_keys(&trust, recorded, &versions);
                        trust
                    }
                    None => superseded::load(file, recorded, &versions, &mut not_restored)?,
                }
            }
            Self::Revoke { agent, .. } | Self::Reinstate { agent, .. } if agent == instance.id() => {
                let cause = format!("{agent} is the instance itself; `hopseal key rotate --revoke` replaces its key");
                return Err(Error::Invalid(cause));
            }
            Self::Revoke { agent, kid, since } => {
                let key = TrustedKey { revoked: Some(since.seconds()), ..find_key(recorded, log, agent, kid).await? };
                revocations::with_key(recorded, agent, key)?
            }
            Self::RevokeAsIn(file) => revocations::with_those_of(recorded, file)?,
            Self::Reinstate { agent, kid, .. } => revocations::reinstate(recorded, agent, kid)?,
        };
        let still_revoked = match self {
            Self::Reinstate { .. } => Vec::new(),
            _ => revocations::keep(recorded, &mut trust)?,
        };
        trust.insert(instance);
        Ok(Plan { trust, still_revoked, not_restored, restored })
    }

    /// What the instance's log says of it, beside the new entries.
    pub(crate) fn note(&self) -> Option<Event> {
        let about = |kind, agent: &AgentId, kid: &KeyId| {
            with_text(Event::new(kind).with("agent", agent.as_str()), "kid", kid.as_str())
        };
        match self {
            Self::Replace(_) | Self::Load { .. } | Self::RevokeAsIn(_) => None,
            Self::Revoke { agent, kid, since } => {
                Some(about("key.revoke", agent, kid).with("since", since.to_string()))
            }
            Self::Reinstate { agent, kid, reason: None } => Some(about("key.reinstate", agent, kid)),
            Self::Reinstate { agent, kid, reason: Some(reason) } => {
                Some(about("key.reinstate", agent, kid).with("reason", reason.as_str()))
            }
        }
    }

    /// What to try later. The trust may have been changed elsewhere by then, so a retry must restore no right.
    pub(super) fn for_retry(&self) -> Option<Self> {
        match self {
            Self::Replace(file) => Some(Self::Load { file: file.clone(), previous: None }),
            Self::Load { .. } | Self::Revoke { .. } | Self::RevokeAsIn(_) => Some(self.clone()),
            Self::Reinstate { .. } => None,
        }
    }

    /// Names the agents and keys that it would change in `before`, for an operator who has to make it again.
    pub(super) fn describe(&self, before: &Trust) -> String {
        match self {
            Self::Revoke { agent, kid, .. } => format!("the revocation of key {kid} of {agent}"),
            Self::Reinstate { agent, kid, .. } => format!("the reinstatement of key {kid} of {agent}"),
            Self::RevokeAsIn(file) => {
                let mut names = Vec::new();
                for agent in file.agents() {
                    let revoked = agent.keys().iter().filter(|key| key.revoked.is_some());
                    names.extend(revoked.map(|key| key_name(agent.id(), key)));
                }
                format!("the revocation of {}", listed(&names))
            }
            Self::Replace(file) | Self::Load { file, .. } => {
                format!("a trust file that differs in {}", listed(&differences(before, file)))
            }
        }
    }
}

impl Plan {
    /// Warns of where it differs from what was asked for, and returns the trust.
    pub(crate) fn announce(self) -> Trust {
        if !self.still_revoked.is_empty() {
            tracing::warn!(
                keys = listed(&self.still_revoked),
                "keys that the trust file lists as valid stay revoked; only `hopseal trust reinstate` withdraws a revocation"
            );
        }
        if !self.not_restored.is_empty() {
            tracing::warn!(
                agents = listed(&self.not_restored),
                "the trust file has been superseded, and doesn't bring back what was taken from these agents since; \
                 use the current file, or record this one on purpose with `hopseal trust apply`"
            );
        }
        if !self.restored.is_empty() {
            tracing::warn!(
                keys = listed(&self.restored),
                "the edit of the trust file brings back agents or keys that had been removed; check that this is meant"
            );
        }
        self.trust
    }
}

fn key_name(agent: &AgentId, key: &TrustedKey) -> String {
    format!("key {} of {agent}", key.kid)
}

/// Names the keys that aren't the same in both, and the agents that differ only in their tenants.
fn differences(old: &Trust, new: &Trust) -> Vec<String> {
    let mut names = Vec::new();
    for id in differing(old, new) {
        let [old, new] = [old, new].map(|trust| trust.agent(id).map_or(&[][..], |agent| agent.keys()));
        let changed = old.iter().chain(new).filter(|key| old.contains(key) != new.contains(key));
        let keys: BTreeSet<_> = changed.map(|key| key_name(id, key)).collect();
        if keys.is_empty() {
            names.push(format!("the tenants of {id}"));
        }
        names.extend(keys);
    }
    names
}

/// Names the unrevoked keys of `new` that an earlier version of the trust had, and `recorded` doesn't.
fn restored_keys(new: &Trust, recorded: &Trust, versions: &Versions) -> Vec<String> {
    let mut names = Vec::new();
    for agent in versions.agents().filter_map(|id| new.agent(id)) {
        for key in agent.keys().iter().filter(|key| key.revoked.is_none()) {
            let has_key = |entry: &Agent| entry.keys().iter().any(|other| other.key == key.key);
            let is_recorded = recorded.agent(agent.id()).is_some_and(|entry| has_key(entry));
            if !is_recorded && versions.entries_of(agent.id()).any(has_key) {
                names.push(key_name(agent.id(), key));
            }
        }
    }
    names
}

fn listed(names: &[String]) -> String {
    match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => format!("{}, and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// The key as the trust in force has it, or else as it was last recorded.
async fn find_key(recorded: &Trust, log: &RecordLog, agent: &AgentId, kid: &KeyId) -> Result<TrustedKey, Error> {
    if let Some(key) = recorded.agent(agent).and_then(|entry| entry.key(kid)) {
        return Ok(key.clone());
    }
    let versions = Versions::read(log, &[agent].into()).await?;
    let key = versions.entries_of(agent).rev().find_map(|entry| entry.key(kid)).cloned();
    key.ok_or_else(|| {
        Error::Invalid(format!("no key {kid} of {agent} was ever recorded here; `hopseal trust list` shows the keys"))
    })
}
