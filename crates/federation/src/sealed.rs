//! A trail as bytes, for a cache to move out of memory. Reading them back is much faster than repeating the steps.

use hopseal_core::{Branch, Decision, Delivery, Hop, Reason, TrailId, Trust, Vetted};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::Trail;
use crate::entry::Arrival;
use crate::membership::Placed;
use crate::quarantine::Held;

#[derive(Serialize, Deserialize)]
enum StoredHeld<'a> {
    #[serde(borrow)]
    Vetted(&'a Bytes),
    /// Its signature is checked again before its next decision.
    Delivery(Branch, [&'a Bytes; 3]),
    Unloaded,
}

/// A [`Decision`] in a form that can be read back, which its own serialisation for people can't.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Decision")]
pub(crate) struct PlainDecision {
    reason: Option<Reason>,
    signature_checked: bool,
}

impl Trail {
    /// Bytes for [`Trail::unstow`], of use only to this process; `None` if it has to be restored from its steps.
    pub fn stow(&self) -> Option<Vec<u8>> {
        if self.has_skipped {
            return None;
        }
        let Self {
            id, entries, members, entitlements, quarantine, unplaced, steps, footprint, weight, is_lean, ..
        } = self;
        let footprint = footprint - quarantine.held.values().map(Held::footprint).sum::<usize>();
        let placed = Vec::from_iter(members.iter());
        let unplaced = Vec::from_iter(unplaced.values());
        let all = (id, (steps, footprint, weight, is_lean, entries, entitlements), placed, unplaced);
        let mut bytes = postcard::to_io(&all, Vec::with_capacity(self.footprint / 2)).ok()?;
        for (arrival, held) in &quarantine.held {
            let (sealed, delivery) = match held {
                Held::Vetted(vetted) => (vetted.stow(), vetted.delivery()),
                Held::Restored(delivery) => (None, Some(delivery.clone())),
                Held::Unloaded => (None, None),
            };
            let stored = match &delivery {
                Some(delivery) => {
                    StoredHeld::Delivery(delivery.branch().clone(), delivery.hop().parts().map(Bytes::new))
                }
                None if matches!(held, Held::Unloaded) => StoredHeld::Unloaded,
                None => StoredHeld::Vetted(Bytes::new(sealed.as_ref()?)),
            };
            bytes = postcard::to_io(&(arrival, stored), bytes).ok()?;
        }
        Some(bytes)
    }

    /// Reads what [`Trail::stow`] wrote; `None` if it has to be restored from its steps, as after some changes of `trust`.
    pub fn unstow(bytes: &[u8], trust: &Trust) -> Option<Self> {
        let ((id, own, placed, unplaced), mut rest): ((TrailId, _, Vec<Placed>, Vec<Arrival>), _) =
            postcard::take_from_bytes(bytes).ok()?;
        let (steps, footprint, weight, is_lean, entries, entitlements) = own;
        let mut trail = Self { steps, footprint, weight, is_lean, entries, entitlements, ..Self::new(id) };
        for placed in placed {
            trail.members.insert(trail.entries.get(placed.arrival)?.hash, placed);
        }
        trail.unplaced.reserve(unplaced.len());
        for arrival in unplaced {
            let entry = trail.entries.get(arrival)?;
            trail.unplaced.insert((entry.branch.clone(), entry.fingerprint), arrival);
        }
        while !rest.is_empty() {
            let (arrival, stored): (Arrival, _);
            ((arrival, stored), rest) = postcard::take_from_bytes(rest).ok()?;
            let held = match stored {
                StoredHeld::Vetted(bytes) => Held::Vetted(Vetted::unstow(bytes, trust)?),
                StoredHeld::Unloaded => Held::Unloaded,
                StoredHeld::Delivery(branch, parts) => {
                    Held::Restored(Delivery::new(branch, Hop::from_parts(parts.map(|part| &**part)).ok()?).ok()?)
                }
            };
            trail.entries.get(arrival)?;
            trail.hold(arrival, held);
        }
        trail.quarantine.woken.clear();
        Some(trail)
    }
}
