//! The rules of a write that need no stored data, for every backend to apply.
//!
//! Epochs and lengths are left to the backend, which must check them in the commit itself.

use std::collections::HashSet;

use crate::{Append, Block, IndexWrite, LogId, MAX_KEY_LEN, MAX_NAME_LEN, NodeId, StoreError};

/// A log's name isn't too long.
pub fn check_name(log: &LogId) -> Result<(), StoreError> {
    require(log.as_str().len() <= MAX_NAME_LEN, || format!("a log's name is over {MAX_NAME_LEN} bytes"))
}

/// A key of an index or of the state isn't too long.
pub fn check_key(key: &[u8]) -> Result<(), StoreError> {
    require(key.len() <= MAX_KEY_LEN, || format!("a key is over {MAX_KEY_LEN} bytes"))
}

/// The logs are distinct, each one's blocks follow on from its expected length, and they complete its nodes.
pub fn check_appends(appends: &[Append]) -> Result<(), StoreError> {
    check_distinct(appends.iter().map(|append| &append.log))?;
    for Append { log, expected_len, blocks, nodes, .. } in appends {
        let mut len = *expected_len;
        for block in blocks {
            require(block.first == len && block.count > 0, || {
                format!("log {log} needs a block of one or more records from {len}")
            })?;
            len = block.end();
        }
        for (id, _) in nodes {
            require(completed_at(*id).is_some_and(|at| *expected_len < at && at <= len), || {
                format!("the records appended to log {log} don't complete {id:?}")
            })?;
        }
    }
    Ok(())
}

/// The logs are distinct, and each one's keys ascend and aren't too long.
pub fn check_index_writes(writes: &[IndexWrite]) -> Result<(), StoreError> {
    check_distinct(writes.iter().map(|write| &write.log))?;
    for IndexWrite { log, changes, .. } in writes {
        require(changes.is_sorted_by(|a, b| a.0 < b.0), || format!("the index keys of log {log} don't ascend"))?;
        changes.iter().try_for_each(|(key, _)| check_key(key))?;
    }
    Ok(())
}

/// The refusal of a write to a log that doesn't exist.
pub fn unclaimed(log: &LogId) -> StoreError {
    StoreError::Invalid(format!("log {log} was never claimed"))
}

/// The refusal of an index that claims to cover more records than its log has.
pub fn index_ahead(log: &LogId, upto: u64, len: u64) -> StoreError {
    StoreError::Invalid(format!("the index of log {log} can't cover {upto} of {len} records"))
}

/// The refusal of a repacked block whose range of records isn't that of a stored block.
pub fn misfit(log: &LogId, block: &Block) -> StoreError {
    StoreError::Invalid(format!("log {log} has no block of {} records from {}", block.count, block.first))
}

fn check_distinct<'a>(mut logs: impl Iterator<Item = &'a LogId>) -> Result<(), StoreError> {
    let mut seen = HashSet::new();
    logs.try_for_each(|log| require(seen.insert(log), || format!("log {log} is named twice in one commit")))
}

/// The length at which a log first has this node.
fn completed_at(id: NodeId) -> Option<u64> {
    id.index.checked_add(1)?.checked_mul(1u64.checked_shl(id.height.into())?)
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), StoreError> {
    if holds { Ok(()) } else { Err(StoreError::Invalid(otherwise())) }
}
