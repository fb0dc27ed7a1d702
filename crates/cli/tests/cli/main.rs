//! The real binary, on real data folders.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod reconcile;
mod shell;
