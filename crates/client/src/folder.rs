//! Calling the process that has a data folder open.

use std::path::Path;
use std::sync::Arc;

use hopseal_api::wire::{SUBMITTER_HEADER, SocketPath};
use hopseal_core::Submitter;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use reqwest::header::HeaderMap;

use crate::client::RETRIES;
use crate::{Client, Error};

impl Client {
    /// A client of the server, sidecar or consumer that has this data folder open, if one has.
    ///
    /// It calls as the folder's owner, over the folder's socket. What it changes is recorded under `submitter`.
    pub fn for_folder(folder: &Path, submitter: &Submitter) -> Result<Option<Self>, Error> {
        let Ok(socket) = SocketPath::in_folder(folder) else { return Ok(None) };
        if std::os::unix::net::UnixStream::connect(socket.path()).is_err() {
            return Ok(None);
        }
        let name = utf8_percent_encode(submitter.as_str(), NON_ALPHANUMERIC).to_string();
        let mut headers = HeaderMap::new();
        headers.insert(SUBMITTER_HEADER, name.try_into().map_err(Error::answer)?);
        let http = reqwest::Client::builder().unix_socket(socket.path()).default_headers(headers).tls_certs_only([]);
        let base = Url::parse("http://localhost").map_err(Error::answer)?;
        Ok(Some(Self { http: http.no_proxy().build()?, base, retries: RETRIES, _kept: Some(Arc::new(socket)) }))
    }
}
