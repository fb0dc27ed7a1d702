//! Signature checks that aren't made twice for the same bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};

use super::{Checked, Forged, conclude};
use crate::{Delivery, ForgeryRate, Hash, Trust};

/// How many hops each of the two generations remembers: as many as fit in a table of 4 MiB.
const GENERATION: usize = 110_000;
/// Until a repeat comes, one hop in this many is remembered, which costs next to nothing.
const SAMPLE: u8 = 32;

/// Checks signatures under one trust file, and remembers the latest valid ones. Threads may share one.
#[derive(Debug)]
pub struct Checker {
    trust: Arc<Trust>,
    /// Fingerprints, each of which covers every byte of its hop. The newer generation is first.
    passed: Mutex<[HashSet<Hash>; 2]>,
    /// How many more hops are all remembered, after a repeat was seen. At zero, only a sample is.
    alert_for: AtomicUsize,
}

impl Checker {
    /// A checker with an empty cache.
    pub fn new(trust: Arc<Trust>) -> Self {
        Self { trust, passed: Mutex::default(), alert_for: AtomicUsize::new(0) }
    }

    /// The trust file that it checks against.
    pub fn trust(&self) -> &Arc<Trust> {
        &self.trust
    }

    /// As [`Trust::check_all`], with the same results.
    pub fn check_all(
        &self,
        deliveries: impl IntoIterator<Item = Delivery>,
        rate: ForgeryRate,
    ) -> Vec<Result<Checked, Forged>> {
        let is_alert = self.alert_for.load(Relaxed) > 0;
        // `tracked` maps a fingerprint to its index among the hops to check. `repeats` has the hops that need no check,
        // each with the index of an identical hop in this call, if it takes that one's result.
        let mut tracked = HashMap::default();
        let mut repeats = Vec::new();
        let new = deliveries.into_iter().enumerate().filter_map(|(position, delivery)| {
            let fingerprint = delivery.hop().fingerprint();
            if is_alert || fingerprint.0[0] % SAMPLE == 0 {
                let twin = tracked.get(&fingerprint).copied();
                if twin.is_some() || self.passed().iter().any(|passed| passed.contains(&fingerprint)) {
                    repeats.push((position, delivery, twin));
                    return None;
                }
                tracked.insert(fingerprint, position - repeats.len());
            }
            Some(delivery)
        });
        let results = self.trust.check_all(new, rate);
        self.remember(tracked.into_iter().filter(|(_, at)| results[*at].is_ok()).map(|(fingerprint, _)| fingerprint));
        if repeats.is_empty() {
            let _ = self.alert_for.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(results.len())));
            return results;
        }
        self.alert_for.store(GENERATION, Relaxed);

        let is_valid = Vec::from_iter(results.iter().map(Result::is_ok));
        let mut all = Vec::with_capacity(results.len() + repeats.len());
        let mut results = results.into_iter();
        for (position, delivery, twin) in repeats {
            all.extend(results.by_ref().take(position - all.len()));
            let author = self.trust.agent(delivery.hop().author());
            all.push(conclude(delivery, author, twin.is_none_or(|twin| is_valid[twin])));
        }
        all.extend(results);
        all
    }

    fn remember(&self, fingerprints: impl Iterator<Item = Hash>) {
        let mut passed = self.passed();
        passed[0].extend(fingerprints);
        if passed[0].len() >= GENERATION {
            passed.swap(0, 1);
            passed[0].clear();
        }
    }

    fn passed(&self) -> MutexGuard<'_, [HashSet<Hash>; 2]> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{Event, Hop, Signer, SigningKey, Tenants, Timestamp};

    #[test]
    fn repeats_of_genuine_forged_and_unknown_hops_fare_as_they_do_alone() {
        let signer = |id: &str| Signer::new(id.parse().unwrap(), SigningKey::from_seed(&[7; 32], "k".parse().unwrap()));
        let signers = [signer("member"), signer("stranger")];
        let rng = &mut StdRng::seed_from_u64(1);
        let trust = Arc::new(Trust::from_iter([signers[0].member(Tenants::All).unwrap()]));
        let mut pool = Vec::new();
        for n in 0..100 {
            let draft = signers[usize::from(n % 5 == 0)].start(&"acme".parse().unwrap(), Event::new("x"));
            let genuine = draft.nonce(&n.to_string()).sign(Timestamp::default()).unwrap();
            let [header, payload, _] = genuine.hop().parts();
            let forged = Hop::from_parts([header, payload, &[1; 64]]).unwrap();
            pool.extend([Delivery::new(genuine.branch().clone(), forged).unwrap(), genuine]);
        }
        let told = |result: Result<Checked, Forged>| match result {
            Ok(checked) => (checked.delivery().clone(), Some(checked.standing())),
            Err(Forged(delivery)) => (delivery, None),
        };

        let checker = Checker::new(trust.clone());
        for _ in 0..6 {
            let batch = Vec::from_iter((0..150).map(|_| pool[rng.random_range(0..pool.len())].clone()));
            let alone = Vec::from_iter(batch.iter().map(|delivery| told(trust.check(delivery.clone()))));
            assert_eq!(Vec::from_iter(checker.check_all(batch, ForgeryRate::default()).into_iter().map(told)), alone);
        }
        assert!(checker.passed()[0].len() > 50, "repeats should have had it remember more than a sample");
    }
}
