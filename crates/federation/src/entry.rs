//! What a trail remembers of each delivery. The hop itself is kept only while it is held.

use hopseal_core::{AgentId, Branch, Decision, Delivery, Hash, KeyId, Timestamp, Verdict};
use serde::{Deserialize, Serialize};

use crate::Dismissal;

/// A place in a trail's list of deliveries, which is in order of arrival.
pub(crate) type Arrival = usize;

/// How much of an unknown key's id is remembered. Anyone can write an id, and it may fill nearly the whole hop.
const KID_BYTES: usize = 256;
/// Roughly what a delivery and a branch take in a view, beside their paths.
const VIEW_BYTES: usize = 512;

/// Indexes store it as a [`Stub`](crate::Stub), so a change to its fields needs a new kind of key there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) number: u64,
    pub(crate) branch: Branch,
    pub(crate) hash: Hash,
    pub(crate) fingerprint: Hash,
    pub(crate) prev: Option<Hash>,
    pub(crate) bound_to: Option<Branch>,
    pub(crate) author: AgentId,
    /// It is [`shortened`] until the signature is checked.
    pub(crate) kid: KeyId,
    pub(crate) first_seen: Timestamp,
    #[serde(with = "crate::sealed::PlainDecision")]
    pub(crate) decision: Decision,
    /// Whether its signature was ever verified. It stays set if the key is withdrawn, so that editing the trust file
    /// can't permanently clear a doubt.
    pub(crate) ever_checked: bool,
    pub(crate) dismissed: Option<Dismissal>,
    /// Its share of [`Trail::weight`](crate::Trail::weight).
    pub(crate) weight: u32,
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
        let branch = delivery.branch();
        let is_unplaceable = decision.verdict() == Verdict::Reject && !decision.places();
        let opened = if is_unplaceable { 0 } else { hop.opens().len() };
        // Its path is in its record, its branch's view and the sentences about it, and in each path that it opens.
        let weight = hop.footprint() + (4 + opened) * branch.as_str().len() + (1 + opened) * VIEW_BYTES;
        Self {
            number,
            branch: branch.clone(),
            hash: hop.hash(),
            fingerprint: hop.fingerprint(),
            prev: hop.prev(),
            bound_to: hop.bound_to().map(|bound| if bound == branch { branch } else { bound }).cloned(),
            author: author.clone(),
            kid: if decision.signature_checked { hop.kid().clone() } else { shortened(hop.kid()) },
            first_seen,
            decision,
            ever_checked: decision.signature_checked,
            dismissed: None,
            weight: u32::try_from(weight).unwrap_or(u32::MAX),
        }
    }

    /// Whether it left quarantine with its signature never checked, and so affects no status.
    pub(crate) fn is_dropped(&self) -> bool {
        self.dismissed.is_some() && !self.ever_checked
    }

    pub(crate) fn footprint(&self) -> usize {
        let elsewhere = self.bound_to.as_ref().filter(|bound| **bound != self.branch).map_or("", Branch::as_str);
        let texts = [self.branch.as_str(), elsewhere, self.author.as_str(), self.kid.as_str()];
        size_of::<Self>() + texts.iter().map(|text| text.len()).sum::<usize>()
    }
}

/// The id itself, or the start of a very long one and `…`.
pub(crate) fn shortened(kid: &KeyId) -> KeyId {
    let text = kid.as_str();
    if text.len() <= KID_BYTES {
        return kid.clone();
    }
    format!("{}…", &text[..text.floor_char_boundary(KID_BYTES)]).parse().unwrap_or_else(|_| kid.clone())
}
