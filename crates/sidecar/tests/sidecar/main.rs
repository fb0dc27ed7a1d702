//! The sidecar in front of scripted agents. Tests with agents on the official SDKs are in `examples/diamond`.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod budgets;
mod connections;
mod identity;
mod limits;
mod linking;
mod passing;
mod recovery;
mod spool;
mod world;
