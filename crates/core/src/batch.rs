//! Ed25519 batch checks that stay cheap when some signatures are forged.

use ed25519_zebra::{Signature, VerificationKey, VerificationKeyBytes, batch};

/// After this many good signatures in a row, a source is clean again.
const CLEAN_RUN: u32 = 16_384;

/// How often a source's signatures have been failing. One failure spoils a batch, so this sets the batch size.
#[derive(Clone, Copy, Debug)]
pub struct ForgeryRate {
    typical_gap: u32,
    since_last: u32,
}

impl Default for ForgeryRate {
    fn default() -> Self {
        Self { typical_gap: CLEAN_RUN, since_last: CLEAN_RUN }
    }
}

impl ForgeryRate {
    /// Counts one signature.
    pub fn observe(&mut self, forged: bool) {
        if forged {
            *self = Self { typical_gap: (self.typical_gap + self.since_last) / 2, since_last: 0 };
        } else {
            self.since_last = (self.since_last + 1).min(CLEAN_RUN);
        }
    }

    /// Whether the source may share large batches with others.
    pub fn is_clean(&self) -> bool {
        self.since_last == CLEAN_RUN
    }

    /// A batch has a fixed cost of about four signatures, and a failed one is paid for about one and a half
    /// times more. The sum is least near 1.6 times the root of the gap between forgeries.
    fn batch_size(&self) -> usize {
        if self.is_clean() {
            return usize::MAX;
        }
        ((self.typical_gap.max(self.since_last) * 5 / 2).isqrt() as usize).max(1)
    }
}

pub(crate) struct Signed {
    position: usize,
    key_prefix: u64,
    item: batch::Item,
}

impl Signed {
    pub(crate) fn new(position: usize, key: &VerificationKey, signature: Signature, message: &[u8]) -> Self {
        let key = VerificationKeyBytes::from(*key);
        let key_prefix = key.as_ref().first_chunk().map_or(0, |prefix| u64::from_le_bytes(*prefix));
        Self { position, key_prefix, item: (key, signature, message).into() }
    }
}

/// The positions of the signatures that don't hold.
pub(crate) fn find_forged(mut all: Vec<Signed>, mut rate: ForgeryRate) -> Vec<usize> {
    // Each distinct key in a batch costs more than a signature does, so small batches should share one.
    all.sort_by_cached_key(|signed| signed.key_prefix);
    let (mut rest, mut forged) = (&all[..], Vec::new());
    while !rest.is_empty() {
        let batch = &rest[..rate.batch_size().min(rest.len())];
        let good = good_prefix(batch);
        (0..good).for_each(|_| rate.observe(false));
        rest = &rest[good..];
        if let Some(bad) = batch.get(good) {
            forged.push(bad.position);
            rate.observe(true);
            rest = &rest[1..];
        }
    }
    forged
}

/// How many signatures hold before the first that doesn't. Under ZIP-215 a batch fails only if one in it does.
fn good_prefix(batch: &[Signed]) -> usize {
    if all_hold(batch) {
        return batch.len();
    }
    let (mut start, mut end) = (0, batch.len());
    while end - start > 1 {
        let middle = start.midpoint(end);
        if all_hold(&batch[start..middle]) { start = middle } else { end = middle }
    }
    start
}

fn all_hold(batch: &[Signed]) -> bool {
    if let [only] = batch {
        return only.item.clone().verify_single().is_ok();
    }
    let mut verifier = batch::Verifier::new();
    batch.iter().for_each(|signed| verifier.queue(signed.item.clone()));
    verifier.verify(rand::rng()).is_ok()
}
