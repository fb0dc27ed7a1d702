//! Turns each write into a batch, or refuses it whole.

use std::collections::BTreeMap;

use super::Change;
use super::layout::{self, Log};
use super::read::Checked;
use crate::{Append, Block, Epoch, Head, IndexWrite, LogId, StoreError, rules};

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
            rules::check_name(name)?;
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

    pub(super) fn append(&mut self, appends: Vec<Append>) -> Result<(), StoreError> {
        rules::check_appends(&appends)?;
        appends.into_iter().try_for_each(|append| self.append_one(append))
    }

    fn append_one(&mut self, append: Append) -> Result<(), StoreError> {
        let Append { log: name, epoch, expected_len, blocks, nodes, checkpoint } = append;
        let mut log = self.claimed(&name, epoch)?;
        if log.head.len != expected_len {
            return Err(StoreError::Length { log: name, expected: expected_len, actual: log.head.len });
        }
        for block in blocks {
            log.head.len = block.end();
            self.batch.push(layout::put_block(log.number, block));
        }
        for (id, hash) in nodes {
            self.batch.push(layout::put(layout::node_key(log.number, id), hash.to_vec()));
        }
        log.head.checkpoint = checkpoint;
        self.changed.insert(name, log);
        Ok(())
    }

    pub(super) fn index_write(&mut self, writes: Vec<IndexWrite>) -> Result<(), StoreError> {
        rules::check_index_writes(&writes)?;
        writes.into_iter().try_for_each(|write| self.index_write_one(write))
    }

    fn index_write_one(&mut self, write: IndexWrite) -> Result<(), StoreError> {
        let IndexWrite { log: name, epoch, upto, changes } = write;
        let mut log = self.claimed(&name, epoch)?;
        if upto > log.head.len {
            return Err(rules::index_ahead(&name, upto, log.head.len));
        }
        for (key, value) in changes {
            self.set(layout::index_key(log.number, &key), value);
        }
        log.head.indexed = upto;
        self.changed.insert(name, log);
        Ok(())
    }

    pub(super) fn index_clear(&mut self, name: LogId, epoch: Epoch) -> Result<(), StoreError> {
        let mut log = self.claimed(&name, epoch)?;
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
        let log = self.claimed(name, epoch)?;
        for block in blocks {
            let old = stored.blocks(&log, block.first..block.end(), 0)?;
            if old.first().is_none_or(|old| (old.first, old.count) != (block.first, block.count)) {
                return Err(rules::misfit(name, &block));
            }
            self.batch.push(layout::put_block(log.number, block));
        }
        Ok(())
    }

    pub(super) fn set_state(&mut self, key: &[u8], value: Option<Vec<u8>>) -> Result<(), StoreError> {
        rules::check_key(key)?;
        self.set(layout::state_key(key), value);
        Ok(())
    }

    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.batch.push(match value {
            Some(value) => layout::put(key, value),
            None => Change::Remove(key),
        });
    }

    /// The log, if `epoch` is its latest claim.
    fn claimed(&self, name: &LogId, epoch: Epoch) -> Result<Log, StoreError> {
        match self.logs.get(name) {
            Some(log) if log.epoch == epoch => Ok(log.clone()),
            Some(_) => Err(StoreError::Fenced(name.clone())),
            None => Err(rules::unclaimed(name)),
        }
    }
}
