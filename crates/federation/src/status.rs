//! Statuses, and the doubts behind them: what is on record that could change a branch's story. Mere noise raises none.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use hopseal_core::{Branch, BranchStatus, Claims, Hash, Reason, Standing, Timestamp, Trust};

use crate::Trail;
use crate::entry::Entry;

impl Trail {
    /// The status of its worst branch, without the cost of a whole [`Trail::view`].
    pub fn status(&self, trust: &Trust) -> BranchStatus {
        if self.forked_branches().next().is_some() {
            BranchStatus::Forked
        } else if !self.doubts(trust).is_empty() {
            BranchStatus::ProvenanceUnconfirmed
        } else if self.has_placed() {
            BranchStatus::Confirmed
        } else {
            BranchStatus::Empty
        }
    }

    pub(crate) fn forked_branches(&self) -> impl Iterator<Item = &Branch> {
        let second_arms = self.entries.iter().filter(|entry| entry.decision.reason == Some(Reason::Fork));
        let opened_twice = self.entitlements.branches().filter(|branch| self.entitlements.grants(branch).len() > 1);
        second_arms.map(|entry| &entry.branch).chain(opened_twice)
    }

    /// Each doubt as a sentence, with the branch that it concerns.
    pub(crate) fn doubts(&self, trust: &Trust) -> Vec<(&Branch, String)> {
        let closing = self.members.iter().filter(|placed| placed.closes);
        let closed = &closing.map(|placed| &self.entries[placed.arrival].branch).collect();
        let held = self.quarantine.held.iter().map(|(arrival, held)| (&self.entries[*arrival], &**held.claims()));
        let held = held
            .filter(|(entry, hop)| self.held_raises_doubt(entry, hop, trust, closed))
            .map(|(entry, hop)| (&entry.branch, self.explain(entry, Some(hop))));

        let placed = || self.members.iter().map(|placed| &self.entries[placed.arrival]);
        let stolen = placed().filter_map(|entry| {
            let Entry { author, kid, hash, .. } = entry;
            let revoked = Timestamp::from_seconds(trust.agent(author)?.key(kid)?.revoked?);
            (entry.first_seen >= revoked).then(|| {
                let hash = hash.short();
                (
                    &entry.branch,
                    format!(
                        "{author}'s hop {hash} was first seen after {revoked}, since when its key {kid} is revoked"
                    ),
                )
            })
        });

        let swappable = self.swappable();
        let swapped =
            placed().filter(|entry| entry.decision.reason.is_none() && swappable.contains(&entry.hash)).map(|entry| {
                let (author, hash) = (&entry.author, entry.hash.short());
                (
                    &entry.branch,
                    format!("{author}'s hop {hash} names no branch, and may have changed places with a sibling's"),
                )
            });
        held.chain(stolen).chain(swapped).collect()
    }

    fn held_raises_doubt(&self, entry: &Entry, hop: &Claims, trust: &Trust, closed: &HashSet<&Branch>) -> bool {
        match entry.decision.reason {
            Some(Reason::MissingPredecessor) => {
                trust.standing(hop) == Standing::Good && self.could_yet_extend(entry, closed)
            }
            Some(Reason::UnknownSigner | Reason::KeyNotValid | Reason::OutsideTenant) => {
                let slot = entry.prev.and_then(|prev| self.members.get(&prev)?.slot(&entry.branch));
                !slot.is_some_and(|slot| slot.filled)
            }
            _ => true,
        }
    }

    fn could_yet_extend(&self, entry: &Entry, closed: &HashSet<&Branch>) -> bool {
        let grants = self.entitlements.grants(&entry.branch);
        if !grants.is_empty() {
            return grants.iter().any(|grant| grant.entitled.contains(&entry.author));
        }
        let mut ancestors = std::iter::successors(entry.branch.parent(), Branch::parent);
        ancestors
            .find(|branch| !self.entitlements.grants(branch).is_empty())
            .is_none_or(|opened| !closed.contains(&opened))
    }

    /// Unbound contents that, like another with the same predecessor, came under a known key on several candidates.
    fn swappable(&self) -> HashSet<Hash> {
        let mut seen_on: BTreeMap<Hash, BTreeMap<Hash, BTreeSet<&Branch>>> = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.bound_to.is_none() && entry.ever_checked) {
            let Some(prev) = entry.prev else { continue };
            if self
                .members
                .get(&prev)
                .and_then(|placed| placed.slot(&entry.branch))
                .is_some_and(|slot| slot.admits(&entry.author))
            {
                seen_on.entry(prev).or_default().entry(entry.hash).or_default().insert(&entry.branch);
            }
        }
        let wanderers = seen_on.into_values().map(|siblings| {
            siblings.into_iter().filter(|(_, branches)| branches.len() > 1).map(|(hash, _)| hash).collect::<Vec<_>>()
        });
        wanderers.filter(|hashes| hashes.len() > 1).flatten().collect()
    }
}
