//! Where Hopseal keeps its logs. A store holds opaque bytes and doesn't know what a hop is.
//!
//! Rights are split over three traits, so that the one that ingest holds, [`Store`], can't change a record.
//! An embedded database needs only the smaller interface in [`kv`].
//!
//! Two cargo features serve tests: `conformance` is the suite that every backend runs, and `fault` a store that fails
//! on cue.

#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
#[cfg(feature = "fault")]
pub mod fault;
mod keyring;
pub mod kv;
mod memory;
pub mod rules;
mod traits;
mod types;

pub use error::StoreError;
pub use keyring::Keyring;
pub use memory::{MemoryKeyring, MemoryKv};
pub use traits::{Repack, State, Storage, Store};
pub use types::{Append, Block, Entry, Epoch, Head, IndexWrite, LogId, MAX_KEY_LEN, MAX_NAME_LEN, NodeId};
