//! A log whose leaves are read as records: one tenant's, or the instance's own.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use hopseal_core::{AgentId, Tenant, Timestamp, TrailId, Trust};
use hopseal_evidence::{Body, LeafError, Record};
use hopseal_log::{Appender, IndexChanges, Log, LogError, Packed, Stored};
use hopseal_store::{Head, LogId};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::concerns::{Openings, fork_at};
use super::index::{self, HeldEntry, IndexKeys};
use crate::error::Error;

const INSTANCE_LOG: &str = "instance";
const TENANT_LOG: &str = "tenant/";
/// The most records that a pass over a whole log takes at a time.
pub(crate) const PAGE: u64 = 8192;
/// About the most bytes of records that it takes at a time.
pub(crate) const PAGE_BYTES: usize = 8 << 20;
/// Blocks that unpack to less than this aren't worth waking other threads for.
const PARALLEL_BYTES: usize = 256 << 10;

pub(crate) struct RecordLog {
    pub(crate) tenant: Option<Tenant>,
    pub(crate) raw: Arc<Log>,
    /// Records on their way to the committer with which a branch is opened twice.
    pub(crate) forks: parking_lot::Mutex<Vec<u64>>,
}

impl RecordLog {
    pub(crate) fn log_id(tenant: Option<&Tenant>) -> LogId {
        LogId::new(&tenant.map_or_else(|| INSTANCE_LOG.to_owned(), |tenant| format!("{TENANT_LOG}{tenant}")))
    }

    pub(crate) fn tenant_of(log: &LogId) -> Option<Tenant> {
        log.as_str().strip_prefix(TENANT_LOG)?.parse().ok()
    }

    pub(crate) fn of(log: Log) -> Result<Self, Error> {
        let log = Self { tenant: Self::tenant_of(log.id()), raw: Arc::new(log), forks: Default::default() };
        if *log.raw.id() == Self::log_id(log.tenant.as_ref()) {
            Ok(log)
        } else {
            Err(log.damaged("its name isn't one that an instance gives"))
        }
    }

    /// Whether this process writes it.
    pub(crate) fn is_writable(&self) -> bool {
        !self.raw.is_followed()
    }

    pub(crate) fn keys(&self) -> IndexKeys<'_> {
        IndexKeys(self.tenant.as_ref())
    }

    pub(crate) fn damaged(&self, cause: impl ToString) -> Error {
        LogError::Damaged { log: self.raw.id().clone(), cause: cause.to_string() }.into()
    }

    /// The records at these ascending indexes, but for those that retention removed.
    ///
    /// They are all in memory at once. Where their sizes aren't known, use [`RecordLog::page`] or
    /// [`RecordLog::each_record`].
    pub(crate) async fn records(&self, indexes: &[u64]) -> Result<Vec<(u64, Record)>, Error> {
        let blocks = self.raw.blocks_with(indexes).await?;
        self.decode(&blocks, |index| indexes.binary_search(&index).is_ok())
    }

    /// As [`RecordLog::records`], for as many of the first indexes as a few megabytes allow. Also returns that number.
    pub(crate) async fn page(&self, indexes: &[u64]) -> Result<(Vec<(u64, Record)>, usize), Error> {
        self.page_within(indexes, PAGE_BYTES).await
    }

    /// As [`RecordLog::page`], with about this many bytes of records.
    pub(crate) async fn page_within(
        &self,
        indexes: &[u64],
        bytes: usize,
    ) -> Result<(Vec<(u64, Record)>, usize), Error> {
        let (blocks, taken) = self.raw.page(indexes, bytes).await?;
        Ok((self.decode(&blocks, |index| indexes[..taken].binary_search(&index).is_ok())?, taken))
    }

    /// Calls `each` for the records at these ascending indexes, with a page of them in memory at a time.
    pub(crate) async fn each_record(
        &self,
        mut indexes: &[u64],
        mut each: impl FnMut(u64, Record),
    ) -> Result<(), Error> {
        while !indexes.is_empty() {
            let (records, taken) = self.page(indexes).await?;
            for (index, record) in records {
                each(index, record);
            }
            indexes = &indexes[taken..];
        }
        Ok(())
    }

    /// The trail of each record at these ascending indexes that has one.
    pub(crate) async fn trails_at(&self, indexes: &[u64]) -> Result<Vec<TrailId>, Error> {
        let mut ids = Vec::new();
        self.each_record(indexes, |_, record| ids.extend(record.trail().cloned())).await?;
        Ok(ids)
    }

    /// The records that the index lists under one key.
    pub(crate) async fn listed(&self, key: &[u8]) -> Result<Vec<(u64, Record)>, Error> {
        self.records(&self.raw.lists(&[key.to_vec()]).await?.concat()).await
    }

    /// How many trust records each agent has here before `size`, and where the last is.
    pub(crate) async fn trust_records(&self, size: u64) -> Result<Vec<(AgentId, u64, u64)>, Error> {
        let mut found = Vec::new();
        let note = |key: &[u8], mut list: Vec<u64>| {
            list.retain(|index| *index < size);
            if let Some(id) = index::agent_in(key)
                && let Some(last) = list.last()
            {
                found.push((id, list.len() as u64, *last));
            }
        };
        self.raw.each_list(index::AGENT, note).await?;
        Ok(found)
    }

    /// The trust that the first `size` records leave in force.
    pub(crate) async fn trust_at(&self, size: u64) -> Result<Trust, Error> {
        let mut latest: Vec<_> = self.trust_records(size).await?.into_iter().map(|(.., last)| last).collect();
        latest.sort_unstable();
        let mut trust = Trust::default();
        for (_, record) in self.records(&latest).await? {
            if let Body::Trust { agent: Some(agent), .. } = record.body {
                trust.insert(agent);
            }
        }
        Ok(trust)
    }

    /// A number that grows with each change of trust in the first `size` records.
    pub(crate) async fn trust_revision(&self, size: u64) -> Result<u64, Error> {
        Ok(self.trust_records(size).await?.into_iter().map(|(_, count, _)| count).sum())
    }

    /// Where each trail's last record before `size` is.
    pub(crate) async fn last_records(&self, size: u64) -> Result<RoaringTreemap, Error> {
        let mut last = RoaringTreemap::new();
        self.raw.each_list(index::TRAIL, |_, list| last.extend(list.into_iter().rfind(|index| *index < size))).await?;
        Ok(last)
    }

    pub(crate) async fn each_held(&self, mut each: impl FnMut(HeldEntry)) -> Result<(), Error> {
        let keys = self.keys();
        let visit = |key: &[u8], value: &[u8]| {
            if let Some(held) = keys.held_in(key, value) {
                each(held);
            }
        };
        Ok(self.raw.each_value(index::HELD, visit).await?)
    }

    pub(crate) async fn is_unsettled(&self) -> Result<bool, Error> {
        let mut is_marked = false;
        self.raw.each_value(index::UNSETTLED, |_, _| is_marked = true).await?;
        Ok(is_marked)
    }

    /// A range that holds every record observed in this time, even if the clock was ever set back.
    pub(crate) async fn span(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> Result<Range<u64>, Error> {
        let size = self.raw.size();
        if since.or(until).is_none() {
            return Ok(0..size);
        }
        let hours = since.map_or(0, index::hour_of)..=until.map_or(u64::MAX, index::hour_of);
        let mut inside = RoaringTreemap::new();
        let mut outside = RoaringTreemap::new();
        let sort = |key: &[u8], starts: Vec<u64>| {
            if index::hour_in(key).is_some_and(|hour| hours.contains(&hour)) {
                inside.extend(starts);
            } else {
                outside.extend(starts);
            }
        };
        self.raw.each_list(index::HOUR, sort).await?;
        let Some((first, last)) = inside.min().zip(inside.max()) else { return Ok(0..0) };
        Ok(first..outside.select(outside.rank(last)).unwrap_or(size).min(size))
    }

    /// Tells the index of the records that it lacks.
    pub(crate) async fn catch_up(&self, appender: &mut Appender) -> Result<(), Error> {
        let unindexed = self.raw.unindexed();
        if unindexed.start > unindexed.end {
            return Err(
                self.damaged(format!("it was cut back from at least {} records to {}", unindexed.start, unindexed.end))
            );
        }
        let mut pages = Unindexed::new(self, unindexed);
        while let Some((changes, end, bytes)) = pages.next().await? {
            appender.index(&self.raw, changes, end, bytes);
            appender.flush_if_due().await?;
        }
        Ok(())
    }

    /// Brings a log that another process writes up to `head`.
    pub(crate) async fn follow_to(&self, head: &Head) -> Result<(), Error> {
        let mut pages = Unindexed::new(self, self.raw.indexed_in_memory().end..head.len);
        while let Some((changes, end, _)) = pages.next().await? {
            self.raw.learn(changes, end);
        }
        self.raw.advance(head);
        Ok(())
    }

    pub(crate) async fn reindex(&self, appender: &mut Appender) -> Result<(), Error> {
        appender.clear_index(&self.raw).await?;
        self.catch_up(appender).await?;
        Ok(appender.flush().await?)
    }

    fn decode(&self, blocks: &[Packed], wanted: impl Fn(u64) -> bool + Sync) -> Result<Vec<(u64, Record)>, Error> {
        let record = |(index, stored)| match stored {
            Stored::Removed(_) => None,
            Stored::Leaf(leaf) => {
                Some(Record::from_leaf(&leaf).map(|record| (index, record)).map_err(|error| match error {
                    LeafError::Version(_) => error.into(),
                    _ => self.damaged(format!("record {index}: {error}")),
                }))
            }
        };
        let unpack =
            |packed: &Packed| packed.unpack(&wanted)?.into_iter().filter_map(record).collect::<Result<Vec<_>, Error>>();
        let blocks: Result<Vec<_>, _> = if blocks.iter().map(Packed::unpacked_bytes).sum::<usize>() < PARALLEL_BYTES {
            blocks.iter().map(unpack).collect()
        } else {
            blocks.par_iter().map(unpack).collect()
        };
        Ok(blocks?.into_iter().flatten().collect())
    }

    /// Fails if the store now has fewer records of this log than we have seen.
    pub(crate) fn check_not_cut_back(&self, stored: u64) -> Result<(), Error> {
        let seen = self.raw.size();
        if stored < seen {
            return Err(self.damaged(format!("the database went back from {seen} records to {stored}")));
        }
        Ok(())
    }

    /// The tenant's trails that wait, or once waited, in this log.
    pub(crate) async fn waiting_for(&self, tenant: &Tenant) -> Result<Vec<TrailId>, Error> {
        let found = self.trails_at(&self.raw.search(index::tenant_term(tenant)).await?).await?;
        let waiting: BTreeSet<_> = found.into_iter().filter(|id| id.tenant == *tenant).collect();
        Ok(Vec::from_iter(waiting))
    }
}

/// Works out what some records add to the index, a page at a time.
struct Unindexed<'a> {
    log: &'a RecordLog,
    first: u64,
    left: Range<u64>,
    openings: Openings,
}

impl<'a> Unindexed<'a> {
    fn new(log: &'a RecordLog, records: Range<u64>) -> Self {
        Self { log, first: records.start, left: records, openings: Openings::default() }
    }

    /// The next page's changes, where it ends, and how many bytes its hops have.
    async fn next(&mut self) -> Result<Option<(IndexChanges, u64, usize)>, Error> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let indexes: Vec<_> = self.left.clone().take(PAGE as usize).collect();
        let (records, taken) = self.log.page(&indexes).await?;
        self.left.start += taken as u64;
        let deliveries = records.iter().filter_map(|(_, record)| record.delivery());
        let bytes = deliveries.map(|delivery| delivery.hop().footprint()).sum();
        let mut changes = IndexChanges::default();
        self.log.keys().add_changes(records.iter().map(|(index, record)| (*index, record)), &mut changes);
        changes.extend(self.openings.repeats(self.log, self.first, &records).await?.into_iter().map(fork_at));
        Ok(Some((changes, self.left.start, bytes)))
    }
}
