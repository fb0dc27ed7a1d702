//! Storage failures, the same for every backend.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use crate::LogId;

/// Why a store couldn't do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A later writer claimed the log.
    #[error("another writer has claimed log {0}; run one writer at a time")]
    Fenced(LogId),
    /// The log isn't as long as the writer believed.
    #[error("log {log} has {actual} records where this writer expected {expected}; reopen the instance")]
    Length {
        /// Which log.
        log: LogId,
        /// What the writer stated.
        expected: u64,
        /// What the store holds.
        actual: u64,
    },
    /// The call broke the trait's rules.
    #[error("the store refused a write: {0}")]
    Invalid(String),
    /// An earlier write failed, for the reason given, and may or may not have happened.
    #[error("the store takes no more writes until it is reopened, because one failed: {0}")]
    Stopped(String),
    /// What is on disk can't be read as a store.
    #[error("the store at {place} is damaged: {cause}; restore it from a backup")]
    Damaged {
        /// The file or folder.
        place: String,
        /// What was found.
        cause: String,
    },
    /// The disk or the database failed.
    #[error("the store at {place} failed: {cause}; check the disk's space and permissions, then reopen it")]
    Io {
        /// The file or folder.
        place: String,
        /// What the system said.
        cause: String,
    },
    /// The disk is full or failing. The store recovers by itself at a later write, which may succeed.
    #[error("the store at {place} failed: {cause}; check the disk's space and permissions")]
    Disk {
        /// The file or folder.
        place: String,
        /// What the system said.
        cause: String,
    },
    /// A database server can't be reached, or didn't finish the call. A later call may succeed.
    #[error("the database at {place} is unavailable: {cause}; check the server, then try again")]
    Unavailable {
        /// The server and the database, without credentials.
        place: String,
        /// What went wrong.
        cause: String,
    },
    /// A database server, or the way to it, isn't set up as it must be. Someone has to change that.
    #[error("the database at {place} can't be used: {cause}")]
    Misconfigured {
        /// The server and the database, without credentials.
        place: String,
        /// What is wrong, and what to do about it.
        cause: String,
    },
}

impl StoreError {
    /// What is stored at `place` can't be read as a store.
    pub fn damaged(place: impl Display, cause: impl Display) -> Self {
        Self::Damaged { place: place.to_string(), cause: cause.to_string() }
    }

    /// The disk or the database at `place` failed.
    pub fn io(place: impl Display, cause: impl Display) -> Self {
        Self::Io { place: place.to_string(), cause: cause.to_string() }
    }

    /// Whether a retry may succeed without reopening the store.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Disk { .. } | Self::Unavailable { .. })
    }

    /// The same failure, for a store that recovers from it by itself.
    #[must_use]
    pub fn recoverable(self) -> Self {
        match self {
            Self::Io { place, cause } => Self::Disk { place, cause },
            other => other,
        }
    }

    /// Classifies a failure on a file that should exist: if it is absent, short or invalid, that is damage.
    pub fn from_io(place: impl Display, error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::InvalidData | ErrorKind::UnexpectedEof => Self::damaged(place, error),
            _ => Self::io(place, error),
        }
    }
}
