//! Held deliveries, indexed by what they wait for, so that a change wakes only those that it could move.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use hopseal_core::{Branch, Claims, Delivery, Hash, Reason, Vetted};
use smallvec::SmallVec;

use crate::entry::{Arrival, Entry};

#[derive(Clone, Debug)]
pub(crate) enum Held {
    Vetted(Vetted),
    /// Loaded from the log. A stored verdict proves nothing, so the signature is checked again before the next
    /// decision.
    Restored(Delivery),
    /// Under an unknown key, in a [lean](crate::Trail::lean) trail, without its bytes. Its entry is enough for rows 3
    /// to 9.
    Unloaded,
}

impl Held {
    pub(crate) fn claims(&self) -> Option<&Arc<Claims>> {
        match self {
            Self::Vetted(vetted) => Some(vetted.claims()),
            Self::Restored(delivery) => Some(delivery.hop().claims()),
            Self::Unloaded => None,
        }
    }

    pub(crate) fn footprint(&self) -> usize {
        let own = match self {
            Self::Vetted(vetted) => vetted.footprint(),
            Self::Restored(delivery) => delivery.hop().footprint(),
            Self::Unloaded => 0,
        };
        own + 2 * size_of::<Self>() + size_of::<(Hash, Vec<Arrival>)>() * 2 * (2 + self.joins().len())
    }

    fn joins(&self) -> &[Hash] {
        self.claims().map_or(&[], |hop| hop.joins())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Quarantine {
    pub(crate) held: BTreeMap<Arrival, Held>,
    /// The deliveries that wait for this content to be placed. Some may have left quarantine since.
    awaiting_hop: HashMap<Hash, SmallVec<[Arrival; 2]>>,
    /// The deliveries that wait for a change in the slots that follow this hop.
    awaiting_slots: HashMap<Hash, BTreeSet<Arrival>>,
    /// For each slot, the contents that are held for it at row 12 or 14, and by how many deliveries.
    claims: HashMap<(Hash, Branch), HashMap<Hash, usize>>,
    /// Who is to be decided again.
    pub(crate) woken: BTreeSet<Arrival>,
}

impl Quarantine {
    pub(crate) fn hold(&mut self, arrival: Arrival, entry: &Entry, held: Held, is_placed: impl Fn(&Hash) -> bool) {
        let awaited = held.joins().iter().copied().chain(entry.prev).chain([entry.hash]);
        for hash in awaited.filter(|hash| !is_placed(hash)) {
            self.awaiting_hop.entry(hash).or_default().push(arrival);
        }
        self.held.insert(arrival, held);
    }

    pub(crate) fn hop_placed(&mut self, entry: &Entry) {
        if !self.awaiting_hop.is_empty() {
            self.woken.extend(self.awaiting_hop.remove(&entry.hash).unwrap_or_default());
        }
    }

    pub(crate) fn slots_changed(&mut self, prev: &Hash) {
        self.woken.extend(self.awaiting_slots.get(prev).into_iter().flatten());
    }

    /// Whether content other than `hash` is held for this slot.
    pub(crate) fn is_claimed_by_another(&self, prev: Hash, branch: &Branch, hash: &Hash) -> bool {
        self.claims.get(&(prev, branch.clone())).is_some_and(|claims| claims.keys().any(|claim| claim != hash))
    }

    /// Enters the claim that `entry` makes by its present decision, if it makes one.
    pub(crate) fn claim(&mut self, arrival: Arrival, entry: &Entry) {
        let Some(prev) = claimed_prev(entry) else { return };
        let claims = self.claims.entry((prev, entry.branch.clone())).or_default();
        let copies = claims.entry(entry.hash).or_default();
        *copies += 1;
        // Once two contents claim the slot, every delivery sees a claim by other content, so a third wakes nobody.
        if *copies == 1 && claims.len() <= 2 {
            self.slots_changed(&prev);
        }
        if entry.decision.reason == Some(Reason::SiblingUnreconciled) {
            self.awaiting_slots.entry(prev).or_default().insert(arrival);
        }
    }

    /// Undoes [`Self::claim`]. Nobody is woken, since fewer claims release no one.
    pub(crate) fn withdraw_claim(&mut self, arrival: Arrival, entry: &Entry) {
        let Some(prev) = claimed_prev(entry) else { return };
        if let Some(waiting) = self.awaiting_slots.get_mut(&prev) {
            waiting.remove(&arrival);
        }
        let Some(claims) = self.claims.get_mut(&(prev, entry.branch.clone())) else { return };
        match claims.get_mut(&entry.hash) {
            Some(copies) if *copies > 1 => *copies -= 1,
            _ => {
                claims.remove(&entry.hash);
            }
        }
    }
}

fn claimed_prev(entry: &Entry) -> Option<Hash> {
    entry.prev.filter(|_| matches!(entry.decision.reason, Some(Reason::MissingJoin | Reason::SiblingUnreconciled)))
}
