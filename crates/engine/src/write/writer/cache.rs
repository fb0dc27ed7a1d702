//! The cache of trails, bounded by bytes. A trail is evicted only once its records are durable, so it can be loaded
//! again.

mod lean;
mod spill;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashlink::LruCache;
use hopseal_core::{Submitter, TrailId, Trust};
use hopseal_federation::{Changes, Outcome, Step, Trail};
use rayon::prelude::*;

use self::spill::Spill;
use super::{TailId, Writer};
use crate::error::Error;
use crate::logs::load::LoadedTrail;

/// Fewer trails than this aren't worth handing to another thread.
const PARALLEL_TRAILS: usize = 64;
const KEPT_STEPS: usize = 1024;

pub(super) struct Cache {
    trails: LruCache<TrailId, CachedTrail, foldhash::fast::RandomState>,
    spill: Spill,
    /// The cached trails that retention has removed for good. It is usually empty, so ingest can skip the look-up.
    pub(super) sealed: foldhash::HashSet<TrailId>,
    /// The cached trails that were loaded without some rejections, each with the index of the first of those.
    partial: foldhash::HashMap<TrailId, u64>,
    /// Empty between changes. It is kept for its allocation.
    steps: Vec<(u64, Step)>,
    budget: usize,
    bytes: usize,
    /// Counts trims. A trail that was used since the last one stays, or one larger than the budget would be reloaded
    /// for every batch.
    round: u64,
}

pub(super) struct CachedTrail {
    pub(super) trail: Trail,
    tail: TailId,
    /// The size that its log must reach for all of it to be durable.
    durable_at: u64,
    /// The trust under which it was last given the held deliveries that it wants.
    supplied: Option<Arc<Trust>>,
    round: u64,
}

impl Cache {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            trails: LruCache::with_hasher(usize::MAX, Default::default()),
            spill: Spill::default(),
            sealed: Default::default(),
            partial: Default::default(),
            steps: Vec::new(),
            budget,
            bytes: 0,
            round: 0,
        }
    }

    pub(super) fn peek(&self, id: &TrailId) -> Option<&CachedTrail> {
        self.trails.peek(id)
    }

    fn insert(&mut self, trail: Trail, tail: TailId) {
        self.bytes += trail.footprint();
        self.trails
            .insert(trail.id().clone(), CachedTrail { trail, tail, durable_at: 0, supplied: None, round: self.round });
    }

    fn remove(&mut self, id: &TrailId) -> Option<CachedTrail> {
        self.sealed.remove(id);
        self.partial.remove(id);
        let cached = self.trails.remove(id)?;
        self.bytes -= cached.trail.footprint();
        Some(cached)
    }

    /// Caches those of `ids` that are in the spill file, and returns the others.
    fn take_spilled(&mut self, ids: &BTreeSet<TrailId>, tail: TailId, trust: &Trust) -> Vec<TrailId> {
        let serialized = Vec::from_iter(ids.iter().filter_map(|id| self.spill.take(id, tail)));
        if serialized.is_empty() {
            return Vec::from_iter(ids.iter().cloned());
        }
        let trails = serialized.into_par_iter().with_min_len(PARALLEL_TRAILS).map(|bytes| Trail::unstow(&bytes, trust));
        for trail in trails.collect::<Vec<_>>().into_iter().flatten() {
            self.insert(trail, tail);
        }
        ids.iter().filter(|id| !self.trails.contains_key(*id)).cloned().collect()
    }

    fn spill_all(&mut self, leaving: Vec<CachedTrail>) {
        let serialize = |cached: CachedTrail| Some((cached.trail.id().clone(), cached.tail, cached.trail.stow()?));
        let serialized: Vec<_> = leaving.into_par_iter().with_min_len(PARALLEL_TRAILS).map(serialize).collect();
        for (id, tail, bytes) in serialized.into_iter().flatten() {
            self.spill.put(id, tail, &bytes);
        }
    }
}

impl Writer {
    /// Keeps these trails in the cache until the next trim, with one look-up for each log.
    pub(super) async fn load_into_cache(&mut self, ids: impl IntoIterator<Item = TrailId>) -> Result<(), Error> {
        let mut cold: BTreeMap<TailId, BTreeSet<TrailId>> = BTreeMap::new();
        let mut wanting = BTreeSet::new();
        for id in ids {
            let home = self.home(&id.tenant);
            match self.cache.trails.get_mut(&id) {
                Some(cached) if cached.tail == home => {
                    cached.round = self.cache.round;
                    if cached.wants_more(&self.trust) {
                        wanting.insert(id);
                    }
                }
                // Also a trail that was cached before its tenant got a log.
                _ => {
                    self.cache.remove(&id);
                    cold.entry(home).or_default().insert(id);
                }
            }
        }
        for (tail, ids) in cold {
            self.read_revisions(tail).await?;
            let unspilled = self.cache.take_spilled(&ids, tail, &self.trust);
            let all = self.log(tail).load_to_decide(&unspilled).await?;
            self.cache.spill.grow(wasted_blocks(&all));
            for loaded in all {
                if loaded.is_sealed() {
                    self.cache.sealed.insert(loaded.trail.id().clone());
                }
                if let Some(index) = loaded.first_skipped {
                    self.cache.partial.insert(loaded.trail.id().clone(), index);
                }
                self.cache.insert(loaded.trail, tail);
            }
            for id in ids {
                if self.cache.trails.peek_mut(&id).is_some_and(|cached| cached.wants_more(&self.trust)) {
                    wanting.insert(id);
                }
            }
        }
        for id in wanting {
            self.supply_held(&id).await?;
        }
        Ok(())
    }

    /// Changes a cached trail and records the steps. Returns the result of `change`, and new decisions on held
    /// deliveries.
    pub(super) fn change<T>(
        &mut self,
        id: &TrailId,
        (submitter, remark): (&Submitter, &str),
        change: impl FnOnce(&mut Trail, &Trust, &mut Changes) -> T,
    ) -> (T, Vec<Outcome>) {
        let cached = self.cache.trails.peek_mut(id).expect("a trail is cached before it is changed");
        let mut changes = Changes { steps: std::mem::take(&mut self.cache.steps), redecided: Vec::new() };
        let before = cached.trail.footprint();
        let result = change(&mut cached.trail, &self.trust, &mut changes);
        self.cache.bytes = self.cache.bytes + cached.trail.footprint() - before;
        let tail = cached.tail;
        if !changes.steps.is_empty() {
            cached.durable_at = self.tails[tail.0].size + changes.steps.len() as u64;
        }
        self.record_steps(tail, id, submitter, &mut changes.steps, remark);
        changes.steps.shrink_to(KEPT_STEPS);
        self.cache.steps = changes.steps;
        for outcome in &changes.redecided {
            self.note_fork(outcome);
        }
        (result, changes.redecided)
    }

    /// Tells the index if the trail that was just changed now has a branch that is opened twice.
    pub(super) fn note_fork(&self, outcome: &Outcome) {
        if outcome.forks && outcome.decision.reason.is_none() {
            let tail = &self.tails[self.home(&outcome.trail.tenant).0];
            tail.log.forks.lock().push(tail.size - 1);
        }
    }

    /// Drops a trail whose records no longer add up to its cached state. The caller drains before it is used again.
    pub(crate) fn forget(&mut self, id: &TrailId) {
        self.cache.remove(id);
        self.cache.spill.remove(id);
    }

    pub(super) fn trim_cache(&mut self) {
        let cache = &mut self.cache;
        let mut leaving = Vec::new();
        // A finished trail is needed again only for a duplicate. Such trails get an eighth of the budget, and more as
        // the spill's capacity shows that loads are costly.
        let for_finished = cache.budget.min(cache.budget / 8 + cache.spill.capacity());
        while cache.bytes > for_finished
            && let Some((id, cached)) = cache.trails.iter().next()
            && cached.round < cache.round
            && (cache.bytes > cache.budget || cached.trail.is_finished())
            && cached.durable_at <= self.tails[cached.tail.0].log.raw.size()
        {
            let is_kept = cache.bytes > cache.budget && cache.spill.capacity() > 0 && !cache.sealed.contains(id);
            let removed = cache.remove(&id.clone());
            if is_kept {
                leaving.extend(removed);
            }
        }
        if !leaving.is_empty() {
            cache.spill_all(leaving);
        }
        cache.round += 1;
    }
}

/// About how many more blocks were unpacked for these trails than if their records had lain close together.
fn wasted_blocks(all: &[LoadedTrail]) -> usize {
    let blocks = Vec::from_iter(all.iter().flat_map(|loaded| &loaded.steps).map(|step| step.index / 64));
    foldhash::HashSet::from_iter(&blocks).len().saturating_sub(blocks.len() / 8)
}
