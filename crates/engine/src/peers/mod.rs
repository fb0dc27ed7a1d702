//! Peers exchange evidence, never verdicts. Each pulls the other's logs, checks them against signed checkpoints, and
//! decides every delivery again. The transport is the caller's: see [`PeerLink`].

mod cosign;
mod feed;
mod pull;
mod registry;
mod witness;

use async_trait::async_trait;
pub use hopseal_api::peers::{Audience, Caught, Heard, LogStatus, Peer, PeerStatus, Pulled, Sight};
use hopseal_core::Submitter;
use hopseal_evidence::exchange::{Heads, Page, PageRequest};
use hopseal_evidence::witness::{AddCheckpoint, Answer};

pub(crate) use self::witness::Cosigned;

const SUBMITTER: &str = "peer:";

/// Why a call on a [`PeerLink`] has no answer.
pub type LinkError = Box<dyn std::error::Error + Send + Sync>;

/// The way to one peer. Its calls may fail, and their answers may be stale or false.
#[async_trait]
pub trait PeerLink: Send + Sync {
    /// The peer's [`Instance::heads`](crate::Instance::heads).
    async fn heads(&self) -> Result<Heads, LinkError>;

    /// The peer's [`Instance::page`](crate::Instance::page).
    async fn page(&self, request: &PageRequest) -> Result<Page, LinkError>;

    /// The peer's [`Instance::witness`](crate::Instance::witness).
    async fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Answer, LinkError>;
}

fn peer_error(peer: &Peer, cause: impl ToString) -> crate::Error {
    crate::Error::Peer { peer: peer.name.clone(), cause: cause.to_string() }
}

fn submitter_of(peer: &Peer) -> Result<Submitter, crate::Error> {
    format!("{SUBMITTER}{}", peer.name).parse().map_err(|error| peer_error(peer, error))
}

pub(crate) fn is_peer(submitter: &Submitter) -> bool {
    submitter.as_str().starts_with(SUBMITTER)
}
