//! Calling other servers, and noticing when one can't be reached.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::Display;
use std::time::Instant;

use futures_util::future::join_all;
use hopseal_evidence::exchange::Credential;
use tokio::time::{sleep, timeout};

use super::coordinator::Coordinator;
use super::wire;
use crate::error::Error;
use crate::shared::Shared;

/// A dead server is evicted after one lease. One that stays unreachable for longer points to a fault of the network.
const UNREACHABLE_LEASES: u32 = 2;

/// Sends a request to the server at `address`, and returns its answer.
pub(super) async fn call(shared: &Shared, address: &str, request: Vec<u8>) -> Result<Vec<u8>, Error> {
    let link = shared.config.link.as_ref().ok_or_else(|| failed(address, "this instance's `Config` has no link"))?;
    let signer = &shared.identity().notes;
    let token = Credential::issue(signer, Vec::new(), signer.verifier().name(), shared.now());
    link.forward(address, &token, request).await.map_err(|cause| failed(address, cause))
}

/// As [`call`], for no longer than a lease.
pub(super) async fn call_with_timeout(shared: &Shared, address: &str, request: Vec<u8>) -> Result<Vec<u8>, Error> {
    let answer = timeout(shared.config.lease, call(shared, address, request)).await;
    answer.unwrap_or_else(|_| Err(failed(address, "it doesn't answer")))
}

pub(super) fn failed(address: &str, cause: impl Display) -> Error {
    Error::Unavailable(format!("deliveries can't be passed to the server at {address}: {cause}"))
}

/// Keeps calling every other server that writes a log.
///
/// Forwarding alone can't clear the failure, because a server that isn't ready is sent no deliveries.
pub(super) async fn probe(coordinator: &Coordinator) -> Infallible {
    let shared = &coordinator.pipeline.shared;
    let lease = shared.config.lease;
    let mut failing_since = BTreeMap::<String, Instant>::new();
    loop {
        sleep(lease / 2).await;
        let roster = coordinator.roster.borrow().clone();
        let me = coordinator.id();
        let writers: BTreeSet<_> = roster.assignments.tenants.values().chain(roster.writer(&None)).collect();
        let others = writers.into_iter().filter(|id| **id != me && shared.config.link.is_some());
        let servers = others.filter_map(|id| Some((id, roster.address_of(id)?)));
        let attempts = servers
            .map(|(id, address)| async move { reach(shared, id, address).await.err().map(|error| (address, error)) });
        let failures: BTreeMap<_, _> = join_all(attempts).await.into_iter().flatten().collect();

        failing_since.retain(|address, _| failures.contains_key(address.as_str()));
        let mut unreachable = None;
        for (address, error) in failures {
            let since = failing_since.entry(address.to_owned()).or_insert_with(Instant::now);
            if since.elapsed() >= lease * UNREACHABLE_LEASES {
                unreachable = Some(error.cause());
            }
        }
        *shared.health.unreachable.write() = unreachable;
    }
}

async fn reach(shared: &Shared, member: &str, address: &str) -> Result<(), Error> {
    let answer = call_with_timeout(shared, address, wire::write_probe()?).await?;
    if answer == member.as_bytes() { Ok(()) } else { Err(failed(address, "another server answers there")) }
}
