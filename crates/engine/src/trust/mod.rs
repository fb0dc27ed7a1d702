//! What a change makes of the trust. Only a reinstatement withdraws a revocation.
//!
//! This module plans a change. The writer records it, and `admin::trust` retries it.

pub(crate) mod change;
pub(crate) mod pending;
mod revocations;
mod superseded;
mod versions;

use std::collections::BTreeSet;

use hopseal_core::{AgentId, Trust};

/// The agents whose entries aren't the same in both.
pub(crate) fn differing<'a>(old: &'a Trust, new: &'a Trust) -> BTreeSet<&'a AgentId> {
    let ids = old.agents().into_iter().chain(new.agents()).map(|agent| agent.id());
    ids.filter(|id| old.agent(id) != new.agent(id)).collect()
}
