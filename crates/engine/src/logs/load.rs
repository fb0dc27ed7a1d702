//! Folding a trail's records into its state, a page of records at a time.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use hopseal_core::{Decision, Delivery, Timestamp, TrailId};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Parts, Step, Stub, Trail};

use super::index::Field;
use super::permits::Permits;
use super::record_log::{PAGE_BYTES, RecordLog};
use crate::error::Error;

/// About how much memory the trails of one [`RecordLog::load_some`] take, unless there is only one.
const BATCH_BYTES: usize = 2 * Parts::BYTES;
/// How many bytes of records a query reads at a time. Many queries load at once, and a record can swell severalfold.
const STEP_BYTES: usize = 1 << 20;
/// A trail of no more records than fit one block is read whole, which is cheaper than asking what to skip.
const SKIP_ABOVE: usize = 64;

/// How many trails a pass over many of them loads, and commits, at a time.
pub(crate) const SWEEP: usize = 512;

/// What trails are loaded for, which decides what is read and kept.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// No record is kept, and deliveries under unknown keys aren't even read if they are rejected or large.
    Deciding,
    /// No record is kept.
    Summarising,
    /// The records are kept, unless the trail has several parts.
    Showing,
    /// The records are kept, however large.
    Whole,
}

pub(crate) struct LoadedTrail {
    pub(crate) trail: Trail,
    /// One for each step since it was last removed or moved.
    pub(crate) steps: Vec<StepInfo>,
    /// The records of those steps, or none of them: see [`Purpose`].
    pub(crate) records: Vec<(u64, Record)>,
    /// The records of its removal.
    pub(crate) removals: Vec<Removal>,
    /// For each term that was asked about, the index of the first record that has it.
    pub(crate) matches: Vec<Option<u64>>,
    /// The index of its first rejection that wasn't read.
    pub(crate) first_skipped: Option<u64>,
    pub(crate) permits: Permits,
}

/// What is remembered of a step's record. Of one that was skipped, only the index is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct StepInfo {
    pub(crate) index: u64,
    pub(crate) observed: Timestamp,
    /// The number of the delivery that the step brings or changes.
    pub(crate) delivery: u64,
    /// That delivery's decision after the step.
    pub(crate) decision: Option<Decision>,
    /// Roughly the memory that the record's hop takes.
    pub(crate) bytes: u32,
}

pub(crate) struct Removal {
    pub(crate) index: u64,
    pub(crate) observed: Timestamp,
    /// Where the first of the records that it lists was.
    pub(crate) first_removed: Option<u64>,
    is_sealed: bool,
}

impl LoadedTrail {
    /// Whether retention removed it for good.
    pub(crate) fn is_sealed(&self) -> bool {
        self.removals.iter().any(|removal| removal.is_sealed)
    }

    /// Whether all of its records were kept.
    pub(crate) fn is_whole(&self) -> bool {
        self.records.len() == self.steps.len()
    }

    fn bytes(&self) -> usize {
        self.trail.footprint() + if self.is_whole() { self.trail.weight() } else { 0 }
    }
}

impl RecordLog {
    /// These distinct trails as the first `size` records leave them, with all their records, however large.
    pub(crate) async fn load(&self, ids: &[TrailId], size: u64) -> Result<Vec<LoadedTrail>, Error> {
        self.fold(ids, size, Purpose::Whole, &[], usize::MAX).await
    }

    /// These distinct trails, for the writer.
    pub(crate) async fn load_to_decide(&self, ids: &[TrailId]) -> Result<Vec<LoadedTrail>, Error> {
        self.fold(ids, u64::MAX, Purpose::Deciding, &[], usize::MAX).await
    }

    /// The first of these distinct trails, and as many of the next as fit in memory beside it.
    pub(crate) async fn load_some(
        &self,
        ids: &[TrailId],
        size: u64,
        purpose: Purpose,
        terms: &[(Field, Vec<String>)],
    ) -> Result<Vec<LoadedTrail>, Error> {
        self.fold(ids, size, purpose, terms, BATCH_BYTES).await
    }

    /// Each block is read once for all the trails.
    async fn fold(
        &self,
        ids: &[TrailId],
        size: u64,
        purpose: Purpose,
        terms: &[(Field, Vec<String>)],
        budget: usize,
    ) -> Result<Vec<LoadedTrail>, Error> {
        let mut lists = self.lists_of(ids, size).await?;
        let mut folds: Vec<_> = ids.iter().map(|id| Fold::new(id, purpose, terms)).collect();
        if purpose == Purpose::Deciding {
            self.skip_unverified(&mut folds, &mut lists).await?;
        }
        let mut indexes = merged(&lists, 0);
        let positions: HashMap<_, usize> = ids.iter().zip(0..).filter(|_| !indexes.is_empty()).collect();
        let mut permits = Permits::default();
        let mut done = 0;
        while done < indexes.len() {
            let bytes = if purpose == Purpose::Showing { STEP_BYTES } else { PAGE_BYTES };
            let (page, taken) = self.page_within(&indexes[done..], bytes).await?;
            done += taken;
            let position = |record: &Record| positions.get(record.trail()?).copied();
            let mut earlier = Vec::new();
            for (at, (index, record)) in page.iter().enumerate() {
                let Some(own) = position(record).filter(|own| *own < folds.len()) else { continue };
                folds[own].skip_to(*index);
                let lacking = folds[own].lacking(record).map(|step| step.index);
                if lacking.is_some_and(|lacking| delivery_at(lacking, [&page, &earlier]).is_none()) {
                    // The next steps probably lack deliveries too, so a page's worth of those is read together.
                    let next =
                        page[at..].iter().filter_map(|(_, record)| folds.get(position(record)?)?.lacking(record));
                    let wanted = indexes_within(next, bytes);
                    earlier.clear();
                    self.each_record(&wanted, |index, record| earlier.push((index, record))).await?;
                }
                folds[own].take(*index, record, lacking.and_then(|lacking| delivery_at(lacking, [&page, &earlier])));
            }

            // Free these first, since the query may have to wait for a permit below.
            drop(page);
            drop(earlier);

            // Over budget, drop the later half of the trails. Halving bounds how much reading is wasted.
            while folds.len() > 1 && budget < usize::MAX && folds.iter().map(Fold::bytes).sum::<usize>() > budget {
                folds.truncate(folds.len() / 2);
            }
            if folds.len() < lists.len() {
                lists.truncate(folds.len());
                indexes = merged(&lists, indexes[done - 1] + 1);
                done = 0;
            }
            if purpose == Purpose::Showing {
                permits.acquire_for(folds.iter().map(|fold| fold.loaded.trail.footprint()).max().unwrap_or(0)).await?;
            }
        }
        folds.into_iter().map(|fold| fold.finish(&permits).map_err(|cause| self.damaged(cause))).collect()
    }

    /// Leaves out the records under unknown keys that the writer needn't read. If the index doesn't list them, all are
    /// read.
    async fn skip_unverified(&self, folds: &mut [Fold<'_>], lists: &mut [Vec<u64>]) -> Result<(), Error> {
        let long: Vec<_> = folds.iter_mut().zip(lists).filter(|(_, list)| list.len() > SKIP_ABOVE).collect();
        let ids = long.iter().map(|(fold, _)| fold.loaded.trail.id());
        let keys: Vec<_> = ids.flat_map(|id| [self.keys().rejections(id), self.keys().stubs(id)]).collect();
        let found = self.raw.lists(&keys).await?;
        for ((fold, list), [rejections, stubs]) in long.into_iter().zip(found.as_chunks().0) {
            fold.to_skip.extend(rejections.iter().map(|index| (*index, None)));
            if !stubs.is_empty() {
                let note = |key: &[u8], value: &[u8]| {
                    if let Some((index, stub)) = key.last_chunk().zip(Stub::decode(value)) {
                        fold.to_skip.insert(u64::from_be_bytes(*index), Some(Box::new(stub)));
                    }
                };
                self.raw.each_value(&self.keys().stubs(fold.loaded.trail.id()), note).await?;
            }
            fold.to_skip.retain(|index, _| list.binary_search(index).is_ok());
            list.retain(|index| !fold.to_skip.contains_key(index));
        }
        Ok(())
    }

    /// For each trail, the indexes of its records before `size`.
    pub(crate) async fn lists_of(&self, ids: &[TrailId], size: u64) -> Result<Vec<Vec<u64>>, Error> {
        let keys: Vec<_> = ids.iter().map(|id| self.keys().trail(id)).collect();
        let mut lists = self.raw.lists(&keys).await?;
        for list in &mut lists {
            list.retain(|index| *index < size);
        }
        Ok(lists)
    }

    /// Calls `each` for the records of these distinct trails before `size`, in the log's order.
    pub(crate) async fn each_record_of(
        &self,
        ids: &[TrailId],
        size: u64,
        each: impl FnMut(u64, Record),
    ) -> Result<(), Error> {
        let mut indexes = self.lists_of(ids, size).await?.concat();
        indexes.sort_unstable();
        self.each_record(&indexes, each).await
    }

    /// The index of each of a trail's steps since it was last removed; `None` if nothing is recorded of it here.
    pub(crate) async fn steps_of(&self, id: &TrailId) -> Result<Option<Vec<u64>>, Error> {
        let mut list = self.lists_of(std::slice::from_ref(id), u64::MAX).await?.concat();
        let Some((index, last)) = self.records(list.last().copied().as_slice()).await?.pop() else { return Ok(None) };
        match last.body {
            Body::Step { number, .. } => {
                let first = usize::try_from(number).ok().and_then(|number| (list.len() - 1).checked_sub(number));
                let first = first.ok_or_else(|| self.damaged(format!("record {index}: earlier steps are missing")))?;
                Ok(Some(list.split_off(first)))
            }
            Body::Removal { .. } => Ok(Some(Vec::new())),
            _ => Ok(None),
        }
    }
}

fn delivery_at(index: u64, pages: [&[(u64, Record)]; 2]) -> Option<&Delivery> {
    pages.into_iter().find_map(|page| page[page.binary_search_by_key(&index, |(index, _)| *index).ok()?].1.delivery())
}

/// The ascending indexes of the first of these records, and of as many of the next as make about `budget` bytes.
fn indexes_within(steps: impl Iterator<Item = StepInfo>, budget: usize) -> Vec<u64> {
    let mut indexes = BTreeSet::new();
    let mut bytes = 0;
    for step in steps {
        indexes.insert(step.index);
        // A record that was skipped has no known size.
        bytes += if step.bytes == 0 { Record::MAX_BYTES } else { step.bytes as usize };
        if bytes >= budget {
            break;
        }
    }
    Vec::from_iter(indexes)
}

/// The indexes of all the lists from `start` on, in ascending order.
fn merged(lists: &[Vec<u64>], start: u64) -> Vec<u64> {
    let mut indexes: Vec<_> = lists.iter().flatten().copied().filter(|index| *index >= start).collect();
    indexes.sort_unstable();
    indexes
}

/// One trail on its way to being [`LoadedTrail`].
struct Fold<'a> {
    loaded: LoadedTrail,
    purpose: Purpose,
    terms: &'a [(Field, Vec<String>)],
    /// Its records that won't be read, by their indexes: rejections, and held deliveries with their stubs.
    to_skip: BTreeMap<u64, Option<Box<Stub>>>,
    /// Describes a step that didn't fit. That is damage, unless a later removal explains why earlier steps are missing.
    damage: Option<String>,
}

impl<'a> Fold<'a> {
    fn new(id: &TrailId, purpose: Purpose, terms: &'a [(Field, Vec<String>)]) -> Self {
        let loaded = LoadedTrail {
            trail: Trail::lean(id.clone()),
            steps: Vec::new(),
            records: Vec::new(),
            removals: Vec::new(),
            matches: vec![None; terms.len()],
            first_skipped: None,
            permits: Permits::default(),
        };
        Self { loaded, purpose, terms, to_skip: BTreeMap::new(), damage: None }
    }

    fn bytes(&self) -> usize {
        self.loaded.bytes()
    }

    /// The delivery whose bytes this record's step needs, if the trail lacks them.
    fn lacking(&self, record: &Record) -> Option<StepInfo> {
        let Body::Step { step: Step::Redecided { of, decision }, .. } = &record.body else { return None };
        let step = self.loaded.steps.get(usize::try_from(*of).ok()?)?;
        (decision.signature_checked && self.loaded.trail.lacks(*of)).then_some(*step)
    }

    /// Takes its next record. `lacking` is the delivery that it is [`lacking`](Self::lacking), if any.
    fn take(&mut self, index: u64, record: &Record, lacking: Option<&Delivery>) {
        let Body::Step { number, step, .. } = &record.body else { return self.start_again(index, record) };
        if self.damage.is_some() {
            return;
        }
        let delivery = step.delivery_number(*number);
        if let Some(lacking) = lacking {
            self.loaded.trail.supply(delivery, lacking);
        }
        let LoadedTrail { trail, steps, records, matches, .. } = &mut self.loaded;
        if let Err(error) = trail.restore(*number, step) {
            self.damage = Some(format!("record {index}: {error}"));
            return;
        }

        let hop = record.delivery().map(|delivery| delivery.hop());
        let bytes = hop.map_or(0, |hop| u32::try_from(hop.footprint()).unwrap_or(u32::MAX));
        steps.push(StepInfo { index, observed: record.observed, delivery, decision: trail.decision(delivery), bytes });
        for ((field, values), found) in self.terms.iter().zip(matches) {
            if found.is_none() && hop.is_some_and(|hop| values.iter().any(|value| field.matches(hop, value))) {
                *found = Some(index);
            }
        }
        match self.purpose {
            Purpose::Deciding | Purpose::Summarising => {}
            Purpose::Showing if trail.weight() > Parts::BYTES => *records = Vec::new(),
            Purpose::Showing | Purpose::Whole => records.push((index, record.clone())),
        }
    }

    /// After a removal or a move, none of the earlier steps counts.
    fn start_again(&mut self, index: u64, record: &Record) {
        let mut removals = std::mem::take(&mut self.loaded.removals);
        if let Body::Removal { sealed, indexes, .. } = &record.body {
            let first_removed = indexes.first().copied();
            removals.push(Removal { index, observed: record.observed, first_removed, is_sealed: *sealed });
        }
        let empty = Self::new(self.loaded.trail.id(), self.purpose, self.terms);
        self.loaded = LoadedTrail { removals, ..empty.loaded };
        self.damage = None;
    }

    fn skip_to(&mut self, end: u64) {
        while let Some(next) = self.to_skip.first_entry().filter(|next| *next.key() < end) {
            let (index, stub) = next.remove_entry();
            self.loaded.steps.push(StepInfo { index, ..StepInfo::default() });
            let Some(stub) = stub else {
                self.loaded.trail.skip();
                self.loaded.first_skipped.get_or_insert(index);
                continue;
            };
            if let Err(error) = self.loaded.trail.restore_stub(*stub) {
                self.damage.get_or_insert_with(|| format!("record {index}: {error}"));
            }
        }
    }

    fn finish(mut self, permits: &Permits) -> Result<LoadedTrail, String> {
        self.skip_to(u64::MAX);
        self.loaded.permits = permits.share(self.loaded.trail.footprint());
        self.damage.map_or(Ok(self.loaded), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promoted_deliveries_are_read_back_a_page_at_a_time_in_either_order() {
        let steps = |bytes| (0..10_000).map(move |index| StepInfo { index, bytes, ..StepInfo::default() });
        assert_eq!(indexes_within(steps(60_000), 180_000), [0, 1, 2]);
        assert_eq!(indexes_within(steps(60_000).rev(), 180_000), [9997, 9998, 9999]);
        assert_eq!(indexes_within(steps(60_000), 1), [0]);
        assert_eq!(indexes_within(steps(0), 2 * Record::MAX_BYTES), [0, 1]);
    }
}
