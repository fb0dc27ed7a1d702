//! Queries. They read only what is durable, on the caller's runtime.

pub(crate) mod backlog;
pub(crate) mod follow;
pub(crate) mod listing;
pub(crate) mod parts;
pub(crate) mod query;
pub(crate) mod scan;
pub(crate) mod stream;
pub(crate) mod trails;
