//! The whole stack, through the library.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bundles;
mod clock;
mod cluster;
mod faults;
mod format;
mod health;
mod ingest;
mod keys;
mod link;
mod logged;
mod outage;
mod peers;
mod promises;
mod proofs;
mod quarantine;
mod queries;
mod recorder;
mod recovery;
mod retention;
mod review;
mod rig;
mod scenarios;
mod signatures;
mod simulation;
mod tampering;
mod trust;
mod world;
