//! The pieces of Rust that the docs quote, one module for each page. They keep the page's layout, line for line.
#![allow(dead_code, unused_variables, reason = "a piece that needs a server or an agent is only compiled")]

#[rustfmt::skip]
mod a2a;
#[rustfmt::skip]
mod backends;
#[rustfmt::skip]
mod service;
#[rustfmt::skip]
mod sidecar;
mod signing;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;
