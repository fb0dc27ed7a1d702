//! Real PostgreSQL, PgBouncer and NATS servers on loopback, for tests and benchmarks. Each ends when it is dropped.

pub mod nats;
pub mod pgbouncer;
pub mod postgres;

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// A loopback port that was free a moment ago.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Asks until `is_done`, for up to two minutes. `what` completes "waiting for".
pub fn wait_for(what: &str, mut is_done: impl FnMut() -> bool) -> Result<()> {
    let started = Instant::now();
    while !is_done() {
        ensure!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
