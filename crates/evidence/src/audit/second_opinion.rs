//! Decides the same deliveries under the auditor's own trust file. This reports provenance only, never tampering.

use foldhash::HashMap;
use hopseal_core::{TrailId, Trust};
use hopseal_federation::{Changes, Step, Trail};

use super::{Content, Item, Provenance, check_signatures};
use crate::{Body, Record};

pub(super) struct SecondOpinion {
    trust: Trust,
    open: HashMap<TrailId, Trail>,
    provenance: Provenance,
}

impl SecondOpinion {
    pub(super) fn new(trust: Trust) -> Self {
        Self { trust, open: HashMap::default(), provenance: Provenance::default() }
    }

    pub(super) fn feed(&mut self, items: &[Item]) {
        for (item, checked) in items.iter().zip(check_signatures(items, &self.trust)) {
            let Content::Record { record: Ok(Record { body: Body::Step { trail, step, .. }, .. }), last, .. } =
                &item.content
            else {
                continue;
            };
            // The trust never changes, so the bytes of a hop under an unknown key are never wanted again.
            let open = self.open.entry(trail.clone()).or_insert_with(|| Trail::lean(trail.clone()));
            // The operator's discards are left out too: the auditor may know a key that the operator didn't.
            match (step, checked) {
                (Step::Delivered { first_seen, .. }, Some(checked)) => {
                    open.admit(checked, *first_seen, &self.trust, &mut Changes::default());
                }
                (Step::Delivered { .. }, None) => self.provenance.bad_signatures += 1,
                _ => {}
            }
            if *last && let Some(ended) = self.open.remove(trail) {
                self.provenance.count(ended, &self.trust);
            }
        }
    }

    pub(super) fn finish(mut self) -> Provenance {
        for trail in self.open.into_values() {
            self.provenance.count(trail, &self.trust);
        }
        self.provenance
    }
}
