//! A cached trail leaves out the deliveries under unknown keys. This reads them back when a decision needs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use hopseal_core::{Delivery, TrailId, Trust};
use hopseal_evidence::{Body, Record};
use hopseal_federation::Trail;

use super::{Cache, CachedTrail};
use crate::error::Error;
use crate::logs::index;
use crate::write::writer::{TailId, Writer};

impl CachedTrail {
    /// Whether it lacks the bytes of held deliveries whose keys `trust` knows. It looks once for each version of the
    /// trust.
    pub(super) fn wants_more(&mut self, trust: &Arc<Trust>) -> bool {
        if self.supplied.as_ref().is_some_and(|supplied| Arc::ptr_eq(supplied, trust)) {
            return false;
        }
        let wants_more = !self.trail.wants(trust).is_empty();
        self.supplied = (!wants_more).then(|| trust.clone());
        wants_more
    }
}

impl Cache {
    /// Changes what a cached trail has in memory, without recording a step.
    fn amend(&mut self, id: &TrailId, amend: impl FnOnce(&mut Trail)) {
        let Some(cached) = self.trails.peek_mut(id) else { return };
        self.bytes -= cached.trail.footprint();
        amend(&mut cached.trail);
        self.bytes += cached.trail.footprint();
    }
}

impl Writer {
    /// Reads back the held deliveries whose keys have become known. A change of trust drains, so they are durable.
    pub(super) async fn supply_held(&mut self, id: &TrailId) -> Result<(), Error> {
        let Some(cached) = self.cache.peek(id) else { return Ok(()) };
        let log = self.log(cached.tail);
        let wanted = cached.trail.wants(&self.trust);
        let steps = log.steps_of(id).await?.unwrap_or_default();
        let indexes =
            Vec::from_iter(wanted.iter().filter_map(|number| steps.get(usize::try_from(*number).ok()?)).copied());
        let mut supplied = 0;
        let supply = |_, record: Record| {
            if let Some((number, delivery)) = record.number().zip(record.delivery()) {
                self.cache.amend(id, |trail| supplied += usize::from(trail.supply(number, delivery)));
            }
        };
        log.each_record(&indexes, supply).await?;
        if supplied < wanted.len() {
            return Err(log.damaged(format!("a held delivery of trail {id} is missing")));
        }
        // `wants` compares shortened key ids, so it can also list a later delivery whose key is in fact unknown.
        // That one may not be durable yet, and isn't needed until the trust changes.
        if let Some(cached) = self.cache.trails.peek_mut(id) {
            cached.supplied = Some(self.trust.clone());
        }
        Ok(())
    }

    /// Reads those of the skipped rejections that these deliveries repeat, so that a repeat stays free.
    pub(in crate::write::writer) async fn recall_rejections(
        &mut self,
        deliveries: &mut (dyn Iterator<Item = &Delivery> + Send),
    ) -> Result<(), Error> {
        if self.cache.partial.is_empty() {
            return Ok(());
        }
        let mut keys: BTreeMap<TailId, Vec<_>> = BTreeMap::new();
        for delivery in deliveries.filter(|delivery| self.cache.partial.contains_key(&delivery.hop().trail())) {
            keys.entry(self.home(delivery.hop().tenant())).or_default().push(index::rejected_key(delivery));
        }
        for (tail, keys) in keys {
            let log = self.log(tail);
            let mut indexes = log.raw.lists(&keys).await?.concat();
            indexes.sort_unstable();
            indexes.dedup();
            let recall = |index, record: Record| {
                // A record before the first that was skipped is from before the trail was removed.
                if let Body::Step { trail, number, step, .. } = &record.body
                    && self.cache.partial.get(trail).is_some_and(|first| index >= *first)
                {
                    self.cache.amend(trail, |trail| trail.recall(*number, step));
                }
            };
            log.each_record(&indexes, recall).await?;
        }
        Ok(())
    }
}
