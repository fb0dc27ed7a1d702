//! The sidecar before scripted agents. Those on the official SDKs are in `examples/diamond`.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod connections;
mod budgets;
mod identity;
mod limits;
mod linking;
mod passing;
mod spool;
mod world;
