//! The sidecar before scripted agents. Those on the official SDKs are in `examples/diamond`.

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
