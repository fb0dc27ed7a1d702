//! What a backend implements.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Append, Block, Entry, Epoch, Head, IndexWrite, Keyring, LogId, NodeId, StoreError};

/// Append-only logs, each with a derived index. Nothing here changes a record.
///
/// Every write is atomic, and on disk when it returns `Ok`. After an `Err`, it may or may not have happened.
/// Reads may run beside writes. A log that was never claimed reads as empty.
#[async_trait]
pub trait Store: Send + Sync {
    /// Whether other processes may use it at the same time. Instances then divide the logs among themselves.
    fn is_shared(&self) -> bool {
        false
    }

    /// Every log that was ever claimed, in order of name, all as they stood at one moment.
    async fn logs(&self) -> Result<Vec<Head>, StoreError>;

    /// Where one log stands, if it was ever claimed.
    async fn head(&self, log: &LogId) -> Result<Option<Head>, StoreError>;

    /// Takes the right to write these logs, creating any that are new, and fences off their earlier writers.
    async fn claim(&self, logs: &[LogId]) -> Result<Vec<Epoch>, StoreError>;

    /// Extends several distinct logs in one commit. A stale epoch or an unexpected length refuses all of it.
    async fn append(&self, appends: Vec<Append>) -> Result<(), StoreError>;

    /// The blocks that overlap `range`, in order. Stops once they add up to `max_bytes`, but never before the first.
    async fn read(&self, log: &LogId, range: Range<u64>, max_bytes: usize) -> Result<Vec<Block>, StoreError>;

    /// The stored tree nodes, in the order asked.
    async fn nodes(&self, log: &LogId, ids: &[NodeId]) -> Result<Vec<Option<[u8; 32]>>, StoreError>;

    /// Changes the indexes of several distinct logs in one commit.
    async fn index_write(&self, writes: Vec<IndexWrite>) -> Result<(), StoreError>;

    /// For each range of keys, its first `limit` index entries in ascending order.
    async fn index_scan(
        &self,
        log: &LogId,
        ranges: Vec<Range<Vec<u8>>>,
        limit: usize,
    ) -> Result<Vec<Vec<Entry>>, StoreError>;

    /// Empties a log's index, which then covers no record.
    async fn index_clear(&self, log: &LogId, epoch: Epoch) -> Result<(), StoreError>;
}

/// The right to rewrite blocks, which only retention needs.
#[async_trait]
pub trait Repack: Send + Sync {
    /// Fails if this process lacks the right to repack. Call it before recording a removal.
    async fn check_right(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Replaces stored blocks in one commit. Each must have the `first` and `count` of the block that it replaces.
    async fn repack(&self, log: &LogId, epoch: Epoch, blocks: Vec<Block>) -> Result<(), StoreError>;

    /// Gives freed space back to the file system.
    async fn reclaim(&self) -> Result<(), StoreError>;
}

/// Small mutable values that aren't evidence, such as tokens and peers' cursors.
#[async_trait]
pub trait State: Send + Sync {
    /// The value of `key`.
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// Every entry whose key starts with `prefix`, in ascending order.
    async fn scan(&self, prefix: &[u8]) -> Result<Vec<Entry>, StoreError>;

    /// Durably sets or removes `key` if its value is `expected`, and says whether it did.
    async fn compare_and_swap(
        &self,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool, StoreError>;
}

/// Everything that an instance keeps. Dropping the last clone closes it.
#[derive(Clone)]
pub struct Storage {
    /// The logs.
    pub store: Arc<dyn Store>,
    /// The same logs, for retention.
    pub repack: Arc<dyn Repack>,
    /// Mutable values.
    pub state: Arc<dyn State>,
    /// Secrets, kept outside the database.
    pub keyring: Arc<dyn Keyring>,
}

impl Storage {
    /// Joins a backend and a keyring.
    pub fn new(backend: impl Store + Repack + State + 'static, keyring: impl Keyring + 'static) -> Self {
        let backend = Arc::new(backend);
        Self { store: backend.clone(), repack: backend.clone(), state: backend, keyring: Arc::new(keyring) }
    }
}
