//! The rules of each write, which turn a call into a batch or refuse it whole.

use std::collections::BTreeMap;

use super::Change;
use super::layout::{self, Log};
use super::read::Checked;
use crate::{Append, Block, Epoch, Head, IndexWrite, LogId, MAX_KEY_LEN, MAX_NAME_LEN, NodeId, StoreError};

/// A commit being put together.
pub(super) struct Draft<'a> {
    logs: &'a BTreeMap<LogId, Log>,
    changed: BTreeMap<LogId, Log>,
    batch: Vec<Change>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(logs: &'a BTreeMap<LogId, Log>) -> Self {
        Self { logs, changed: BTreeMap::new(), batch: Vec::new() }
    }

    /// The batch, and the logs that it changes as they will be afterwards.
    pub(super) fn finish(mut self) -> (Vec<Change>, BTreeMap<LogId, Log>) {
        self.batch.extend(self.changed.values().map(Log::put));
        (self.batch, self.changed)
    }

    pub(super) fn claim(&mut self, names: &[LogId]) -> Result<Vec<Epoch>, StoreError> {
        let mut count = self.logs.len() as u64;
        let mut epochs = Vec::with_capacity(names.len());
        for name in names {
            require(name.as_str().len() <= MAX_NAME_LEN, || format!("a log's name is over {MAX_NAME_LEN} bytes"))?;
            let mut log = match self.changed.get(name).or(self.logs.get(name)) {
                Some(log) => log.clone(),
                None => {
                    let number = count.try_into().map_err(|_| StoreError::Invalid("too many logs".into()))?;
                    count += 1;
                    let head = Head { log: name.clone(), len: 0, checkpoint: Vec::new(), indexed: 0 };
                    Log { number, epoch: Epoch(0), head }
                }
            };
            log.epoch.0 += 1;
            epochs.push(log.epoch);
            self.changed.insert(name.clone(), log);
        }
        if count > self.logs.len() as u64 {
            self.batch.push(layout::put(layout::LOG_COUNT.to_vec(), count.to_be_bytes().to_vec()));
        }
        Ok(epochs)
    }

    pub(super) fn append(&mut self, append: Append) -> Result<(), StoreError> {
        let Append { log: name, epoch, expected_len, blocks, nodes, checkpoint } = append;
        let mut log = self.held(&name, epoch)?;
        if log.head.len != expected_len {
            return Err(StoreError::Length { log: name, expected: expected_len, actual: log.head.len });
        }
        for block in blocks {
            require(block.first == log.head.len && block.count > 0, || {
                format!("log {name} needs a block of one or more records from {}", log.head.len)
            })?;
            log.head.len = block.end();
            self.batch.push(layout::put_block(log.number, block));
        }
        for (id, hash) in nodes {
            require(completed_at(id).is_some_and(|len| expected_len < len && len <= log.head.len), || {
                format!("the records appended to log {name} don't complete {id:?}")
            })?;
            self.batch.push(layout::put(layout::node_key(log.number, id), hash.to_vec()));
        }
        log.head.checkpoint = checkpoint;
        self.changed.insert(name, log);
        Ok(())
    }

    pub(super) fn index_write(&mut self, write: IndexWrite) -> Result<(), StoreError> {
        let IndexWrite { log: name, epoch, upto, changes } = write;
        let mut log = self.held(&name, epoch)?;
        require(upto <= log.head.len, || {
            format!("the index of log {name} can't cover {upto} of {} records", log.head.len)
        })?;
        require(changes.is_sorted_by(|a, b| a.0 < b.0), || format!("the index keys of log {name} don't ascend"))?;
        for (key, value) in changes {
            self.set(&key, layout::index_key(log.number, &key), value)?;
        }
        log.head.indexed = upto;
        self.changed.insert(name, log);
        Ok(())
    }

    pub(super) fn index_clear(&mut self, name: LogId, epoch: Epoch) -> Result<(), StoreError> {
        let mut log = self.held(&name, epoch)?;
        self.batch.push(Change::Clear(layout::under(&layout::index_key(log.number, &[]))));
        log.head.indexed = 0;
        self.changed.insert(name, log);
        Ok(())
    }

    pub(super) fn repack(
        &mut self,
        stored: &Checked<'_>,
        name: &LogId,
        epoch: Epoch,
        blocks: Vec<Block>,
    ) -> Result<(), StoreError> {
        let log = self.held(name, epoch)?;
        for block in blocks {
            let old = stored.blocks(&log, block.first..block.end(), 0)?;
            require(old.first().is_some_and(|old| (old.first, old.count) == (block.first, block.count)), || {
                format!("log {name} has no block of {} records from {}", block.count, block.first)
            })?;
            self.batch.push(layout::put_block(log.number, block));
        }
        Ok(())
    }

    pub(super) fn set_state(&mut self, key: &[u8], value: Option<Vec<u8>>) -> Result<(), StoreError> {
        self.set(key, layout::state_key(key), value)
    }

    fn set(&mut self, given: &[u8], key: Vec<u8>, value: Option<Vec<u8>>) -> Result<(), StoreError> {
        require(given.len() <= MAX_KEY_LEN, || format!("a key is over {MAX_KEY_LEN} bytes"))?;
        self.batch.push(match value {
            Some(value) => layout::put(key, value),
            None => Change::Remove(key),
        });
        Ok(())
    }

    /// The log, if `epoch` is its latest claim and this commit hasn't changed it yet.
    fn held(&self, name: &LogId, epoch: Epoch) -> Result<Log, StoreError> {
        require(!self.changed.contains_key(name), || format!("log {name} is named twice in one commit"))?;
        match self.logs.get(name) {
            Some(log) if log.epoch == epoch => Ok(log.clone()),
            Some(_) => Err(StoreError::Fenced(name.clone())),
            None => Err(StoreError::Invalid(format!("log {name} was never claimed"))),
        }
    }
}

/// The length at which a log first has this node.
fn completed_at(id: NodeId) -> Option<u64> {
    id.index.checked_add(1)?.checked_mul(1u64.checked_shl(id.height.into())?)
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), StoreError> {
    if holds { Ok(()) } else { Err(StoreError::Invalid(otherwise())) }
}
