//! Folding a trail's records into its state, a page of records at a time.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use hopseal_core::{Decision, Delivery, Timestamp, TrailId};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Parts, Step, Stub, Trail};

use super::turns::Turns;
use crate::book::{Book, PAGE_BYTES};
use crate::{Error, Field};

/// About how much memory the trails of one [`Book::load_some`] take, unless there is only one.
const BATCH_BYTES: usize = 2 * Parts::BYTES;
/// How many bytes of records a query reads at a time. Many queries load at once, and a record can swell severalfold.
const STEP_BYTES: usize = 1 << 20;
/// A trail of no more records than fit one block is read whole, which is cheaper than asking what to skip.
const SKIP_ABOVE: usize = 64;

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

pub(crate) struct Loaded {
    pub(crate) trail: Trail,
    /// One for each step since it was last removed or moved.
    pub(crate) marks: Vec<Mark>,
    /// The records of those steps, or none of them: see [`Purpose`].
    pub(crate) records: Vec<(u64, Record)>,
    /// The records of its removal.
    pub(crate) removals: Vec<Removal>,
    /// For each term that was asked about, the indexes of the first and the last record that has it.
    pub(crate) matches: Vec<Option<[u64; 2]>>,
    /// The index of its first rejection that wasn't read.
    pub(crate) first_skipped: Option<u64>,
    pub(super) turns: Turns,
}

/// What is remembered of a step's record. Of one that was skipped, only the index is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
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
    is_sealed: bool,
}

impl Loaded {
    /// Whether retention removed it for good.
    pub(crate) fn is_sealed(&self) -> bool {
        self.removals.iter().any(|removal| removal.is_sealed)
    }

    /// Whether all of its records were kept.
    pub(crate) fn is_whole(&self) -> bool {
        self.records.len() == self.marks.len()
    }

    fn bytes(&self) -> usize {
        self.trail.footprint() + if self.is_whole() { self.trail.weight() } else { 0 }
    }
}

impl Book {
    /// These distinct trails as the first `size` records leave them, with all their records, however large.
    pub(crate) async fn load(&self, ids: &[TrailId], size: u64) -> Result<Vec<Loaded>, Error> {
        self.fold(ids, size, Purpose::Whole, &[], usize::MAX).await
    }

    /// These distinct trails, for the writer.
    pub(crate) async fn load_to_decide(&self, ids: &[TrailId]) -> Result<Vec<Loaded>, Error> {
        self.fold(ids, u64::MAX, Purpose::Deciding, &[], usize::MAX).await
    }

    /// The first of these distinct trails, and as many of the next as fit in memory beside it.
    pub(crate) async fn load_some(
        &self,
        ids: &[TrailId],
        size: u64,
        purpose: Purpose,
        terms: &[(Field, Vec<String>)],
    ) -> Result<Vec<Loaded>, Error> {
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
    ) -> Result<Vec<Loaded>, Error> {
        let mut lists = self.lists_of(ids, size).await?;
        let mut folds: Vec<_> = ids.iter().map(|id| Fold::new(id, purpose, terms)).collect();
        if purpose == Purpose::Deciding {
            self.leave_out_strangers(&mut folds, &mut lists).await?;
        }
        let mut indexes = merged(&lists, 0);
        let positions: HashMap<_, usize> = ids.iter().zip(0..).filter(|_| !indexes.is_empty()).collect();
        let mut turns = Turns::default();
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
                let lacking = folds[own].lacking(record).map(|mark| mark.index);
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

            // A query that has to wait for its turn should do so with little in hand.
            drop(page);
            drop(earlier);

            // Halving bounds the reading that is thrown away, wherever in the log the later trails lie.
            while folds.len() > 1 && budget < usize::MAX && folds.iter().map(Fold::bytes).sum::<usize>() > budget {
                folds.truncate(folds.len() / 2);
            }
            if folds.len() < lists.len() {
                lists.truncate(folds.len());
                indexes = merged(&lists, indexes[done - 1] + 1);
                done = 0;
            }
            if purpose == Purpose::Showing {
                turns.cover(folds.iter().map(|fold| fold.loaded.trail.footprint()).max().unwrap_or(0)).await?;
            }
        }
        folds.into_iter().map(|fold| fold.finish(&turns).map_err(|cause| self.damaged(cause))).collect()
    }

    /// An index that an earlier release wrote lists none, and then they are read like any other record.
    async fn leave_out_strangers(&self, folds: &mut [Fold<'_>], lists: &mut [Vec<u64>]) -> Result<(), Error> {
        let long: Vec<_> = folds.iter_mut().zip(lists).filter(|(_, list)| list.len() > SKIP_ABOVE).collect();
        let ids = long.iter().map(|(fold, _)| fold.loaded.trail.id());
        let keys: Vec<_> = ids.flat_map(|id| [self.keys().rejections(id), self.keys().stubs(id)]).collect();
        let found = self.log.lists(&keys).await?;
        for ((fold, list), [rejections, stubs]) in long.into_iter().zip(found.as_chunks().0) {
            fold.to_skip.extend(rejections.iter().map(|index| (*index, None)));
            if !stubs.is_empty() {
                let note = |key: &[u8], value: &[u8]| {
                    if let Some((index, stub)) = key.last_chunk().zip(Stub::decode(value)) {
                        fold.to_skip.insert(u64::from_be_bytes(*index), Some(Box::new(stub)));
                    }
                };
                self.log.each_value(&self.keys().stubs(fold.loaded.trail.id()), note).await?;
            }
            fold.to_skip.retain(|index, _| list.binary_search(index).is_ok());
            list.retain(|index| !fold.to_skip.contains_key(index));
        }
        Ok(())
    }
}

fn delivery_at(index: u64, pages: [&[(u64, Record)]; 2]) -> Option<&Delivery> {
    pages.into_iter().find_map(|page| page[page.binary_search_by_key(&index, |(index, _)| *index).ok()?].1.delivery())
}

/// The ascending indexes of the first of these records, and of as many of the next as make about `budget` bytes.
fn indexes_within(marks: impl Iterator<Item = Mark>, budget: usize) -> Vec<u64> {
    let mut indexes = BTreeSet::new();
    let mut bytes = 0;
    for mark in marks {
        indexes.insert(mark.index);
        // A record that was skipped has no known size.
        bytes += if mark.bytes == 0 { Record::MAX_BYTES } else { mark.bytes as usize };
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

/// One trail on its way to being [`Loaded`].
struct Fold<'a> {
    loaded: Loaded,
    purpose: Purpose,
    terms: &'a [(Field, Vec<String>)],
    /// Its records that won't be read, by their indexes: rejections, and held deliveries with their stubs.
    to_skip: BTreeMap<u64, Option<Box<Stub>>>,
    /// A step that didn't fit. It is damage unless a removal follows, which may have taken the steps before it.
    misfit: Option<String>,
}

impl<'a> Fold<'a> {
    fn new(id: &TrailId, purpose: Purpose, terms: &'a [(Field, Vec<String>)]) -> Self {
        let loaded = Loaded {
            trail: Trail::lean(id.clone()),
            marks: Vec::new(),
            records: Vec::new(),
            removals: Vec::new(),
            matches: vec![None; terms.len()],
            first_skipped: None,
            turns: Turns::default(),
        };
        Self { loaded, purpose, terms, to_skip: BTreeMap::new(), misfit: None }
    }

    fn bytes(&self) -> usize {
        self.loaded.bytes()
    }

    /// The delivery whose bytes this record's step needs, if the trail lacks them.
    fn lacking(&self, record: &Record) -> Option<Mark> {
        let Body::Step { step: Step::Redecided { of, decision }, .. } = &record.body else { return None };
        let mark = self.loaded.marks.get(usize::try_from(*of).ok()?)?;
        (decision.signature_checked && self.loaded.trail.lacks(*of)).then_some(*mark)
    }

    /// Takes its next record. `lacking` is the delivery that it is [`lacking`](Self::lacking), if any.
    fn take(&mut self, index: u64, record: &Record, lacking: Option<&Delivery>) {
        let Body::Step { number, step, .. } = &record.body else { return self.start_again(index, record) };
        if self.misfit.is_some() {
            return;
        }
        let delivery = step.delivery_number(*number);
        if let Some(lacking) = lacking {
            self.loaded.trail.supply(delivery, lacking);
        }
        let Loaded { trail, marks, records, matches, .. } = &mut self.loaded;
        if let Err(error) = trail.restore(*number, step) {
            self.misfit = Some(format!("record {index}: {error}"));
            return;
        }

        let hop = record.delivery().map(|delivery| delivery.hop());
        let bytes = hop.map_or(0, |hop| u32::try_from(hop.footprint()).unwrap_or(u32::MAX));
        marks.push(Mark { index, observed: record.observed, delivery, decision: trail.decision(delivery), bytes });
        for ((field, values), found) in self.terms.iter().zip(matches) {
            if hop.is_some_and(|hop| values.iter().any(|value| field.matches(hop, value))) {
                *found = Some([found.map_or(index, |[first, _]| first), index]);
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
        if let Body::Removal { sealed, .. } = record.body {
            removals.push(Removal { index, observed: record.observed, is_sealed: sealed });
        }
        let empty = Self::new(self.loaded.trail.id(), self.purpose, self.terms);
        self.loaded = Loaded { removals, ..empty.loaded };
        self.misfit = None;
    }

    fn skip_to(&mut self, end: u64) {
        while let Some(next) = self.to_skip.first_entry().filter(|next| *next.key() < end) {
            let (index, stub) = next.remove_entry();
            self.loaded.marks.push(Mark { index, ..Mark::default() });
            let Some(stub) = stub else {
                self.loaded.trail.skip();
                self.loaded.first_skipped.get_or_insert(index);
                continue;
            };
            if let Err(error) = self.loaded.trail.restore_stub(*stub) {
                self.misfit.get_or_insert_with(|| format!("record {index}: {error}"));
            }
        }
    }

    fn finish(mut self, turns: &Turns) -> Result<Loaded, String> {
        self.skip_to(u64::MAX);
        self.loaded.turns = turns.share(self.loaded.trail.footprint());
        self.misfit.map_or(Ok(self.loaded), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promoted_deliveries_are_read_back_a_page_at_a_time_in_either_order() {
        let marks = |bytes| (0..10_000).map(move |index| Mark { index, bytes, ..Mark::default() });
        assert_eq!(indexes_within(marks(60_000), 180_000), [0, 1, 2]);
        assert_eq!(indexes_within(marks(60_000).rev(), 180_000), [9997, 9998, 9999]);
        assert_eq!(indexes_within(marks(60_000), 1), [0]);
        assert_eq!(indexes_within(marks(0), 2 * Record::MAX_BYTES), [0, 1]);
    }
}
