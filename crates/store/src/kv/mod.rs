//! The storage traits, written once over any ordered key-value database.
//!
//! A backend implements [`Kv`]; [`KvStore`] adds epochs, lengths, heads, checksums and the layout of keys.

mod layout;
pub mod number;
mod read;
mod store;
mod write;

use std::ops::{ControlFlow, Range};

pub use store::KvStore;

use crate::StoreError;

/// An ordered map of bytes with atomic batches, which one process owns.
///
/// Calls may block. [`KvStore`] never runs two of `write`, `sync`, `reclaim` and `recover` at once, but views run
/// beside them.
/// Its keys start with a byte from 1 to 254; the others are free for wrappers and backends.
pub trait Kv: Send + Sync + 'static {
    /// Where the data is, for messages.
    fn place(&self) -> &str;

    /// Calls `reader` once, with a view in which each batch is whole or absent. Must not wait for a `sync`.
    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError>;

    /// Applies changes in order. A crash keeps all of them or none.
    ///
    /// Return [`StoreError::Disk`] only for a batch that was refused before it changed anything. The database is then
    /// kept open. After any other error it is taken to be in an unknown state.
    fn write(&self, batch: Vec<Change>) -> Result<(), StoreError>;

    /// Returns once everything written would survive a power cut.
    fn sync(&self) -> Result<(), StoreError>;

    /// Gives the space of removed and replaced values back to the file system.
    fn reclaim(&self) -> Result<(), StoreError>;

    /// Gets ready for writes again after one has failed, as a new process would find the data.
    ///
    /// Returns `false` if this database can't, which is the default. An error means that it can't yet.
    fn recover(&self) -> Result<bool, StoreError> {
        Ok(false)
    }
}

/// The contents of a [`Kv`] at one moment.
pub trait View {
    /// Shows `visit` the entries in `keys` in ascending order, until it breaks. The range is never empty.
    fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), StoreError>;
}

/// What runs on a [`View`].
pub type Reader<'a> = &'a mut dyn FnMut(&dyn View) -> Result<(), StoreError>;

/// What receives the keys and values of a scan.
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// One step of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Sets a key's value.
    Put(Vec<u8>, Vec<u8>),
    /// Removes a key, if it is there.
    Remove(Vec<u8>),
    /// Removes a range of keys, in which the same batch puts none.
    Clear(Range<Vec<u8>>),
}
