//! Extending logs, and keeping their indexes.

use std::collections::HashMap;
use std::sync::Arc;

use hopseal_core::Hash;
use hopseal_evidence::Checkpoint;
use hopseal_evidence::merkle::Frontier;
use hopseal_store::{Append, Epoch, IndexWrite, LogId, Repack, Store};

use crate::block::Slot;
use crate::lagging::{Lagging, RecentTerms};
use crate::tree::{STORED_HEIGHT, node_id};
use crate::{IndexChanges, Leaves, Log, LogError};

/// The index is flushed once it lags this far, which bounds both its memory and the time to reopen after a crash.
const MAX_LAG_RECORDS: u64 = 131_072;
const MAX_LAG_BYTES: usize = 128 << 20;

/// One log's share of a commit.
pub struct Batch {
    /// Which log.
    pub log: Arc<Log>,
    /// The new leaves. With none, only the checkpoint is signed anew.
    pub leaves: Leaves,
    /// What they add to the index.
    pub index: IndexChanges,
}

/// The writer of a store's logs. After any error it must be dropped, since the write may or may not have happened.
pub struct Appender {
    store: Arc<dyn Store>,
    epochs: HashMap<LogId, Epoch>,
    frontiers: HashMap<LogId, Frontier>,
    lagging: HashMap<LogId, Arc<Log>>,
    recent: RecentTerms,
    lag_records: u64,
    lag_bytes: usize,
}

impl Appender {
    /// A writer that claims each log when it first writes to it.
    pub fn new(store: Arc<dyn Store>) -> Self {
        let (epochs, frontiers, lagging, recent) = Default::default();
        Self { store, epochs, frontiers, lagging, recent, lag_records: 0, lag_bytes: 0 }
    }

    /// Claims these logs, so that their other writers' writes fail. Read their heads only after this.
    pub async fn take(&mut self, logs: &[LogId]) -> Result<(), LogError> {
        self.give_up(logs).await?;
        self.claim(logs).await.map(drop)
    }

    /// Stores these logs' indexes, and leaves the logs to another writer.
    pub async fn give_up(&mut self, logs: &[LogId]) -> Result<(), LogError> {
        if logs.iter().any(|log| self.lagging.contains_key(log)) {
            self.flush().await?;
        }
        for log in logs {
            self.epochs.remove(log);
            self.frontiers.remove(log);
        }
        Ok(())
    }

    /// Extends distinct logs in one durable commit. `sign` makes the checkpoint for a batch, a size and a root.
    pub async fn append(
        &mut self,
        mut batches: Vec<Batch>,
        sign: impl Fn(usize, u64, Hash) -> String,
    ) -> Result<(), LogError> {
        let epochs = self.claim(batches.iter().map(|batch| &batch.log.id)).await?;
        let mut appends = Vec::new();
        let mut checkpoints = Vec::new();
        for (at, (Batch { log, leaves, .. }, epoch)) in batches.iter_mut().zip(epochs).enumerate() {
            let mut frontier = match self.frontiers.remove(&log.id) {
                Some(frontier) => frontier,
                None => signed_frontier(log).await?,
            };
            let expected_len = frontier.size();
            let mut nodes = Vec::new();
            for leaf in &leaves.hashes {
                frontier.push(*leaf, |subtree, hash| {
                    if subtree.height >= STORED_HEIGHT {
                        nodes.push((node_id(subtree), hash.0));
                    }
                });
            }
            let blocks = leaves.take_blocks(expected_len)?;
            let checkpoint = sign(at, frontier.size(), frontier.root());
            appends.push(Append {
                log: log.id.clone(),
                epoch,
                expected_len,
                blocks,
                nodes,
                checkpoint: checkpoint.clone().into(),
            });
            checkpoints.push((frontier.size(), checkpoint));
            self.frontiers.insert(log.id.clone(), frontier);
        }
        self.store.append(appends).await?;

        for (Batch { log, leaves, index }, (len, checkpoint)) in batches.into_iter().zip(checkpoints) {
            // Update the index before the size, since a reader that sees the new size relies on the index covering it.
            self.index(&log, index, len, leaves.bytes);
            let mut durable = log.durable.write();
            (durable.len, durable.checkpoint) = (len, checkpoint);
        }
        Ok(())
    }

    /// Adds the records up to `upto`, which take `bytes` bytes, to the index.
    pub fn index(&mut self, log: &Arc<Log>, mut changes: IndexChanges, upto: u64, bytes: usize) {
        self.recent.drop_repeats(&log.id, &mut changes);
        let lagging = &mut log.durable.write().lagging;
        self.lag_records += upto - lagging.records.end;
        self.lag_bytes += bytes;
        lagging.absorb(changes, upto);
        self.lagging.entry(log.id.clone()).or_insert_with(|| log.clone());
    }

    /// How many records' index entries are only in memory.
    pub fn lag(&self) -> u64 {
        self.lag_records
    }

    /// Stores the indexes if they lag far.
    pub async fn flush_if_due(&mut self) -> Result<(), LogError> {
        if self.lag_records >= MAX_LAG_RECORDS || self.lag_bytes >= MAX_LAG_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Stores the indexes.
    pub async fn flush(&mut self) -> Result<(), LogError> {
        let logs: Vec<_> = std::mem::take(&mut self.lagging).into_values().collect();
        if logs.is_empty() {
            return Ok(());
        }
        let epochs = self.claim(logs.iter().map(|log| &log.id)).await?;
        let write = |(log, epoch): (&Arc<Log>, Epoch)| {
            log.durable.write().lagging.sort_terms();
            let lagging = &log.durable.read().lagging;
            IndexWrite { log: log.id.clone(), epoch, upto: lagging.records.end, changes: lagging.to_stored() }
        };
        self.store.index_write(logs.iter().zip(epochs).map(write).collect()).await?;
        tracing::debug!(records = self.lag_records, logs = logs.len(), "stored the index");
        for log in logs {
            let lagging = &mut log.durable.write().lagging;
            *lagging = Lagging::after(lagging.records.end);
        }
        (self.lag_records, self.lag_bytes) = (0, 0);
        Ok(())
    }

    /// Empties a log's index, for the caller to fill again.
    pub async fn clear_index(&mut self, log: &Log) -> Result<(), LogError> {
        for epoch in self.claim([&log.id]).await? {
            self.store.index_clear(&log.id, epoch).await?;
        }
        (log.durable.write().lagging, self.recent) = Default::default();
        Ok(())
    }

    /// Replaces the leaves at these ascending indexes by their hashes, so that the tree stays the same.
    pub async fn remove(&mut self, repack: &dyn Repack, log: &Log, indexes: &[u64]) -> Result<(), LogError> {
        let mut blocks = Vec::new();
        for packed in log.blocks_with(indexes).await? {
            let mut pruned = Leaves::expecting(0);
            let first = packed.block.first;
            let before = packed.with_slots(|slots| {
                for (index, slot) in packed.range().zip(&slots) {
                    pruned.push_slot(indexes.binary_search(&index).map_or(*slot, |_| Slot::Removed(slot.hash())));
                }
                hashes(&slots)
            })?;
            for block in pruned.take_blocks(first)? {
                // This is the one place where evidence is overwritten, so what will be written is read back first.
                let repacked = crate::Packed { log: log.id.clone(), block };
                if repacked.with_slots(|slots| hashes(&slots))? != before {
                    return Err(log.damaged(format!("repacking would change a leaf near record {first}")));
                }
                blocks.push(repacked.block);
            }
        }
        let epoch = self.claim([&log.id]).await?[0];
        Ok(repack.repack(&log.id, epoch, blocks).await?)
    }

    async fn claim<'a>(&mut self, logs: impl IntoIterator<Item = &'a LogId>) -> Result<Vec<Epoch>, LogError> {
        let logs: Vec<_> = logs.into_iter().collect();
        let new: Vec<_> = logs.iter().filter(|log| !self.epochs.contains_key(log)).map(|log| (*log).clone()).collect();
        if !new.is_empty() {
            let epochs = self.store.claim(&new).await?;
            self.epochs.extend(new.into_iter().zip(epochs));
        }
        Ok(logs.into_iter().map(|log| self.epochs[log]).collect())
    }
}

fn hashes(slots: &[Slot<'_>]) -> Vec<Hash> {
    slots.iter().map(Slot::hash).collect()
}

/// Refuses to extend a tree that differs from the last signed one, since the next checkpoint would sign the change.
async fn signed_frontier(log: &Log) -> Result<Frontier, LogError> {
    let (size, signed) = log.head();
    let frontier = log.frontier(size).await?;
    if size > 0 && !Checkpoint::claimed_by(&signed).is_ok_and(|head| (head.size, head.root) == (size, frontier.root()))
    {
        return Err(log.damaged("its latest records aren't those that its checkpoint signs for".to_owned()));
    }
    Ok(frontier)
}
