//! The real binary, on real data folders.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod a2a;
mod bad_input;
#[cfg(feature = "nats")]
mod broker;
#[cfg(all(feature = "nats", feature = "postgres"))]
mod cluster;
mod docs;
mod evidence;
mod fixtures;
mod interop;
mod large;
mod limits;
mod manual;
mod members;
mod peers;
#[cfg(feature = "postgres")]
mod postgres;
mod proxy;
mod reading;
mod reconcile;
mod remote;
mod report;
mod retention;
mod serve;
mod serving;
mod shell;
mod storage;
