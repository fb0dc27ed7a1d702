//! The real binary, on real data folders.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod a2a;
mod bad_input;
mod docs;
mod evidence;
mod fixtures;
mod interop;
mod members;
mod peers;
mod proxy;
mod reconcile;
mod report;
mod retention;
mod serve;
mod serving;
mod shell;
mod storage;
