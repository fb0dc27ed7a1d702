//! Peers exchange evidence, never verdicts. Each pulls the other's logs, checks them against signed checkpoints, and
//! decides every delivery again. The transport is the caller's: see [`PeerLink`].

pub(crate) mod cosign;
pub(crate) mod feed;
pub(crate) mod pull;
pub(crate) mod registry;
pub(crate) mod witness;

use async_trait::async_trait;
use hopseal_api::peers::Peer;
use hopseal_core::Submitter;
use hopseal_evidence::exchange::{Heads, Page, PageRequest};
use hopseal_evidence::witness::{AddCheckpoint, Answer};

use crate::config::LinkError;
use crate::error::Error;
use crate::submission::PEER_PREFIX;

/// The transport to one peer. Its calls may fail, and their answers may be stale or false.
#[async_trait]
pub trait PeerLink: Send + Sync {
    /// The peer's [`Instance::heads`](crate::Instance::heads).
    async fn heads(&self) -> Result<Heads, LinkError>;

    /// The peer's [`Instance::page`](crate::Instance::page).
    async fn page(&self, request: &PageRequest) -> Result<Page, LinkError>;

    /// The peer's [`Instance::witness`](crate::Instance::witness).
    async fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Answer, LinkError>;
}

pub(super) fn peer_error(peer: &Peer, cause: impl ToString) -> Error {
    Error::Peer { peer: peer.name.clone(), cause: cause.to_string() }
}

pub(super) fn submitter_of(peer: &Peer) -> Result<Submitter, Error> {
    format!("{PEER_PREFIX}{}", peer.name).parse().map_err(|error| peer_error(peer, error))
}
