//! What the targets share: the project's samples, and edits that keep most of their structure.

mod edit;
mod plain;
pub mod samples;

pub use edit::{Edit, edited};
pub use plain::read_plainly;
