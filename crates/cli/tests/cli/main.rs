//! The real binary, on real data folders.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod docs;
mod evidence;
mod interop;
mod members;
mod a2a;
mod reconcile;
mod retention;
mod serve;
mod serving;
mod shell;
