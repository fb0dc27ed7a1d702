//! Reading a log's leaves.

use std::ops::Range;
use std::sync::Arc;

use hopseal_store::{Head, LogId, Store};
use parking_lot::RwLock;

use crate::lagging::Lagging;
use crate::{IndexChanges, LogError, Packed, Stored};

/// How many compressed bytes one read brings.
const READ_BYTES: usize = 4 << 20;
/// A page of blocks looks no further than this many indexes.
const PAGE_INDEXES: usize = 16_384;
/// Wanted indexes this close are read in one call, since they are likely in the same block or the next.
const NEAR: u64 = 128;

/// One log, as far as it is durable.
pub struct Log {
    pub(crate) id: LogId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) durable: RwLock<Durable>,
    is_followed: bool,
}

pub(crate) struct Durable {
    pub(crate) len: u64,
    pub(crate) checkpoint: String,
    pub(crate) lagging: Lagging,
}

impl Log {
    /// The log with this head. Its index is whole once [`Log::unindexed`] is empty.
    pub fn open(store: Arc<dyn Store>, head: Head) -> Self {
        let checkpoint = String::from_utf8_lossy(&head.checkpoint).into_owned();
        let durable = Durable { len: head.len, checkpoint, lagging: Lagging::after(head.indexed) };
        Self { id: head.log, store, durable: RwLock::new(durable), is_followed: false }
    }

    /// As [`Log::open`], for a log that another process writes. The caller keeps it up to date.
    pub fn follow(store: Arc<dyn Store>, head: Head) -> Self {
        Self { is_followed: true, ..Self::open(store, head) }
    }

    /// Whether another process writes it.
    pub fn is_followed(&self) -> bool {
        self.is_followed
    }

    /// Adds the records up to `upto` to a followed log's index.
    pub fn learn(&self, changes: IndexChanges, upto: u64) {
        self.durable.write().lagging.absorb(changes, upto);
    }

    /// Moves a followed log to a later head. Its index must already cover that head's records.
    pub fn advance(&self, head: &Head) {
        let mut durable = self.durable.write();
        (durable.len, durable.checkpoint) = (head.len, String::from_utf8_lossy(&head.checkpoint).into_owned());
    }

    /// A log that has no record yet.
    pub fn new(store: Arc<dyn Store>, id: LogId) -> Self {
        Self::open(store, Head { log: id, len: 0, checkpoint: Vec::new(), indexed: 0 })
    }

    /// Its name in the store.
    pub fn id(&self) -> &LogId {
        &self.id
    }

    /// How many records it has.
    pub fn size(&self) -> u64 {
        self.durable.read().len
    }

    /// Its size, with the signed checkpoint for that size.
    pub fn head(&self) -> (u64, String) {
        let durable = self.durable.read();
        (durable.len, durable.checkpoint.clone())
    }

    /// The records whose index entries are in memory. The stored index covers those before.
    pub fn indexed_in_memory(&self) -> Range<u64> {
        self.durable.read().lagging.records.clone()
    }

    /// The records that the index doesn't cover yet, after a crash or when it was cleared.
    pub fn unindexed(&self) -> Range<u64> {
        let durable = self.durable.read();
        durable.lagging.records.end..durable.len
    }

    /// Consecutive blocks from the one that holds `range.start`: at least one, and about `max_bytes` as stored.
    async fn blocks(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Packed>, LogError> {
        let mut blocks = self.store.read(&self.id, range.clone(), max_bytes).await?;
        let consecutive = blocks.windows(2).take_while(|pair| pair[0].end() == pair[1].first).count();
        blocks.truncate(consecutive + 1);
        if !blocks.first().is_some_and(|block| (block.first..block.end()).contains(&range.start)) {
            return Err(self.damaged(format!("record {} is missing", range.start)));
        }
        Ok(blocks.into_iter().map(|block| Packed { log: self.id.clone(), block }).collect())
    }

    /// The blocks that hold these ascending indexes.
    pub async fn blocks_with(&self, mut indexes: &[u64]) -> Result<Vec<Packed>, LogError> {
        self.take_blocks(&mut indexes, usize::MAX).await
    }

    /// The blocks that hold the first of these ascending indexes, until they unpack to `bytes`.
    /// The limit is on the unpacked size, since padded records compress too well for the stored size to bound memory.
    ///
    /// Also returns how many of the indexes they hold: at least one, unless there is none.
    pub async fn page(&self, indexes: &[u64], bytes: usize) -> Result<(Vec<Packed>, usize), LogError> {
        let wanted = &indexes[..indexes.len().min(PAGE_INDEXES)];
        let mut rest = wanted;
        let blocks = self.take_blocks(&mut rest, bytes).await?;
        Ok((blocks, wanted.len() - rest.len()))
    }

    /// Reads blocks until they unpack to `limit` bytes, and leaves in `indexes` those that they don't hold.
    async fn take_blocks(&self, indexes: &mut &[u64], limit: usize) -> Result<Vec<Packed>, LogError> {
        let mut found = Vec::new();
        let mut bytes = 0;
        while let Some(&first) = indexes.first() {
            let near = indexes.windows(2).take_while(|pair| pair[1] - pair[0] <= NEAR).count();
            // Ordinary blocks unpack to about twice their size.
            for packed in self.blocks(first..indexes[near] + 1, READ_BYTES.min(limit / 2)).await? {
                let covered = indexes.partition_point(|index| *index < packed.block.end());
                if covered == 0 {
                    continue;
                }
                *indexes = &indexes[covered..];
                bytes += packed.unpacked_bytes();
                found.push(packed);
                if bytes >= limit {
                    return Ok(found);
                }
            }
        }
        Ok(found)
    }

    /// What is stored at these ascending indexes.
    pub async fn read(&self, indexes: &[u64]) -> Result<Vec<(u64, Stored)>, LogError> {
        let mut found = Vec::with_capacity(indexes.len());
        for packed in self.blocks_with(indexes).await? {
            found.extend(packed.unpack(|index| indexes.binary_search(&index).is_ok())?);
        }
        Ok(found)
    }

    pub(crate) fn damaged(&self, cause: String) -> LogError {
        LogError::Damaged { log: self.id.clone(), cause }
    }
}
