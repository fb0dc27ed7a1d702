//! Hot trails, bounded by bytes. A trail leaves only once its records are durable, so a cold one loads whole.

use std::collections::{BTreeMap, BTreeSet};

use hashlink::LruCache;
use hopseal_core::{Submitter, TrailId, Trust};
use hopseal_federation::{Changes, Outcome, Trail};

use super::{TailId, Writer};
use crate::Error;

pub(super) struct Cache {
    trails: LruCache<TrailId, Box<Hot>, foldhash::fast::RandomState>,
    /// The cached trails that retention has removed for good. Nearly always empty, which makes asking free.
    pub(super) sealed: foldhash::HashSet<TrailId>,
    budget: usize,
    bytes: usize,
    /// Counts trims. What was used since the last one stays, or a trail larger than the budget would thrash.
    round: u64,
}

pub(super) struct Hot {
    pub(super) trail: Trail,
    tail: TailId,
    /// The size that its log must reach for all of it to be durable.
    durable_at: u64,
    round: u64,
}

impl Cache {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            trails: LruCache::with_hasher(usize::MAX, Default::default()),
            sealed: Default::default(),
            budget,
            bytes: 0,
            round: 0,
        }
    }

    pub(super) fn peek(&self, id: &TrailId) -> Option<&Hot> {
        self.trails.peek(id).map(Box::as_ref)
    }
}

impl Writer {
    /// Makes these trails hot until the next trim, with one look-up for each log.
    pub(super) async fn warm(&mut self, ids: impl IntoIterator<Item = TrailId>) -> Result<(), Error> {
        let mut cold: BTreeMap<TailId, BTreeSet<TrailId>> = BTreeMap::new();
        for id in ids {
            let home = self.home(&id.tenant);
            match self.cache.trails.get_mut(&id) {
                Some(hot) if hot.tail == home => hot.round = self.cache.round,
                // Also a trail that was cached before its tenant got a log.
                _ => {
                    self.forget(&id);
                    cold.entry(home).or_default().insert(id);
                }
            }
        }
        for (tail, ids) in cold {
            self.read_revisions(tail).await?;
            for loaded in self.book(tail).load(&Vec::from_iter(ids), u64::MAX).await? {
                self.cache.sealed.extend(loaded.is_sealed().then(|| loaded.trail.id().clone()));
                let hot = Hot { trail: loaded.trail, tail, durable_at: 0, round: self.cache.round };
                self.cache.bytes += hot.trail.footprint();
                self.cache.trails.insert(hot.trail.id().clone(), Box::new(hot));
            }
        }
        Ok(())
    }

    /// Changes a hot trail and records the steps. Returns what `change` does, and the new decisions on held deliveries.
    pub(super) fn change<T>(
        &mut self,
        id: &TrailId,
        (submitter, remark): (&Submitter, &str),
        change: impl FnOnce(&mut Trail, &Trust, &mut Changes) -> T,
    ) -> (T, Vec<Outcome>) {
        let hot = self.cache.trails.peek_mut(id).expect("a trail is warmed before it is changed");
        let (mut changes, before) = (Changes::default(), hot.trail.footprint());
        let result = change(&mut hot.trail, &self.trust, &mut changes);
        self.cache.bytes = self.cache.bytes + hot.trail.footprint() - before;
        let tail = hot.tail;
        if !changes.steps.is_empty() {
            hot.durable_at = self.tails[tail.0].size + changes.steps.len() as u64;
        }
        self.record_steps(tail, id, submitter, &mut changes.steps, remark);
        changes.redecided.iter().for_each(|outcome| self.note_fork(outcome));
        (result, changes.redecided)
    }

    /// Tells the index if the trail that was just changed now has a branch that is opened twice.
    pub(super) fn note_fork(&self, outcome: &Outcome) {
        if outcome.forks && outcome.decision.reason.is_none() {
            let tail = &self.tails[self.home(&outcome.trail.tenant).0];
            tail.book.forks.lock().push(tail.size - 1);
        }
    }

    /// Drops a trail whose records no longer add up to its cached state. The caller drains before it is used again.
    pub(crate) fn forget(&mut self, id: &TrailId) {
        self.cache.sealed.remove(id);
        self.cache.bytes -= self.cache.trails.remove(id).map_or(0, |hot| hot.trail.footprint());
    }

    pub(super) fn trim_cache(&mut self) {
        // Only a repeat comes for a finished trail, so most of the budget is kept for those that still expect hops.
        while self.cache.bytes > self.cache.budget / 8
            && let Some((id, hot)) = self.cache.trails.iter().next()
            && hot.round < self.cache.round
            && (self.cache.bytes > self.cache.budget || hot.trail.is_finished())
            && hot.durable_at <= self.tails[hot.tail.0].book.log.size()
        {
            self.forget(&id.clone());
        }
        self.cache.round += 1;
    }
}
