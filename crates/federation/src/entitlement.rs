//! The entitlement map: which agents may extend which branch, by the hop that opened it.

use std::sync::Arc;

use foldhash::HashMap;
use hopseal_core::{AgentId, Branch, Claims, Hash};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A branch that may follow one placed hop. At most one accepted hop ever fills it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) branch: Branch,
    /// As named by the `open` that this slot descends from.
    pub(crate) entitled: Arc<[AgentId]>,
    pub(crate) filled: bool,
}

/// Most hops have one, which then needs no allocation of its own.
pub(crate) type Slots = SmallVec<[Slot; 1]>;

impl Slot {
    /// Where a root goes: its author alone is entitled to `main`.
    pub(crate) fn of_root(root: &Claims) -> Self {
        Self { branch: Branch::MAIN, entitled: [root.author().clone()].into(), filled: false }
    }

    pub(crate) fn admits(&self, agent: &AgentId) -> bool {
        self.entitled.contains(agent)
    }

    /// The slots that come into being when `hop` is placed in this one.
    pub(crate) fn successors(&self, hop: &Claims) -> Slots {
        let own = (!hop.closes()).then(|| Self { filled: false, ..self.clone() });
        // A delivery's names and depth were checked when it was parsed, so no child is left out here.
        let children = hop.opens().iter().filter_map(|opening| {
            let branch = self.branch.child(opening.name()).ok()?;
            Some(Self { branch, entitled: opening.agents().clone(), filled: false })
        });
        let mut slots = Slots::with_capacity(usize::from(own.is_some()) + hop.opens().len());
        slots.extend(own.into_iter().chain(children));
        slots
    }
}

/// One placed hop's opening of a branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) opener: Hash,
    pub(crate) entitled: Arc<[AgentId]>,
}

/// Every opened branch with its grants. More than one grant is a fork.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Entitlements(HashMap<Branch, SmallVec<[Grant; 1]>>);

impl Entitlements {
    pub(crate) fn grant(&mut self, slot: &Slot, opener: Hash) {
        let grants = self.0.entry(slot.branch.clone()).or_default();
        grants.push(Grant { opener, entitled: slot.entitled.clone() });
    }

    pub(crate) fn grants(&self, branch: &Branch) -> &[Grant] {
        self.0.get(branch).map_or(&[], SmallVec::as_slice)
    }

    pub(crate) fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.0.keys()
    }
}
