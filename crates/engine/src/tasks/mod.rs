//! A2A tasks in the logs: replay, search, review and erasure.

pub(crate) mod body_match;
pub(crate) mod erasure;
pub(crate) mod histories;
pub(crate) mod key_owner;
pub(crate) mod review;
pub(crate) mod search;
