//! The decision table. It exists only here: ingest, promotion and the verifier all come through [`decide`].
//!
//! Rows 1 and 2 lie behind its argument: a [`Vetted`] delivery is well-formed, and its signature hasn't failed.

use hopseal_core::{Decision, Reason, Standing, Vetted};

use crate::Trail;
use crate::entitlement::Slot;

pub(crate) fn decide(trail: &Trail, vetted: &Vetted) -> Decision {
    let standing = vetted.standing();
    Decision {
        reason: first_row_that_applies(trail, vetted, standing),
        signature_checked: standing != Standing::UnknownKey,
    }
}

fn first_row_that_applies(trail: &Trail, vetted: &Vetted, standing: Standing) -> Option<Reason> {
    let (branch, hop) = (vetted.branch(), vetted.claims());

    // Rows 3 and 4.
    if let Some(original) = trail.placed_entry(&hop.hash()) {
        let is_same = standing != Standing::UnknownKey || original.fingerprint == hop.fingerprint();
        let as_before = original.decision.reason.unwrap_or(Reason::Duplicate);
        return Some(if original.branch == *branch && is_same { as_before } else { Reason::Replay });
    }
    // Row 5.
    if hop.bound_to().is_some_and(|bound| bound != branch) {
        return Some(Reason::WrongBranch);
    }
    // Row 6.
    let of_root;
    let slots = match hop.prev().map(|prev| trail.members.get(&prev)) {
        Some(Some(predecessor)) => &predecessor.slots[..],
        Some(None) => return Some(Reason::MissingPredecessor),
        None => {
            of_root = [Slot::of_root(hop)];
            &of_root
        }
    };
    // Row 7.
    let Some(slot) = slots.iter().find(|slot| slot.branch == *branch) else {
        return Some(Reason::BrokenLink);
    };
    // Row 8.
    if !slot.admits(hop.author()) {
        return Some(Reason::NotEntitled);
    }
    // Rows 9 to 11.
    match standing {
        Standing::UnknownKey => return Some(Reason::UnknownSigner),
        Standing::Revoked | Standing::OutsideValidity => return Some(Reason::KeyNotValid),
        Standing::OutsideTenant => return Some(Reason::OutsideTenant),
        Standing::Good => {}
    }
    // Row 12.
    if !hop.joins().iter().all(|joined| trail.members.contains(joined)) {
        return Some(Reason::MissingJoin);
    }
    // Rows 13 and 15, for a bound hop.
    let (None, Some(prev)) = (hop.bound_to(), hop.prev()) else {
        return slot.filled.then_some(Reason::Fork);
    };
    // Rows 13 to 15, for an unbound one. A filled slot is claimed by different content, or row 3 or 4 had applied.
    let mut open_siblings =
        slots.iter().filter(|other| !other.filled && other.branch != *branch && other.admits(hop.author()));
    if slot.filled {
        return Some(if open_siblings.next().is_some() { Reason::SiblingUnreconciled } else { Reason::Fork });
    }
    let unclaimed =
        open_siblings.any(|other| !trail.quarantine.is_claimed_by_another(prev, &other.branch, &hop.hash()));
    unclaimed.then_some(Reason::SiblingUnreconciled)
}
