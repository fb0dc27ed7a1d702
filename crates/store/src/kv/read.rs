//! Reads, which check what the database hands back.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use super::layout::{self, Log};
use super::{Kv, View};
use crate::{Block, Entry, LogId, NodeId, StoreError};

/// A view whose entries have passed their checksums.
pub(super) struct Checked<'a> {
    view: &'a dyn View,
    place: &'a str,
}

/// Runs `job` on one view of `kv`.
pub(super) fn with<T: Default>(
    kv: &dyn Kv,
    mut job: impl FnMut(&Checked<'_>) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let mut found = T::default();
    kv.view(&mut |view| {
        found = job(&Checked { view, place: kv.place() })?;
        Ok(())
    })?;
    Ok(found)
}

impl Checked<'_> {
    /// `visit` says whether to go on, or `None` if it can't decode the entry.
    fn scan(
        &self,
        keys: Range<Vec<u8>>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Option<bool>,
    ) -> Result<(), StoreError> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut more = Some(true);
        self.view.scan(&keys.start..&keys.end, &mut |key, stored| {
            more = layout::checked(key, stored).and_then(|value| visit(key, value));
            if more == Some(true) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        match more {
            Some(_) => Ok(()),
            None => Err(StoreError::damaged(self.place, "a stored value isn't what was written")),
        }
    }

    /// The first `limit` entries in `keys`, without the first `skip` bytes of each key.
    pub(super) fn entries(&self, keys: Range<Vec<u8>>, skip: usize, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let mut entries = Vec::new();
        if limit > 0 {
            self.scan(keys, |key, value| {
                entries.push((key.get(skip..)?.to_vec(), value.to_vec()));
                Some(entries.len() < limit)
            })?;
        }
        Ok(entries)
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.entries(layout::through(key.to_vec(), key.to_vec()), 0, 1)?.pop().map(|(_, value)| value))
    }

    pub(super) fn logs(&self) -> Result<BTreeMap<LogId, Log>, StoreError> {
        let mut logs = BTreeMap::new();
        self.scan(layout::under(&layout::HEADS), |key, value| {
            let log = Log::decode(key, value)?;
            logs.insert(log.head.log.clone(), log);
            Some(true)
        })?;
        let count = self.get(&layout::LOG_COUNT)?.unwrap_or_else(|| vec![0; 8]);
        if count != (logs.len() as u64).to_be_bytes() {
            return Err(StoreError::damaged(self.place, "its list of logs is incomplete"));
        }
        Ok(logs)
    }

    pub(super) fn blocks(&self, log: &Log, range: Range<u64>, max_bytes: usize) -> Result<Vec<Block>, StoreError> {
        let mut next = range.start;
        let end = range.end.min(log.head.len);
        let mut blocks = Vec::new();
        let mut bytes = 0;
        let mut wanted = next < end;
        if wanted {
            self.scan(
                layout::block_key(log.number, next)..layout::block_key(log.number, log.head.len),
                |key, value| {
                    let block = layout::decode_block(key, value)?;
                    if block.first > next {
                        return Some(false);
                    }
                    (next, bytes) = (block.end(), bytes + block.bytes.len());
                    blocks.push(block);
                    wanted = next < end && bytes < max_bytes;
                    Some(wanted)
                },
            )?;
        }
        if wanted {
            return Err(StoreError::damaged(self.place, format!("record {next} of log {} is missing", log.head.log)));
        }
        Ok(blocks)
    }

    pub(super) fn nodes(&self, log: &Log, ids: &[NodeId]) -> Result<Vec<Option<[u8; 32]>>, StoreError> {
        let mut hashes = Vec::with_capacity(ids.len());
        // One scan serves each run of neighbours.
        for run in ids.chunk_by(NodeId::is_just_before) {
            let first = run[0];
            let last = run[run.len() - 1];
            let start = hashes.len();
            hashes.resize(start + run.len(), None);
            let keys = layout::through(layout::node_key(log.number, first), layout::node_key(log.number, last));
            self.scan(keys, |key, value| {
                let offset = usize::try_from(layout::node_index(key)?.checked_sub(first.index)?).ok()?;
                *hashes[start..].get_mut(offset)? = Some(value.try_into().ok()?);
                Some(true)
            })?;
        }
        Ok(hashes)
    }
}
