//! What a trail remembers of each delivery. The hop itself is kept only while it is held.

use hopseal_core::{AgentId, Branch, Decision, Delivery, Hash, KeyId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Dismissal;

/// A place in a trail's list of deliveries, which is in order of arrival.
pub(crate) type Arrival = usize;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) number: u64,
    pub(crate) branch: Branch,
    pub(crate) hash: Hash,
    pub(crate) fingerprint: Hash,
    pub(crate) prev: Option<Hash>,
    pub(crate) bound_to: Option<Branch>,
    pub(crate) author: AgentId,
    pub(crate) kid: KeyId,
    pub(crate) first_seen: Timestamp,
    #[serde(with = "crate::stow::PlainDecision")]
    pub(crate) decision: Decision,
    /// Stays set if the key is later withdrawn, so that editing the trust file can't shed a doubt for good.
    pub(crate) ever_checked: bool,
    pub(crate) dismissed: Option<Dismissal>,
}

impl Entry {
    pub(crate) fn new(
        number: u64,
        delivery: &Delivery,
        author: &AgentId,
        decision: Decision,
        first_seen: Timestamp,
    ) -> Self {
        let hop = delivery.hop();
        Self {
            number,
            branch: delivery.branch().clone(),
            hash: hop.hash(),
            fingerprint: hop.fingerprint(),
            prev: hop.prev(),
            bound_to: hop.bound_to().cloned(),
            author: author.clone(),
            kid: hop.kid().clone(),
            first_seen,
            decision,
            ever_checked: decision.signature_checked,
            dismissed: None,
        }
    }

    /// Whether it left quarantine with its signature never checked, and so counts for nothing.
    pub(crate) fn is_dropped(&self) -> bool {
        self.dismissed.is_some() && !self.ever_checked
    }

    pub(crate) fn footprint(&self) -> usize {
        let texts = [self.branch.as_str(), self.author.as_str(), self.kid.as_str()];
        size_of::<Self>() + texts.iter().map(|text| text.len()).sum::<usize>()
    }
}
