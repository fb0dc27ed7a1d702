//! After a revocation: what did the key sign, and what was built on that?

use std::collections::BTreeSet;

use foldhash::HashMap;
use hopseal_api::trust::{ExposedHop, Exposure};
use hopseal_core::{AgentId, Branch, Hash, KeyId, Reason, Timestamp, TrailId};

use super::history::History;

impl History {
    /// The placed hops of this key that the instance first saw at or after `since`. A thief sets the hop's own clock,
    /// so only ours counts.
    pub fn exposure(&self, agent: &AgentId, kid: &KeyId, since: Timestamp) -> Option<Exposure> {
        let mut search = ExposureSearch::new(agent, kid, since);
        search.read(self);
        search.finish(&self.view.id)
    }
}

/// Works out [`History::exposure`] across the parts of a trail.
pub struct ExposureSearch {
    agent: AgentId,
    kid: KeyId,
    since: Timestamp,
    hops: Vec<ExposedHop>,
    dependants: HashMap<Hash, Vec<(Hash, Branch)>>,
}

impl ExposureSearch {
    /// For what this key signed since this time.
    pub fn new(agent: &AgentId, kid: &KeyId, since: Timestamp) -> Self {
        Self { agent: agent.clone(), kid: kid.clone(), since, hops: Vec::new(), dependants: HashMap::default() }
    }

    /// Takes a trail, or its next part. After the last part, it gives the trail's exposure and starts afresh.
    pub fn add(&mut self, history: &History) -> Option<Exposure> {
        self.read(history);
        let is_last = history.view.part.is_none_or(|part| part.number == part.of);
        is_last.then(|| self.finish(&history.view.id)).flatten()
    }

    fn read(&mut self, history: &History) {
        for branch in &history.view.branches {
            let second_arms = branch.rejected.iter().filter(|delivery| delivery.decision.reason == Some(Reason::Fork));
            for placed in branch.hops.iter().chain(second_arms) {
                let Some(hop) = history.delivery(placed.number).map(|delivery| delivery.hop()) else { continue };
                for basis in hop.joins().iter().copied().chain(hop.prev()) {
                    self.dependants.entry(basis).or_default().push((placed.hash, branch.branch.clone()));
                }
                if (&placed.author, &placed.kid) == (&self.agent, &self.kid) && placed.first_seen >= self.since {
                    self.hops.push(ExposedHop {
                        hash: placed.hash,
                        branch: branch.branch.clone(),
                        first_seen: placed.first_seen,
                        claimed_time: hop.claimed_time(),
                    });
                }
            }
        }
    }

    fn finish(&mut self, trail: &TrailId) -> Option<Exposure> {
        let hops = std::mem::take(&mut self.hops);
        let mut dependants = std::mem::take(&mut self.dependants);
        let mut tainted: Vec<_> = hops.iter().map(|hop| hop.hash).collect();
        let mut built_on = BTreeSet::new();
        while let Some(hash) = tainted.pop() {
            for (dependant, branch) in dependants.remove(&hash).unwrap_or_default() {
                built_on.insert(branch);
                tainted.push(dependant);
            }
        }
        (!hops.is_empty()).then(|| Exposure { trail: trail.clone(), hops, built_on })
    }
}
