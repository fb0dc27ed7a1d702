//! Calling a peer's server.

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use hopseal_engine::{Instance, LinkError, Peer, PeerLink, Pulled};
use hopseal_evidence::exchange::{Heads, Page, PageRequest};
use hopseal_evidence::witness::{AddCheckpoint, Answer};
use hopseal_net::{SetupError, http_builder, protected_url};
use reqwest::{Method, StatusCode, Url};

const ANSWER_BYTES: usize = 64 << 10;

/// Exchanges evidence with peers over HTTP. Clones share their connections.
#[derive(Clone)]
pub struct PeerClient {
    http: reqwest::Client,
    instance: Instance,
}

struct Link<'a> {
    client: &'a PeerClient,
    peer: &'a Peer,
}

impl PeerClient {
    /// A client for `instance`. It trusts the authorities in the PEM file `roots`, or else the system's.
    pub fn new(instance: Instance, roots: Option<&Path>) -> Result<Self, SetupError> {
        Self::trusting(instance, super::read_roots(roots)?.as_deref())
    }

    /// As [`PeerClient::new`], with the authorities as PEM text.
    pub(crate) fn trusting(instance: Instance, roots: Option<&str>) -> Result<Self, SetupError> {
        Ok(Self { http: super::client(http_builder(), roots)?, instance })
    }

    /// Refuses a URL over which trails would travel in the clear.
    pub(crate) fn check_url(url: &str) -> Result<Url, SetupError> {
        protected_url("a peer's address", url)
    }

    /// One [`Instance::exchange`].
    pub async fn exchange(&self, peer: &Peer) -> Result<Pulled, hopseal_engine::Error> {
        self.instance.exchange(&peer.name, &Link { client: self, peer }).await
    }
}

impl Link<'_> {
    async fn call(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<(StatusCode, Bytes), LinkError> {
        let url = super::route(PeerClient::check_url(&self.peer.url)?, ["v1", "peering", route])?;
        let request = self.client.http.request(method, url).bearer_auth(self.client.instance.credential_for(self.peer));
        match super::send(request.body(body), limit).await? {
            (StatusCode::UNAUTHORIZED, _) => {
                Err("it doesn't know us: it has to add our card, and its clock must be within five minutes of ours"
                    .into())
            }
            answer => Ok(answer),
        }
    }

    async fn fetch(&self, method: Method, route: &str, body: Vec<u8>) -> Result<Bytes, LinkError> {
        match self.call(method, route, body, Page::MAX_BYTES).await? {
            (StatusCode::OK, body) => Ok(body),
            (status, _) => Err(format!("it answered {status}").into()),
        }
    }
}

#[async_trait]
impl PeerLink for Link<'_> {
    async fn heads(&self) -> Result<Heads, LinkError> {
        let body = self.fetch(Method::GET, "heads", Vec::new()).await?;
        serde_json::from_slice(&body).map_err(|_| "its answer isn't a Hopseal server's; check its address".into())
    }

    async fn page(&self, request: &PageRequest) -> Result<Page, LinkError> {
        let body = self.fetch(Method::POST, "pages", serde_json::to_vec(request)?).await?;
        Page::from_bytes(&body).ok_or_else(|| "its page can't be read".into())
    }

    async fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Answer, LinkError> {
        let (status, body) =
            self.call(Method::POST, "add-checkpoint", request.to_string().into(), ANSWER_BYTES).await?;
        Answer::from_http(status.as_u16(), &String::from_utf8_lossy(&body))
            .ok_or_else(|| format!("it answered {status}").into())
    }
}
