//! What is submitted to an instance, and what it answers.

pub(crate) mod input;
pub(crate) mod receipt;

use hopseal_core::Submitter;

/// How the submitter of a delivery starts if it was pulled from a peer.
pub(crate) const PEER_PREFIX: &str = "peer:";

pub(crate) fn is_peer(submitter: &Submitter) -> bool {
    submitter.as_str().starts_with(PEER_PREFIX)
}
