//! The membership set: which content is placed, and where.

use foldhash::HashMap;
use hopseal_core::Hash;
use serde::{Deserialize, Serialize};

use crate::entitlement::Slots;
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

impl Membership {
    pub(crate) fn get(&self, hash: &Hash) -> Option<&Placed> {
        self.by_hash.get(hash).map(|&at| &self.in_order[at])
    }

    pub(crate) fn contains(&self, hash: &Hash) -> bool {
        self.by_hash.contains_key(hash)
    }

    pub(crate) fn get_mut(&mut self, hash: &Hash) -> Option<&mut Placed> {
        self.by_hash.get(hash).map(|&at| &mut self.in_order[at])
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
