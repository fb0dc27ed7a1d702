//! The entitlement map: which agents may extend which branch, according to the hop that opened it.
//!
//! An opened branch is kept as its name below its parent. Its path can be thousands of times longer than the text
//! that opens it, so paths are built only to be shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use hopseal_core::{AgentId, Branch, Claims};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::entry::Arrival;

/// A branch that may follow one placed hop. At most one accepted hop ever fills it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Slot {
    /// The name of a branch that the hop opens. It is empty for the hop's own branch.
    pub(crate) name: SmolStr,
    /// The agents named by the `open` that this slot descends from.
    pub(crate) entitled: Arc<[AgentId]>,
    pub(crate) filled: bool,
}

/// Most hops have one, which then needs no allocation of its own.
pub(crate) type Slots = SmallVec<[Slot; 1]>;

impl Slot {
    /// Where a root goes: its author alone is entitled to `main`.
    pub(crate) fn of_root(root: &Claims) -> Self {
        Self { name: SmolStr::default(), entitled: [root.author().clone()].into(), filled: false }
    }

    /// Where the slot for `branch` is, among the slots of a hop on `home`.
    pub(crate) fn position(slots: &[Self], home: &Branch, branch: &Branch) -> Option<usize> {
        let rest = branch.as_str().strip_prefix(home.as_str())?;
        let name = if rest.is_empty() { rest } else { rest.strip_prefix('/')? };
        slots.iter().position(|slot| slot.name == name)
    }

    /// Its branch, if its hop is on `home`.
    pub(crate) fn branch(&self, home: &Branch) -> Branch {
        // The empty name is the only one that fails: names and depth were checked when the delivery was parsed.
        home.child(&self.name).unwrap_or_else(|_| home.clone())
    }

    pub(crate) fn is_opened(&self) -> bool {
        !self.name.is_empty()
    }

    pub(crate) fn admits(&self, agent: &AgentId) -> bool {
        self.entitled.contains(agent)
    }

    /// The slots that come into being when `hop` is placed in this one.
    pub(crate) fn successors(&self, hop: &Claims) -> Slots {
        let mut slots = Slots::with_capacity(usize::from(!hop.closes()) + hop.opens().len());
        if !hop.closes() {
            slots.push(Self { name: SmolStr::default(), entitled: self.entitled.clone(), filled: false });
        }
        let mut entitled = &self.entitled;
        for opening in hop.opens() {
            // A fan-out usually names the same agents on every branch, and then they share one list.
            if opening.agents() != entitled {
                entitled = opening.agents();
            }
            slots.push(Self { name: opening.name().into(), entitled: entitled.clone(), filled: false });
        }
        slots
    }
}

/// One placed hop's opening of a branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) opener: Arrival,
    pub(crate) entitled: Arc<[AgentId]>,
}

type Grants = SmallVec<[Grant; 1]>;

/// Every opened branch with its grants. More than one grant is a fork.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Entitlements {
    main: Option<Grant>,
    by_parent: HashMap<Branch, BTreeMap<SmolStr, Grants>>,
    /// How many branches have more than one grant.
    reopened: usize,
}

impl Entitlements {
    pub(crate) fn grant_main(&mut self, slot: &Slot, opener: Arrival) {
        self.main = Some(Grant { opener, entitled: slot.entitled.clone() });
    }

    /// Enters the branches that a hop on `home` opens. Returns roughly the memory that this adds.
    pub(crate) fn grant(&mut self, home: &Branch, slots: &[Slot], opener: Arrival) -> usize {
        if !slots.iter().any(Slot::is_opened) {
            return 0;
        }
        let children = self.by_parent.entry(home.clone()).or_default();
        let mut bytes = 0;
        let mut previous = None;
        for slot in slots.iter().filter(|slot| slot.is_opened()) {
            let grants = children.entry(slot.name.clone()).or_default();
            grants.push(Grant { opener, entitled: slot.entitled.clone() });
            self.reopened += usize::from(grants.len() == 2);

            // A B-tree's nodes are about half full.
            bytes += 2 * size_of::<(SmolStr, Grants)>() + slot.name.len();
            if previous.replace(&slot.entitled).is_none_or(|list| !Arc::ptr_eq(list, &slot.entitled)) {
                bytes += slot.entitled.iter().map(|agent| 48 + agent.as_str().len()).sum::<usize>();
            }
        }
        bytes
    }

    pub(crate) fn grants(&self, branch: &Branch) -> &[Grant] {
        let Some(parent) = branch.parent() else { return self.main.as_slice() };
        let grants = self.by_parent.get(&parent).and_then(|children| children.get(branch.name()));
        grants.map_or(&[], SmallVec::as_slice)
    }

    /// The first of a hop's slots whose branch another hop opens too.
    pub(crate) fn first_reopened<'s>(&self, home: &Branch, slots: &'s [Slot]) -> Option<&'s Slot> {
        if self.reopened == 0 {
            return None;
        }
        let children = self.by_parent.get(home)?;
        slots.iter().find(|slot| children.get(&slot.name).is_some_and(|grants| grants.len() > 1))
    }

    /// How many branches are opened.
    pub(crate) fn opened(&self) -> usize {
        usize::from(self.main.is_some()) + self.by_parent.values().map(BTreeMap::len).sum::<usize>()
    }

    /// How many branches are opened more than once.
    pub(crate) fn reopened(&self) -> usize {
        self.reopened
    }
}
