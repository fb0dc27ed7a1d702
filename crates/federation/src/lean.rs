//! Keeping what strangers send out of a trail's memory.
//!
//! A hop under an unknown key can't be placed, so its bytes aren't needed until the key is known. If it was rejected,
//! it is needed only to recognise a repeat. The caller has both in its log, and hands them back when they matter.

use hopseal_core::{AgentId, Branch, Delivery, Hash, KeyId, TrailId, Trust, Verdict};

use crate::entry::{Entry, shortened};
use crate::quarantine::Held;
use crate::{Step, StepError, Trail};

/// All that a lean trail keeps of a delivery that arrives under an unknown key and is held. It is small however large
/// the hop is, so it can be stored beside the log and read in place of the record.
pub struct Stub(Entry);

impl Stub {
    /// The stub of the step with this number, as bytes, if the step has one.
    pub fn encode(number: u64, step: &Step) -> Option<Vec<u8>> {
        let Step::Delivered { delivery, decision, first_seen } = step else { return None };
        if decision.signature_checked || decision.verdict() != Verdict::Quarantine {
            return None;
        }
        let entry = Entry::new(number, delivery, delivery.hop().author(), *decision, *first_seen);
        postcard::to_io(&entry, Vec::new()).ok()
    }

    /// Reads what [`Stub::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let entry: Entry = postcard::from_bytes(bytes).ok()?;
        (!entry.decision.signature_checked && entry.decision.verdict() == Verdict::Quarantine).then_some(Self(entry))
    }
}

impl Trail {
    /// As [`Trail::new`], but it doesn't keep the bytes of a delivery that is held under an unknown key.
    ///
    /// After a change of trust, [`supply`](Self::supply) what it [`wants`](Self::wants) before anything else.
    /// Until then such a delivery is decided as if its key were still unknown.
    pub fn lean(id: TrailId) -> Self {
        Self { is_lean: true, ..Self::new(id) }
    }

    /// Whether the delivery with this number is held without its bytes.
    pub fn lacks(&self, number: u64) -> bool {
        let held = self.arrival_of(number).and_then(|arrival| self.quarantine.held.get(&arrival));
        matches!(held, Some(Held::Unloaded))
    }

    /// The ascending numbers of the deliveries that it lacks, and whose keys `trust` may know.
    pub fn wants(&self, trust: &Trust) -> Vec<u64> {
        let may_know = |author: &AgentId, kid: &KeyId| {
            trust.agent(author).is_some_and(|agent| agent.keys().iter().any(|key| shortened(&key.kid) == *kid))
        };
        let unloaded = self.quarantine.held.iter().filter(|(_, held)| matches!(held, Held::Unloaded));
        let entries = unloaded.map(|(arrival, _)| &self.entries[*arrival]);
        entries.filter(|entry| may_know(&entry.author, &entry.kid)).map(|entry| entry.number).collect()
    }

    /// Hands back a delivery that it lacks, and says whether that is the right one. Its signature is checked later.
    pub fn supply(&mut self, number: u64, delivery: &Delivery) -> bool {
        let Some(arrival) = self.arrival_of(number).filter(|_| self.lacks(number)) else { return false };
        let Entry { branch, fingerprint, .. } = &self.entries[arrival];
        if branch != delivery.branch() || *fingerprint != delivery.hop().fingerprint() {
            return false;
        }
        self.footprint -= Held::Unloaded.footprint();
        self.hold(arrival, Held::Restored(delivery.clone()));
        true
    }

    /// As [`Trail::restore`], from a step's stub. The trail then [`lacks`](Self::lacks) that delivery.
    pub fn restore_stub(&mut self, Stub(entry): Stub) -> Result<(), StepError> {
        if entry.number != self.steps {
            return Err(StepError::OutOfOrder { expected: self.steps, found: entry.number });
        }
        self.arrive(entry, Held::Unloaded);
        self.steps += 1;
        Ok(())
    }

    /// In place of [`Trail::restore`], counts a step that [`Step::is_unchecked_rejection`] without reading it.
    ///
    /// The trail's views then lack that delivery. Before admitting a repeat of it, [`recall`](Self::recall) the step.
    pub fn skip(&mut self) {
        self.steps += 1;
        self.has_skipped = true;
    }

    /// Takes note of a step that was skipped, so that a repeat of its delivery is recognised.
    pub fn recall(&mut self, number: u64, step: &Step) {
        let Step::Delivered { delivery, .. } = step else { return };
        let key = (delivery.branch().clone(), delivery.hop().fingerprint());
        let latest = self.recalled.entry(key).or_insert_with(|| {
            self.footprint += 2 * size_of::<(Branch, Hash, u64)>() + delivery.branch().as_str().len();
            number
        });
        *latest = number.max(*latest);
    }
}

impl Step {
    /// Whether it rejects a delivery on arrival, under an unknown key. No status or later verdict depends on such a
    /// step.
    pub fn is_unchecked_rejection(&self) -> bool {
        let Self::Delivered { decision, .. } = self else { return false };
        !decision.signature_checked && decision.verdict() == Verdict::Reject && !decision.places()
    }
}
