//! The write path. A submission passes three stages, each on threads of its own.
//!
//! `intake` parses and checks signatures on all cores. The `writer` decides in order, and runs administrative tasks
//! between batches. The `committer` makes many decisions durable at once, and only then answers.

pub(crate) mod committer;
pub(crate) mod intake;
pub(crate) mod pipeline;
pub(crate) mod writer;

use hopseal_core::Tenant;

/// The logs that a task writes to.
#[derive(Clone)]
pub(crate) enum WriteScope {
    /// The instance's own log.
    Own,
    /// The log that has this tenant's trails.
    HomeOf(Tenant),
    All,
}
