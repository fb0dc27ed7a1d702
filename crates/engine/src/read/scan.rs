//! The query engine: one pass over the trails of one log that meet a query, in order.
//!
//! The index gives candidate records. Each step finds the trails of the next few candidates, loads them, and checks
//! them against the query. A trail can be found before the scan has reached its position, and then it waits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;
use hopseal_core::{Hash, TrailId, Trust};
use hopseal_evidence::Record;
use hopseal_federation::Parts;
use roaring::RoaringTreemap;

use super::query::Query;
use crate::error::Error;
use crate::logs::index::Field;
use crate::logs::load::{LoadedTrail, Purpose};
use crate::logs::record_log::RecordLog;
use crate::shared::Shared;

/// About how much memory the waiting trails may take. The others are dropped, and loaded again in their turn.
const WAITING_BYTES: usize = Parts::BYTES;
/// A term with no more records than this is cheaper to use than to compare with the other terms.
const RARE_ENOUGH: u64 = 16;

/// Where a trail stands in a scan. It doesn't change between calls, so a listing skips and repeats none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Position {
    /// The index of one of its records.
    Record(u64),
    /// Its root, in a scan of held trails.
    Trail(Hash),
}

/// Where an earlier scan for the same query stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Resume {
    pub(super) after: Position,
    /// The number of the query's term that it looked up. Positions depend on that.
    pub(super) term: usize,
}

pub(super) enum Progress {
    /// The next trail that meets the query, apart from its concern, which the caller checks part by part.
    Trail(Position, Box<LoadedTrail>),
    /// Every trail up to `reached` has been given. The step loaded this many records.
    StepEnded {
        reached: Position,
        records: usize,
    },
    End,
}

pub(super) struct Scan {
    pub(super) log: Arc<RecordLog>,
    /// The trust that was in force at the last load.
    pub(super) trust: Arc<Trust>,
    /// The number of the query's term that is looked up.
    pub(super) term: usize,
    shared: Arc<Shared>,
    query: Query,
    after: Option<Position>,
    /// What the scan has yet to look at.
    candidates: Candidates,
    /// All the candidate records, where a trail's position can't be told from its own records alone.
    listed: Option<RoaringTreemap>,
    seen: HashSet<TrailId>,
    step: Option<Step>,
    /// Trails that meet the query, by [`Scan::rank`].
    waiting: BTreeMap<(Position, TrailId), Waiting>,
    /// Whether `waiting` is known to be within its bounds.
    is_trimmed: bool,
}

enum Candidates {
    Records(RoaringTreemap),
    /// In the order of their roots.
    Held(VecDeque<TrailId>),
}

/// The trails of some consecutive candidates.
struct Step {
    /// Those that aren't loaded yet, in the order of the scan.
    ids: Vec<TrailId>,
    /// Where each of those was found. Its position is never before that.
    found_at: Vec<Position>,
    /// The last candidate.
    reached: Position,
    records: usize,
}

struct Waiting {
    position: Position,
    loaded: Option<Box<LoadedTrail>>,
}

impl Scan {
    pub(super) async fn start(
        shared: &Arc<Shared>,
        log: Arc<RecordLog>,
        query: Query,
        resume: Option<Resume>,
    ) -> Result<Self, Error> {
        let trust = shared.trust();
        let (mut candidates, term) = Candidates::find(&log, &query, &trust, resume.map(|resume| resume.term)).await?;
        let listed = match &candidates {
            Candidates::Records(records) if query.by_latest || query.concern.is_some() => Some(records.clone()),
            _ => None,
        };
        let after = resume.map(|resume| resume.after);
        if let Some(after) = after {
            candidates.skip_through(after, query.newest_first)?;
        }
        Ok(Self {
            log,
            trust,
            term,
            shared: shared.clone(),
            query,
            after,
            candidates,
            listed,
            seen: HashSet::default(),
            step: None,
            waiting: BTreeMap::new(),
            is_trimmed: true,
        })
    }

    /// Goes on to the next trail, or to the end of the step. A new step takes `step_size` candidates.
    ///
    /// It is cancel-safe: nothing leaves the scan before the read that it needs has returned.
    pub(super) async fn advance(&mut self, step_size: usize) -> Result<Progress, Error> {
        loop {
            if self.is_first_waiting_due() {
                if let Some((position, loaded)) = self.take_first_waiting().await? {
                    return Ok(Progress::Trail(position, loaded));
                }
                continue;
            }
            match &self.step {
                Some(step) if !step.ids.is_empty() => self.load_more().await?,
                _ if self.candidates.is_empty() => return Ok(Progress::End),
                Some(Step { reached, records, .. }) => {
                    let progress = Progress::StepEnded { reached: *reached, records: *records };
                    self.step = None;
                    return Ok(progress);
                }
                None => self.begin_step(step_size.max(1)).await?,
            }
        }
    }

    /// A key that ascends in the order of the scan.
    fn rank(&self, position: Position) -> Position {
        match position {
            Position::Record(index) if self.query.newest_first => Position::Record(u64::MAX - index),
            _ => position,
        }
    }

    /// Whether no trail that is yet to be loaded can come before the first that waits.
    fn is_first_waiting_due(&self) -> bool {
        let Some(((rank, _), _)) = self.waiting.first_key_value() else { return false };
        let Some(step) = &self.step else { return false };
        match step.found_at.first() {
            Some(next) => *rank < self.rank(*next),
            None => self.candidates.is_empty() || *rank <= self.rank(step.reached),
        }
    }

    /// `None` if the trail had to be loaded again, and no longer meets the query.
    async fn take_first_waiting(&mut self) -> Result<Option<(Position, Box<LoadedTrail>)>, Error> {
        let mut reloaded = None;
        if let Some(((_, id), Waiting { loaded: None, .. })) = self.waiting.first_key_value() {
            let ids = [id.clone()];
            self.trim_waiting();
            let loaded = self.load(&ids).await?.pop();
            reloaded = loaded.filter(|loaded| self.query.is_met_by(loaded, &self.trust)).map(Box::new);
        }
        let Some((_, Waiting { position, loaded })) = self.waiting.pop_first() else { return Ok(None) };
        Ok(loaded.or(reloaded).map(|loaded| (position, loaded)))
    }

    /// Drops the waiting trails that take too much memory, or have a permit that the next load may need.
    fn trim_waiting(&mut self) {
        if self.is_trimmed {
            return;
        }
        let mut bytes = 0;
        for waiting in self.waiting.values_mut() {
            let Some(loaded) = &waiting.loaded else { continue };
            bytes += loaded.trail.weight();
            if bytes > WAITING_BYTES || !loaded.permits.is_empty() {
                waiting.loaded = None;
            }
        }
        self.is_trimmed = true;
    }

    async fn begin_step(&mut self, size: usize) -> Result<(), Error> {
        let Some((mut found, reached)) = self.candidates.peek(&self.log, size, self.query.newest_first).await? else {
            return Ok(());
        };
        self.drop_those_of_earlier_pages(&mut found).await?;

        self.candidates.skip_through(reached, self.query.newest_first)?;
        found.retain(|(_, id)| self.seen.insert(id.clone()));
        let (found_at, ids) = found.into_iter().unzip();
        self.step = Some(Step { ids, found_at, reached, records: 0 });
        Ok(())
    }

    /// When trails go by their latest record, the index alone tells which were listed before the cursor.
    async fn drop_those_of_earlier_pages(&self, found: &mut Vec<(Position, TrailId)>) -> Result<(), Error> {
        let (true, Some(listed), Some(Position::Record(end))) = (self.query.by_latest, &self.listed, self.after) else {
            return Ok(());
        };
        let mut distinct = HashSet::default();
        found.retain(|(_, id)| !self.seen.contains(id) && distinct.insert(id.clone()));
        let keys = Vec::from_iter(found.iter().map(|(_, id)| self.log.keys().trail(id)));
        let lists = self.log.raw.lists(&keys).await?;
        let mut is_new = lists.iter().map(|list| list.iter().all(|index| *index < end || !listed.contains(*index)));
        found.retain(|_| is_new.next() == Some(true));
        Ok(())
    }

    /// Loads as many of the step's trails as fit in memory together.
    async fn load_more(&mut self) -> Result<(), Error> {
        self.trim_waiting();
        self.trust = self.shared.trust();
        let Some(step) = &self.step else { return Ok(()) };
        let batch = self.load(&step.ids).await?;

        if let Some(step) = &mut self.step {
            step.ids.drain(..batch.len());
            step.found_at.drain(..batch.len());
            step.records += batch.iter().map(|loaded| loaded.steps.len()).sum::<usize>();
        }
        for loaded in batch {
            let Some(position) = self.position_of(&loaded) else { continue };
            let is_new = self.after.is_none_or(|after| self.rank(after) < self.rank(position));
            if is_new && self.query.is_met_by(&loaded, &self.trust) {
                let key = (self.rank(position), loaded.trail.id().clone());
                self.waiting.insert(key, Waiting { position, loaded: Some(Box::new(loaded)) });
                self.is_trimmed = false;
            }
        }
        Ok(())
    }

    async fn load(&self, ids: &[TrailId]) -> Result<Vec<LoadedTrail>, Error> {
        let purpose = if self.query.in_parts { Purpose::Showing } else { Purpose::Whole };
        self.log.load_some(ids, u64::MAX, purpose, &self.query.terms).await
    }

    /// Held trails go by their root. Others go by their first, or latest, record that is a candidate.
    fn position_of(&self, loaded: &LoadedTrail) -> Option<Position> {
        if self.query.only_held {
            return Some(Position::Trail(loaded.trail.id().root));
        }
        let mut steps = loaded.steps.iter();
        let index = match (&self.listed, loaded.matches.get(self.term)) {
            (Some(listed), _) if self.query.by_latest => steps.rfind(|step| listed.contains(step.index))?.index,
            (Some(listed), _) => steps.find(|step| listed.contains(step.index))?.index,
            (None, Some(first_match)) => (*first_match)?,
            (None, None) => steps.find(|step| self.query.is_in_time(step.observed))?.index,
        };
        Some(Position::Record(index))
    }
}

impl Candidates {
    /// Also returns the number of the term that was looked up: `term` if it is given, or else the rarest.
    async fn find(log: &RecordLog, query: &Query, trust: &Trust, term: Option<usize>) -> Result<(Self, usize), Error> {
        if query.only_held {
            let mut ids = Vec::new();
            log.each_held(|held| ids.push(held.trail)).await?;
            ids.retain(|id| query.tenant.as_ref().is_none_or(|tenant| id.tenant == *tenant));
            ids.sort_by(|a, b| (a.root, &a.tenant).cmp(&(b.root, &b.tenant)));
            ids.dedup();
            return Ok((Self::Held(ids.into()), 0));
        }
        let mut records = RoaringTreemap::new();
        let mut chosen = 0;
        if let Some(concern) = query.concern {
            records = concern.candidates(log, trust).await?;
        } else if query.terms.is_empty() {
            records.insert_range(log.span(query.since, query.until).await?);
        } else if let Some(term) = term {
            records = records_with(log, query.terms.get(term).ok_or_else(foreign_cursor)?).await?;
            chosen = term;
        } else {
            (records, chosen) = rarest_term(log, &query.terms).await?;
        }
        if query.stops_at_until && query.until.is_some() {
            records.remove_range(log.span(None, query.until).await?.end..);
        }
        if let (None, Some(tenant)) = (&log.tenant, &query.tenant) {
            // The instance's own log has other tenants' trails too, and a cursor mustn't tell of them.
            let keys = Vec::from_iter(log.waiting_for(tenant).await?.iter().map(|id| log.keys().trail(id)));
            records &= RoaringTreemap::from_iter(log.raw.lists(&keys).await?.into_iter().flatten());
        }
        Ok((Self::Records(records), chosen))
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Records(records) => records.is_empty(),
            Self::Held(ids) => ids.is_empty(),
        }
    }

    /// The trails of the next `size` candidates with where each was found, and the position of the last candidate.
    async fn peek(
        &self,
        log: &RecordLog,
        size: usize,
        newest_first: bool,
    ) -> Result<Option<(Vec<(Position, TrailId)>, Position)>, Error> {
        match self {
            Self::Held(ids) => {
                let Some(last) = ids.iter().take(size).next_back() else { return Ok(None) };
                // In the instance's own log, several tenants can have a trail with this root.
                let found = ids.iter().take_while(|id| id.root <= last.root);
                let found = found.map(|id| (Position::Trail(id.root), id.clone())).collect();
                Ok(Some((found, Position::Trail(last.root))))
            }
            Self::Records(records) => {
                let mut indexes: Vec<_> = if newest_first {
                    records.iter().rev().take(size).collect()
                } else {
                    records.iter().take(size).collect()
                };
                let Some(&last) = indexes.last() else { return Ok(None) };
                indexes.sort_unstable();
                let mut found = Vec::new();
                let add = |index, record: Record| {
                    if let Some(id) = record.trail() {
                        found.push((Position::Record(index), id.clone()));
                    }
                };
                log.each_record(&indexes, add).await?;
                if newest_first {
                    found.reverse();
                }
                Ok(Some((found, Position::Record(last))))
            }
        }
    }

    /// Drops the candidates up to this position, and the one at it.
    fn skip_through(&mut self, position: Position, newest_first: bool) -> Result<(), Error> {
        match (self, position) {
            (Self::Held(ids), Position::Trail(root)) => drop(ids.drain(..ids.partition_point(|id| id.root <= root))),
            (Self::Records(records), Position::Record(index)) if newest_first => _ = records.remove_range(index..),
            (Self::Records(records), Position::Record(index)) => _ = records.remove_range(..=index),
            _ => return Err(foreign_cursor()),
        }
        Ok(())
    }
}

/// The records of the term that has fewest, and its number.
async fn rarest_term(log: &RecordLog, terms: &[(Field, Vec<String>)]) -> Result<(RoaringTreemap, usize), Error> {
    let mut rarest = RoaringTreemap::new();
    let mut chosen = 0;
    for (number, term) in terms.iter().enumerate() {
        let records = records_with(log, term).await?;
        if number == 0 || records.len() < rarest.len() {
            rarest = records;
            chosen = number;
        }
        if rarest.len() <= RARE_ENOUGH {
            break;
        }
    }
    Ok((rarest, chosen))
}

/// The records that the index lists under any of a term's values.
async fn records_with(log: &RecordLog, (field, values): &(Field, Vec<String>)) -> Result<RoaringTreemap, Error> {
    let mut records = RoaringTreemap::new();
    for value in values {
        records |= RoaringTreemap::from_iter(log.raw.search(field.term(value)).await?);
    }
    Ok(records)
}

fn foreign_cursor() -> Error {
    Error::Invalid("the cursor is from another listing; start again without it".to_owned())
}
