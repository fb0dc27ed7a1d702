//! The crate through its public API, on real recordings and on handmade traffic.
#![allow(clippy::unwrap_used)]

mod bounds;
mod cards;
mod findings;
mod har;
mod recordings;
mod redaction;
mod replay;
mod states;
mod support;
mod traffic;
