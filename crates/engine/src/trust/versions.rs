//! What some agents' entries were in earlier versions of the trust.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hopseal_core::{Agent, AgentId, Trust};
use hopseal_evidence::Body;

use crate::error::Error;
use crate::logs::index;
use crate::logs::record_log::RecordLog;

/// An agent's entries, oldest first. Each has the position from which it held, and is `None` for a removal.
type Entries = Vec<(u64, Option<Arc<Agent>>)>;

pub(super) struct Versions {
    agents: BTreeMap<AgentId, Entries>,
    /// The positions at which a version was whole.
    versions: Vec<u64>,
}

impl Versions {
    /// Every version that the instance's own log has.
    pub(super) async fn read(log: &RecordLog, agents: &BTreeSet<&AgentId>) -> Result<Self, Error> {
        let mut versions =
            Self { agents: agents.iter().map(|id| ((*id).clone(), Vec::new())).collect(), versions: vec![] };
        if agents.is_empty() {
            return Ok(versions);
        }
        let keys: Vec<_> = agents.iter().map(|id| index::agent_key(id)).collect();
        let mut positions = log.raw.lists(&keys).await?.concat();
        positions.sort_unstable();
        for (position, record) in log.records(&positions).await? {
            if let Body::Trust { id, agent, .. } = record.body {
                versions.agents.entry(id).or_default().push((position, agent));
            }
        }
        versions.versions = log.raw.lists(&[index::SETTLED.to_vec()]).await?.concat();
        Ok(versions)
    }

    /// One version: what a file held before it was edited.
    pub(super) fn of_file(file: &Trust, agents: &BTreeSet<&AgentId>) -> Self {
        let agents = agents.iter().map(|id| ((*id).clone(), vec![(0, file.agent(id).cloned())]));
        Self { agents: agents.collect(), versions: vec![0] }
    }

    /// The agents that it tells of.
    pub(super) fn agents(&self) -> impl Iterator<Item = &AgentId> {
        self.agents.keys()
    }

    /// Every entry that an agent has had, oldest first.
    pub(super) fn entries_of(&self, id: &AgentId) -> impl DoubleEndedIterator<Item = &Agent> {
        self.agents.get(id).into_iter().flatten().filter_map(|(_, entry)| entry.as_deref())
    }

    /// Whether there was a version in which every agent's entry `fits`.
    pub(super) fn has_version(&self, fits: impl Fn(&AgentId, Option<&Agent>) -> bool) -> bool {
        self.versions.iter().any(|version| {
            self.agents.iter().all(|(id, entries)| {
                let entry = entries.iter().rfind(|(position, _)| position <= version);
                fits(id, entry.and_then(|(_, entry)| entry.as_deref()))
            })
        })
    }
}
