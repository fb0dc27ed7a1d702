//! Merkle logs over a store. Leaves and index keys are opaque: this crate knows nothing of decisions.
//!
//! A [`Log`] is shared by readers and shows only what is durable. The one [`Appender`] extends logs.

mod appender;
mod block;
mod error;
mod index;
mod lagging;
mod log;
mod tree;

pub use appender::{Appender, Batch};
pub use block::{Leaves, Packed, Stored};
pub use error::LogError;
pub use lagging::{IndexChange, IndexChanges, IndexKey};
pub use log::Log;
pub use tree::STORED_HEIGHT;
