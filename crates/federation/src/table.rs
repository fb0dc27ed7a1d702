//! The decision table. It exists only here: ingest, promotion and the verifier all come through it. Only
//! [`decide`] can accept.
//!
//! Rows 1 and 2 lie behind its argument: a [`Vetted`] delivery is well-formed, and its signature hasn't failed.

use hopseal_core::{AgentId, Branch, Decision, Hash, Reason, Standing, Vetted};

use crate::Trail;
use crate::entitlement::Slot;
use crate::entry::Entry;

/// What rows 3 to 8 ask of a delivery.
struct Position<'a> {
    branch: &'a Branch,
    hash: Hash,
    fingerprint: Hash,
    prev: Option<Hash>,
    bound_to: Option<&'a Branch>,
    author: &'a AgentId,
    is_key_known: bool,
}

/// The slots that follow a delivery's predecessor.
struct Following<'a> {
    /// The predecessor's branch.
    home: &'a Branch,
    slots: &'a [Slot],
    /// The one on the delivery's branch.
    own: &'a Slot,
}

pub(crate) fn decide(trail: &Trail, vetted: &Vetted) -> Decision {
    let standing = vetted.standing();
    Decision {
        reason: first_row_that_applies(trail, vetted, standing),
        signature_checked: standing != Standing::UnknownKey,
    }
}

/// Decides a delivery whose key is unknown, without its bytes. Row 9 is as far as it can get.
pub(crate) fn decide_unloaded(trail: &Trail, entry: &Entry) -> Decision {
    let position = Position {
        branch: &entry.branch,
        hash: entry.hash,
        fingerprint: entry.fingerprint,
        prev: entry.prev,
        bound_to: entry.bound_to.as_ref(),
        author: &entry.author,
        is_key_known: false,
    };
    let reason = rows_3_to_8(trail, &position).err().unwrap_or(Reason::UnknownSigner);
    Decision { reason: Some(reason), signature_checked: false }
}

/// Gives `None` for a root that passes: it follows nothing, and its author is entitled to `main`.
fn rows_3_to_8<'t>(trail: &'t Trail, hop: &Position<'_>) -> Result<Option<Following<'t>>, Reason> {
    // Rows 3 and 4: the content is placed already.
    if let Some(original) = trail.placed_entry(&hop.hash) {
        let is_same = hop.is_key_known || original.fingerprint == hop.fingerprint;
        let as_before = original.decision.reason.unwrap_or(Reason::Duplicate);
        return Err(if original.branch == *hop.branch && is_same { as_before } else { Reason::Replay });
    }
    // Row 5: it was signed for another branch. A root is bound to `main`.
    if hop.bound_to.is_some_and(|bound| bound != hop.branch) {
        return Err(Reason::WrongBranch);
    }
    // Row 6: its predecessor isn't placed.
    let Some(prev) = hop.prev else { return Ok(None) };
    let (home, slots) = trail.slots_after(&prev).ok_or(Reason::MissingPredecessor)?;
    // Row 7: this branch can't follow the predecessor.
    let own = &slots[Slot::position(slots, home, hop.branch).ok_or(Reason::BrokenLink)?];
    // Row 8: its author isn't entitled to this branch.
    if !own.admits(hop.author) {
        return Err(Reason::NotEntitled);
    }
    Ok(Some(Following { home, slots, own }))
}

fn first_row_that_applies(trail: &Trail, vetted: &Vetted, standing: Standing) -> Option<Reason> {
    let hop = vetted.claims();
    let position = Position {
        branch: vetted.branch(),
        hash: hop.hash(),
        fingerprint: hop.fingerprint(),
        prev: hop.prev(),
        bound_to: hop.bound_to(),
        author: hop.author(),
        is_key_known: standing != Standing::UnknownKey,
    };
    let following = match rows_3_to_8(trail, &position) {
        Ok(following) => following,
        Err(reason) => return Some(reason),
    };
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
    // Row 15, for a root.
    let Following { home, slots, own } = following?;
    // Rows 13 and 15, for a bound hop.
    let (None, Some(prev)) = (hop.bound_to(), hop.prev()) else {
        return own.filled.then_some(Reason::Fork);
    };
    // Rows 13 to 15, for an unbound one. A filled slot is claimed by different content, or row 3 or 4 had applied.
    let mut open_siblings =
        slots.iter().filter(|other| !other.filled && other.name != own.name && other.admits(hop.author()));
    if own.filled {
        return Some(if open_siblings.next().is_some() { Reason::SiblingUnreconciled } else { Reason::Fork });
    }
    let unclaimed =
        open_siblings.any(|other| !trail.quarantine.is_claimed_by_another(prev, &other.branch(home), &hop.hash()));
    unclaimed.then_some(Reason::SiblingUnreconciled)
}
