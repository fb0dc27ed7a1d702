//! Hops, keys, trust and signing.

mod error;
mod event;
mod json;
mod sensitive;
mod time;

pub use error::HopError;
pub use event::{Event, Value};
pub use time::{Timestamp, TimestampError};
