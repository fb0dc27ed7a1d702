//! Where a NATS broker is, and how to log in. It is in this crate so that a build without NATS can still parse the
//! settings.

use std::path::PathBuf;

use serde::Deserialize;

use crate::tls::Tls;

/// A NATS broker, for publishers and consumers alike. Secrets are named by their files.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Nats {
    /// `nats://host:port` or `tls://host:port`, or several of one cluster with commas between.
    pub url: String,
    /// JetStream's domain, for a stream on the other side of a leaf node. Default: that of the server at `url`.
    pub domain: Option<String>,
    /// The stream, which is made on first use. Default: `HOPSEAL`.
    pub stream: String,
    /// What every subject starts with. Default: `hopseal`.
    pub prefix: String,
    /// How many copies a new stream has. Default: 3 in a cluster, and else 1.
    pub replicas: Option<u8>,
    /// Logs in with a `.creds` file.
    pub creds: Option<PathBuf>,
    /// Logs in with the token in this file.
    pub token_file: Option<PathBuf>,
    /// Logs in as this user.
    pub user: Option<String>,
    /// The file with the user's password.
    pub password_file: Option<PathBuf>,
    /// The authorities for the broker's certificate in PEM, in place of the system's.
    pub roots: Option<PathBuf>,
    /// The client certificate.
    pub identity: Option<Tls>,
    /// Allows a broker beyond loopback without TLS.
    pub plaintext: bool,
}

impl Default for Nats {
    fn default() -> Self {
        Self::new("")
    }
}

impl Nats {
    /// The defaults, for the broker at `url`.
    pub fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            domain: None,
            stream: "HOPSEAL".to_owned(),
            prefix: "hopseal".to_owned(),
            replicas: None,
            creds: None,
            token_file: None,
            user: None,
            password_file: None,
            roots: None,
            identity: None,
            plaintext: false,
        }
    }

    /// All paths in these settings, so that the caller can resolve relative ones.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { creds, token_file, password_file, roots, identity, .. } = self;
        let identity = identity.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        [creds, token_file, password_file, roots].into_iter().flatten().chain(identity)
    }
}
