//! Ed25519 batch checks that stay cheap when some signatures are forged.

use ed25519_zebra::{Signature, VerificationKey, VerificationKeyBytes, batch};

/// After this many valid signatures in a row, a source is clean again.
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

    /// A batch has a fixed cost of about four signatures, and searching a failed batch costs about 1.5 times the batch
    /// again. The total is lowest near 1.6 times the square root of the distance between forgeries.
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

    fn holds_alone(&self) -> bool {
        self.item.clone().verify_single().is_ok()
    }
}

/// The positions of the invalid signatures.
pub(crate) fn find_forged(all: Vec<Signed>, rate: ForgeryRate) -> Vec<usize> {
    search(all, rate, all_valid)
}

/// A failed batch only points to a suspect. The suspect is forged if it also fails alone.
fn search(mut all: Vec<Signed>, mut rate: ForgeryRate, all_valid: impl Fn(&[Signed]) -> bool) -> Vec<usize> {
    // Each distinct key in a batch costs more than a signature does, so small batches should share one.
    all.sort_by_cached_key(|signed| signed.key_prefix);
    let mut rest = &all[..];
    let mut forged = Vec::new();
    while !rest.is_empty() {
        let batch = &rest[..rate.batch_size().min(rest.len())];
        let good = good_prefix(batch, &all_valid);
        for _ in 0..good {
            rate.observe(false);
        }
        rest = &rest[good..];
        if let Some(suspect) = batch.get(good) {
            let is_forged = !suspect.holds_alone();
            if is_forged {
                forged.push(suspect.position);
            }
            rate.observe(is_forged);
            rest = &rest[1..];
        }
    }
    forged
}

/// How many valid signatures come before the first suspect. Under ZIP-215, a batch fails only if it has an invalid one.
fn good_prefix(batch: &[Signed], all_valid: impl Fn(&[Signed]) -> bool) -> usize {
    // A batch of one is its own suspect, so that it is checked only once.
    if batch.len() > 1 && all_valid(batch) {
        return batch.len();
    }
    let mut start = 0;
    let mut end = batch.len();
    while end - start > 1 {
        let middle = start.midpoint(end);
        if all_valid(&batch[start..middle]) { start = middle } else { end = middle }
    }
    start
}

fn all_valid(batch: &[Signed]) -> bool {
    if let [only] = batch {
        return only.holds_alone();
    }
    let mut verifier = batch::Verifier::new();
    for signed in batch {
        verifier.queue(signed.item.clone());
    }
    verifier.verify(rand::rng()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: usize = 9;

    fn signatures(forged: &[usize]) -> Vec<Signed> {
        let key = ed25519_zebra::SigningKey::from([7; 32]);
        let public = VerificationKey::from(&key);
        let sign = |position| {
            let signed: &[u8] = if forged.contains(&position) { b"another message" } else { b"message" };
            Signed::new(position, &public, key.sign(signed), b"message")
        };
        (0..COUNT).map(sign).collect()
    }

    #[test]
    fn a_batch_that_fails_wrongly_blames_no_genuine_signature() {
        let faults: [fn(&[Signed]) -> bool; 2] = [|batch| batch.len() < COUNT && all_valid(batch), |_| false];
        for faulty_check in faults {
            for forged in [&[][..], &[0], &[3, 4], &[8]] {
                assert_eq!(search(signatures(forged), ForgeryRate::default(), faulty_check), forged);
            }
        }
    }

    #[test]
    fn every_forgery_is_found_in_batches_of_any_size() {
        let mut rate = ForgeryRate::default();
        while rate.batch_size() > 1 {
            rate.observe(true);
            assert_eq!(find_forged(signatures(&[0, 5, 8]), rate), [0, 5, 8]);
        }
    }
}
