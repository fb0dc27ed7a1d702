//! The decision table, with the rows numbered as in `docs/format.md`. Ingest, promotion and the auditor all use this
//! one implementation. Only [`decide`] can accept.
//!
//! Rows 1 and 2 are applied earlier: a [`Vetted`] delivery is well-formed, and its signature isn't known to be invalid.

use hopseal_core::{AgentId, Branch, Decision, Hash, Reason, Standing, Vetted};

use crate::Trail;
use crate::entitlement::Slot;
use crate::entry::Entry;

/// The facts about a delivery that rows 3 to 8 need.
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

/// Decides a delivery whose key is unknown, without its bytes. Row 9 always applies, if no earlier row does.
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

/// The error is the reason given by the first row that applies. A root that passes gives `None`: it has no predecessor,
/// and its author is entitled to `main`.
fn rows_3_to_8<'t>(trail: &'t Trail, hop: &Position<'_>) -> Result<Option<Following<'t>>, Reason> {
    // Rows 3 and 4: the content is placed already. On the same branch, with a known key or the same bytes, it is a
    // duplicate or the same fork again (row 3). Otherwise reject it as a replay (row 4).
    if let Some(original) = trail.placed_entry(&hop.hash) {
        let is_same = hop.is_key_known || original.fingerprint == hop.fingerprint;
        let as_before = original.decision.reason.unwrap_or(Reason::Duplicate);
        return Err(if original.branch == *hop.branch && is_same { as_before } else { Reason::Replay });
    }
    // Row 5: reject a hop that was signed for another branch. A root is bound to `main`.
    if hop.bound_to.is_some_and(|bound| bound != hop.branch) {
        return Err(Reason::WrongBranch);
    }
    // Row 6: hold it until its predecessor is placed.
    let Some(prev) = hop.prev else { return Ok(None) };
    let (home, slots) = trail.slots_after(&prev).ok_or(Reason::MissingPredecessor)?;
    // Row 7: reject it if this branch can't follow the predecessor.
    let own = &slots[Slot::position(slots, home, hop.branch).ok_or(Reason::BrokenLink)?];
    // Row 8: reject it if its author isn't entitled to this branch.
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
    match standing {
        // Row 9: hold it while the trust file has no such key for its author.
        Standing::UnknownKey => return Some(Reason::UnknownSigner),
        // Row 10: hold it if the key is revoked, or wasn't valid at the hop's time.
        Standing::Revoked | Standing::OutsideValidity => return Some(Reason::KeyNotValid),
        // Row 11: hold it while its author may not sign in this tenant.
        Standing::OutsideTenant => return Some(Reason::OutsideTenant),
        Standing::Good => {}
    }
    // Row 12: hold it until every hop that it joins is placed.
    if !hop.joins().iter().all(|joined| trail.members.contains(joined)) {
        return Some(Reason::MissingJoin);
    }
    // Row 15: accept a root, which has no slot to compete for.
    let Following { home, slots, own } = following?;
    // A bound hop is a fork if its slot is filled (row 13), and is accepted otherwise (row 15).
    let (None, Some(prev)) = (hop.bound_to(), hop.prev()) else {
        return own.filled.then_some(Reason::Fork);
    };
    // An unbound hop could also belong on any unfilled sibling branch to which its author is entitled.
    let mut open_siblings =
        slots.iter().filter(|other| !other.filled && other.name != own.name && other.admits(hop.author()));
    if own.filled {
        // Other content fills the slot, or row 3 or 4 would have applied. Hold the hop if it could belong on a sibling
        // (row 14). Otherwise it is a fork (row 13).
        return Some(if open_siblings.next().is_some() { Reason::SiblingUnreconciled } else { Reason::Fork });
    }
    // Row 14: hold it while other content hasn't claimed every such sibling. Row 15: otherwise accept it.
    let unclaimed =
        open_siblings.any(|other| !trail.quarantine.is_claimed_by_another(prev, &other.branch(home), &hop.hash()));
    unclaimed.then_some(Reason::SiblingUnreconciled)
}
