//! Exchanging evidence with other instances.

use hopseal_api::peers::{Audience, Peer, PeerStatus, Pulled};
use hopseal_core::{Submitter, Tenant};
use hopseal_evidence::exchange::{Credential, Heads, Page, PageRequest};
use hopseal_evidence::witness::{AddCheckpoint, Answer};

use super::Instance;
use crate::error::Error;
use crate::peers::{PeerLink, cosign, feed, pull, registry, witness};

impl Instance {
    /// Adds a peer, or changes the one of that name. The instance's own log records it.
    pub async fn add_peer(&self, submitter: &Submitter, peer: Peer) -> Result<(), Error> {
        registry::add(&self.engine, submitter, peer).await
    }

    /// Stops exchanging with a peer. What we pulled stays, and so do its checkpoints, should it be added again.
    pub async fn remove_peer(&self, submitter: &Submitter, name: &str) -> Result<(), Error> {
        registry::remove(&self.engine, submitter, name).await
    }

    /// Reads a peer's logs from the start again, and takes them as they now are, even if it was caught rewriting them.
    /// The checkpoints that caught it stay in the instance's own log.
    pub async fn reset_peer(&self, submitter: &Submitter, name: &str) -> Result<(), Error> {
        registry::reset(&self.engine, submitter, name).await
    }

    /// The peer of this name.
    pub async fn peer(&self, name: &str) -> Result<Option<Peer>, Error> {
        registry::get(&self.engine, name).await
    }

    /// Every peer, in order of name.
    pub async fn peers(&self) -> Result<Vec<PeerStatus>, Error> {
        registry::statuses(&self.engine).await
    }

    /// A short-lived bearer token with which this instance calls `peer`.
    pub fn credential_for(&self, peer: &Peer) -> String {
        let identity = self.shared().identity();
        Credential::issue(&identity.notes, identity.endorsements(), peer.key.name(), self.now())
    }

    /// The peer that made this token with [`Instance::credential_for`], if it is ours and the token is good.
    pub async fn authenticate_peer(&self, token: &str) -> Result<Option<Peer>, Error> {
        registry::authenticate(&self.engine, token).await
    }

    /// One exchange with a peer: pulls what it has that we haven't read, and has it cosign our checkpoints.
    ///
    /// It resumes where the last one stopped, whatever ended that. The caller repeats it, and backs off after an error.
    pub async fn exchange(&self, name: &str, link: &dyn PeerLink) -> Result<Pulled, Error> {
        pull::exchange(&self.engine, name, link).await
    }

    /// The logs that this audience may read, with their checkpoints.
    pub fn heads(&self, audience: &Audience) -> Heads {
        feed::heads(&self.engine, audience)
    }

    /// The next records that this audience may see. Another tenant's log looks like one that doesn't exist.
    pub async fn page(&self, audience: &Audience, request: PageRequest) -> Result<Page, Error> {
        feed::page(&self.engine, audience, request).await
    }

    /// Cosigns a checkpoint of `peer`'s, if it extends the last one that we cosigned of that log.
    pub async fn witness(&self, peer: &Peer, request: &AddCheckpoint) -> Result<Answer, Error> {
        witness::witness(&self.engine, peer, request).await
    }

    /// A tenant's latest checkpoint, with any cosignatures that peers have given it.
    pub async fn cosigned_checkpoint(&self, tenant: &Tenant) -> Result<String, Error> {
        cosign::cosigned_checkpoint(&self.engine, tenant).await
    }
}
