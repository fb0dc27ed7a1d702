//! Passing deliveries to another server on the same database.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use async_trait::async_trait;
use hopseal_engine::{LinkError, MemberLink, Offer};
use hopseal_net::{SetupError, http_builder, protected_url};
use reqwest::{Client, StatusCode, Url};

use crate::{Settings, outgoing};

/// One delivery can release a whole quarantine, and the answer lists it.
const ANSWER_BYTES: usize = 1 << 30;

/// The [`Config::link`](hopseal_engine::Config::link) to servers of this crate.
pub struct MemberClient {
    roots: Option<PathBuf>,
    /// Made on first need, since it reads the system's certificate authorities.
    http: OnceLock<Result<Client, SetupError>>,
}

impl MemberClient {
    /// It trusts the authorities in the PEM file `roots`, or else the system's.
    pub fn new(roots: Option<&Path>) -> Self {
        Self { roots: roots.map(Path::to_owned), http: OnceLock::new() }
    }
}

#[async_trait]
impl MemberLink for MemberClient {
    async fn forward(&self, address: &str, token: &str, request: Vec<u8>) -> Result<Vec<u8>, LinkError> {
        let http = self.http.get_or_init(|| outgoing::client(http_builder().no_proxy(), self.roots.as_deref()));
        let url = outgoing::route(address.parse()?, ["v1", "cluster", "deliveries"])?;
        let request = http.as_ref().map_err(ToString::to_string)?.post(url).bearer_auth(token).body(request);
        match outgoing::send(request, ANSWER_BYTES).await? {
            (StatusCode::OK, answer) => Ok(answer.into()),
            (StatusCode::UNAUTHORIZED, _) => {
                Err("its clock is over five minutes from ours, or it has another key".into())
            }
            (status, _) => Err(format!("it answered {status}").into()),
        }
    }
}

/// What a server that listens at `address`, as `url`, tells the others.
pub(crate) fn offer(settings: &Settings, address: SocketAddr, url: &str) -> Result<Offer, SetupError> {
    const SETTING: &str = "`cluster.advertise`";
    outgoing::client(http_builder(), settings.cluster.roots.as_deref())?;
    let address = match &settings.cluster.advertise {
        Some(url) if settings.plaintext && Url::parse(url).is_ok_and(|url| url.scheme() == "http") => url.clone(),
        Some(url) => protected_url(SETTING, url).map(|_| url.clone())?,
        None if address.ip().is_loopback() => url.to_owned(),
        None => {
            return Err(SetupError::Settings(format!(
                "other servers on this database pass deliveries here; give this server's own URL as {SETTING} or --advertise"
            )));
        }
    };
    Ok(Offer { address, standby: settings.cluster.standby })
}
