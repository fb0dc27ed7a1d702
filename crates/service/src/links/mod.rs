//! The calls that an instance makes over HTTP: to peers, and to other servers on its database.

mod member;
mod peer;

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use hopseal_engine::LinkError;
use hopseal_net::{SetupError, read_text, unusable_client, with_causes};
use http_body_util::{BodyExt, Limited};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, StatusCode, Url};

pub use self::member::MemberClient;
pub use self::peer::PeerClient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a whole answer, so that the other side can't hold a call open by trickling.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Finishes a [`hopseal_net::http_builder`]. It trusts the authorities in the PEM text `roots`, or else the system's.
fn client(mut http: ClientBuilder, roots: Option<&str>) -> Result<Client, SetupError> {
    if let Some(pem) = roots {
        http = http.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable_client)?);
    }
    let http = http.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
    http.pool_idle_timeout(Duration::from_secs(20)).build().map_err(unusable_client)
}

fn read_roots(file: Option<&Path>) -> Result<Option<String>, SetupError> {
    file.map(read_text).transpose()
}

fn route(mut server: Url, path: [&str; 3]) -> Result<Url, LinkError> {
    server.path_segments_mut().map_err(|()| "its address has no path")?.pop_if_empty().extend(path);
    Ok(server)
}

/// The answer's status, and its body of up to `limit` bytes.
async fn send(request: RequestBuilder, limit: usize) -> Result<(StatusCode, Bytes), LinkError> {
    let response = request.send().await;
    let response = response.map_err(|error| format!("it can't be reached: {}", with_causes(&error.without_url())))?;
    Ok((response.status(), Limited::new(reqwest::Body::from(response), limit).collect().await?.to_bytes()))
}
