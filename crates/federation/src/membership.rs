//! The membership set: which content is placed, and where.

use foldhash::HashMap;
use hopseal_core::{Branch, Hash};
use serde::{Deserialize, Serialize};

use crate::entitlement::{Slot, Slots};
use crate::entry::Arrival;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub(crate) arrival: Arrival,
    pub(crate) closes: bool,
    pub(crate) slots: Slots,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Membership {
    in_order: Vec<Placed>,
    by_hash: HashMap<Hash, usize>,
}

impl Placed {
    pub(crate) fn slot(&self, branch: &Branch) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.branch == *branch)
    }
}

impl Membership {
    pub(crate) fn get(&self, hash: &Hash) -> Option<&Placed> {
        self.by_hash.get(hash).map(|&at| &self.in_order[at])
    }

    pub(crate) fn contains(&self, hash: &Hash) -> bool {
        self.by_hash.contains_key(hash)
    }

    pub(crate) fn slot_mut(&mut self, prev: &Hash, branch: &Branch) -> Option<&mut Slot> {
        self.in_order[*self.by_hash.get(prev)?].slots.iter_mut().find(|slot| slot.branch == *branch)
    }

    pub(crate) fn insert(&mut self, hash: Hash, placed: Placed) {
        self.by_hash.insert(hash, self.in_order.len());
        self.in_order.push(placed);
    }

    /// In order of placing, so each comes after all that it builds on.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &Placed> {
        self.in_order.iter()
    }
}
