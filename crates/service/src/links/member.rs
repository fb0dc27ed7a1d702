//! Passing deliveries to another server on the same database.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use async_trait::async_trait;
use hopseal_engine::{LinkError, MemberLink};
use hopseal_net::{SetupError, http_builder};
use reqwest::{Client, StatusCode};

/// One delivery can release a whole quarantine, and the answer lists it.
const ANSWER_BYTES: usize = 1 << 30;

/// The [`Config::link`](hopseal_engine::Config::link) to other Hopseal servers.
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

    /// Fails if its certificate authorities can't be read.
    pub fn check(&self) -> Result<(), SetupError> {
        self.connect().map(drop)
    }

    fn connect(&self) -> Result<Client, SetupError> {
        super::client(http_builder().no_proxy(), super::read_roots(self.roots.as_deref())?.as_deref())
    }
}

#[async_trait]
impl MemberLink for MemberClient {
    async fn forward(&self, address: &str, token: &str, request: Vec<u8>) -> Result<Vec<u8>, LinkError> {
        let http = self.http.get_or_init(|| self.connect());
        let url = super::route(address.parse()?, ["v1", "cluster", "deliveries"])?;
        let request = http.as_ref().map_err(ToString::to_string)?.post(url).bearer_auth(token).body(request);
        match super::send(request, ANSWER_BYTES).await? {
            (StatusCode::OK, answer) => Ok(answer.into()),
            (StatusCode::UNAUTHORIZED, _) => {
                Err("its clock is over five minutes from ours, or it has another key".into())
            }
            (status, _) => Err(format!("it answered {status}").into()),
        }
    }
}
