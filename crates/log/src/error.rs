//! Why a log can't be read or extended.

use hopseal_store::{LogId, StoreError};

/// A failure of the store, or a log that is inconsistent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// What the store holds isn't what was written.
    #[error("log {log} is damaged: {cause}; restore it from a backup")]
    Damaged {
        /// Which log.
        log: LogId,
        /// What is wrong, and where.
        cause: String,
    },
    /// The derived index can't be read.
    #[error("the index of log {0} is damaged; rebuild it with `hopseal reindex`")]
    Index(LogId),
    /// Another process is rebuilding the index.
    #[error("the index of log {0} is being rebuilt; try again once that is done")]
    Reindexing(LogId),
    /// A block couldn't be compressed.
    #[error("a block can't be packed: {0}")]
    Pack(#[from] std::io::Error),
}
