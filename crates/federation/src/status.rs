//! Statuses, and the doubts behind them. A doubt is something on record that could change which hops a branch has.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use hopseal_core::{Branch, BranchStatus, Claims, Hash, Reason, Standing, Timestamp, Trust};

use crate::Trail;
use crate::entry::{Arrival, Entry};

/// Why a delivery puts its branch in doubt.
#[derive(Clone, Copy)]
pub(crate) enum Doubt {
    Held,
    /// Its key is revoked since this time, and the hop was first seen at or after it.
    Revoked(Timestamp),
    Swappable,
}

impl Trail {
    /// The status of its worst branch, without the cost of a whole [`Trail::view`].
    pub fn status(&self, trust: &Trust) -> BranchStatus {
        if self.entitlements.reopened() > 0
            || self.entries.iter().any(|entry| entry.decision.reason == Some(Reason::Fork))
        {
            BranchStatus::Forked
        } else if !self.doubts(trust).is_empty() {
            BranchStatus::ProvenanceUnconfirmed
        } else if self.has_placed() {
            BranchStatus::Confirmed
        } else {
            BranchStatus::Empty
        }
    }

    /// Each doubt, with the delivery that raises it.
    pub(crate) fn doubts(&self, trust: &Trust) -> Vec<(Arrival, Doubt)> {
        let closing = self.members.iter().filter(|placed| placed.closes);
        let closed = closing.map(|placed| &self.entries[placed.arrival].branch).collect();
        let mut doubts = Vec::new();
        for (arrival, held) in &self.quarantine.held {
            if self.held_raises_doubt(&self.entries[*arrival], held.claims().map(AsRef::as_ref), trust, &closed) {
                doubts.push((*arrival, Doubt::Held));
            }
        }

        let placed = || self.members.iter().map(|placed| (placed.arrival, &self.entries[placed.arrival]));
        doubts.extend(placed().filter_map(|(arrival, entry)| {
            let revoked = Timestamp::from_seconds(trust.agent(&entry.author)?.key(&entry.kid)?.revoked?);
            (entry.first_seen >= revoked).then_some((arrival, Doubt::Revoked(revoked)))
        }));

        let swappable = self.swappable();
        let swapped = placed().filter(|(_, entry)| entry.decision.reason.is_none() && swappable.contains(&entry.hash));
        doubts.extend(swapped.map(|(arrival, _)| (arrival, Doubt::Swappable)));
        doubts
    }

    /// A doubt as a sentence.
    pub(crate) fn describe(&self, arrival: Arrival, doubt: Doubt) -> String {
        let entry @ Entry { author, kid, .. } = &self.entries[arrival];
        let hash = entry.hash.short();
        match doubt {
            Doubt::Held => self.explain(entry, self.held_claims(arrival)),
            Doubt::Revoked(since) => {
                format!("{author}'s hop {hash} was first seen after {since}, since when its key {kid} is revoked")
            }
            Doubt::Swappable => {
                format!("{author}'s hop {hash} names no branch, and may have changed places with a sibling's")
            }
        }
    }

    /// `hop` is `None` only if its key is unknown.
    fn held_raises_doubt(&self, entry: &Entry, hop: Option<&Claims>, trust: &Trust, closed: &HashSet<&Branch>) -> bool {
        match entry.decision.reason {
            Some(Reason::MissingPredecessor) => {
                hop.is_some_and(|hop| trust.standing(hop) == Standing::Good) && self.could_yet_extend(entry, closed)
            }
            Some(Reason::UnknownSigner | Reason::KeyNotValid | Reason::OutsideTenant) => {
                !self.slot_of(entry).is_some_and(|slot| slot.filled)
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

    /// The unbound hops that may have changed places: two or more with one predecessor, each delivered under a known
    /// key on several of its candidate branches.
    fn swappable(&self) -> HashSet<Hash> {
        let mut seen_on: BTreeMap<Hash, BTreeMap<Hash, BTreeSet<&Branch>>> = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.bound_to.is_none() && entry.ever_checked) {
            let Some(prev) = entry.prev else { continue };
            if self.slot_of(entry).is_some_and(|slot| slot.admits(&entry.author)) {
                seen_on.entry(prev).or_default().entry(entry.hash).or_default().insert(&entry.branch);
            }
        }
        let wanderers = seen_on.into_values().map(|siblings| {
            siblings.into_iter().filter(|(_, branches)| branches.len() > 1).map(|(hash, _)| hash).collect::<Vec<_>>()
        });
        wanderers.filter(|hashes| hashes.len() > 1).flatten().collect()
    }
}
