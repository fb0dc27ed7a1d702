//! The service, over real connections on loopback.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod alerts;
mod audit;
mod deliveries;
mod health;
mod identity;
mod large;
mod limits;
mod pages;
mod parity;
mod reading;
mod rig;
mod slow_readers;
mod trust;
