//! After a revocation: what did the key sign, and what was built on that?

use std::collections::BTreeSet;

use foldhash::HashMap;
use hopseal_core::{AgentId, Branch, Hash, KeyId, Reason, Timestamp, TrailId};
use serde::Serialize;

use crate::History;

/// What one key signed in one trail since some time, and what depends on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exposure {
    /// Which trail.
    #[serde(flatten)]
    pub trail: TrailId,
    /// The placed hops that the key signed.
    pub hops: Vec<ExposedHop>,
    /// The branches with a placed hop that follows or joins one of them, at any distance.
    pub built_on: BTreeSet<Branch>,
}

/// One hop of an [`Exposure`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExposedHop {
    /// Its content hash.
    pub hash: Hash,
    /// Where it is placed.
    pub branch: Branch,
    /// When the instance first saw it.
    pub first_seen: Timestamp,
    /// The time that it claims.
    pub claimed_time: Timestamp,
}

impl History {
    /// The placed hops of this key that the instance first saw at or after `since`. A thief sets the hop's own clock,
    /// so only ours counts.
    pub fn exposure(&self, agent: &AgentId, kid: &KeyId, since: Timestamp) -> Option<Exposure> {
        let (mut hops, mut dependants) = (Vec::new(), HashMap::<Hash, Vec<_>>::default());
        for branch in &self.view.branches {
            let second_arms = branch.rejected.iter().filter(|delivery| delivery.decision.reason == Some(Reason::Fork));
            for placed in branch.hops.iter().chain(second_arms) {
                let hop = self.delivery(placed.number)?.hop();
                for basis in hop.joins().iter().copied().chain(hop.prev()) {
                    dependants.entry(basis).or_default().push((placed.hash, &branch.branch));
                }
                if (&placed.author, &placed.kid) == (agent, kid) && placed.first_seen >= since {
                    let (first_seen, claimed_time) = (placed.first_seen, hop.claimed_time());
                    hops.push(ExposedHop {
                        hash: placed.hash,
                        branch: branch.branch.clone(),
                        first_seen,
                        claimed_time,
                    });
                }
            }
        }
        let (mut tainted, mut built_on): (Vec<_>, _) = (hops.iter().map(|hop| hop.hash).collect(), BTreeSet::new());
        while let Some(hash) = tainted.pop() {
            for (dependant, branch) in dependants.remove(&hash).unwrap_or_default() {
                built_on.insert(branch.clone());
                tainted.push(dependant);
            }
        }
        (!hops.is_empty()).then(|| Exposure { trail: self.view.id.clone(), hops, built_on })
    }
}
