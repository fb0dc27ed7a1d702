//! The logs as records: their index, and the trails that can be loaded from one of them.
//!
//! Nothing here knows about threads, other processes or the instance's health.

pub(crate) mod concerns;
pub(crate) mod exposure;
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod load;
pub(crate) mod open_logs;
pub(crate) mod permits;
pub(crate) mod record_log;
pub(crate) mod retention;
pub(crate) mod walk;

use hopseal_core::Tenant;

/// A tenant's log, or with `None` the instance's own.
pub(crate) type LogName = Option<Tenant>;
