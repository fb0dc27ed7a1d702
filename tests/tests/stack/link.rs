//! Peers in one process. Everything passes through its wire form and the real authentication.

use async_trait::async_trait;
use hopseal::evidence::exchange::{Heads, Page, PageRequest};
use hopseal::evidence::witness::{AddCheckpoint, Answer};
use hopseal::{Audience, Error, Instance, LinkError, Peer, PeerLink, Pulled, Sight, Tenants};
use hopseal_tests::{agent, queue};

pub(crate) struct Direct {
    to: Instance,
    token: String,
}

impl Direct {
    pub(crate) async fn new(from: &Instance, to: &Instance) -> Self {
        Self { to: to.clone(), token: from.credential_for(&entry_of(from, to).await) }
    }

    async fn caller(&self) -> Result<Peer, LinkError> {
        Ok(self.to.authenticate_peer(&self.token).await?.ok_or("unauthenticated")?)
    }
}

#[async_trait]
impl PeerLink for Direct {
    async fn heads(&self) -> Result<Heads, LinkError> {
        Ok(self.to.heads(&self.caller().await?.audience))
    }

    async fn page(&self, request: &PageRequest) -> Result<Page, LinkError> {
        let bytes = self.to.page(&self.caller().await?.audience, request.clone()).await?.to_bytes();
        assert!(bytes.len() <= Page::MAX_BYTES);
        Ok(Page::from_bytes(&bytes).unwrap())
    }

    async fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Answer, LinkError> {
        let (status, body) = self.to.witness(&self.caller().await?, &request.to_string().parse()?).await?.to_http();
        Ok(Answer::from_http(status, &body).unwrap())
    }
}

/// What `at` has on record about `other`.
pub(crate) async fn entry_of(at: &Instance, other: &Instance) -> Peer {
    at.peers().await.unwrap().into_iter().find(|status| status.peer.key.name() == other.key().name()).unwrap().peer
}

/// Has `at` know `other` under this name: as a partner with these agents, or with none as a replica.
pub(crate) async fn introduce(at: &Instance, name: &str, other: &Instance, agents: &[&str]) {
    let sight = if agents.is_empty() {
        Sight::Replica
    } else {
        Sight::Partner(agents.iter().map(|name| agent(name).id().clone()).collect())
    };
    let audience = Audience { tenants: Tenants::Only([hopseal_tests::acme()].into()), sight };
    at.add_peer(&queue(), Peer { name: name.to_owned(), key: other.key(), url: String::new(), audience })
        .await
        .unwrap();
}

pub(crate) async fn pull(from: &Instance, to: &Instance) -> Result<Pulled, Error> {
    from.exchange(&entry_of(from, to).await.name, &Direct::new(from, to).await).await
}
