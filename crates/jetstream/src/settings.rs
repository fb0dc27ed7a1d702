//! Where the broker is, and how to log in.

use std::path::PathBuf;

use crate::{Error, Tls};

/// What publishers and consumers share. Secrets are named by their files, so these are safe to print.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// `nats://host:port` or `tls://host:port`, or several of one cluster with commas between.
    pub url: String,
    /// The stream, which is made on first use. Default: `HOPSEAL`.
    pub stream: String,
    /// What every subject starts with. Default: `hopseal`.
    pub prefix: String,
    /// How many copies a new stream has. Default: 3 in a cluster, and else 1.
    pub replicas: Option<usize>,
    /// Default: none.
    pub login: Option<Login>,
    /// The authorities for the broker's certificate in PEM, in place of the system's.
    pub roots: Option<PathBuf>,
    /// The client certificate.
    pub identity: Option<Tls>,
    /// Allows a broker beyond loopback without TLS.
    pub plaintext: bool,
}

/// How to log in to the broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Login {
    /// A `.creds` file, with a user's JWT and seed.
    Credentials(PathBuf),
    /// A file that holds a token.
    Token(PathBuf),
    /// A user, and a file that holds the password.
    Password(String, PathBuf),
}

impl Settings {
    /// The defaults, for the broker at `url`.
    pub fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            stream: "HOPSEAL".to_owned(),
            prefix: "hopseal".to_owned(),
            replicas: None,
            login: None,
            roots: None,
            identity: None,
            plaintext: false,
        }
    }
}

/// Names become parts of subjects, where a dot, a space or a wildcard would mean something else.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(Error::settings(format!("{what} must match [A-Za-z0-9_-]{{1,64}}, and {name:?} doesn't")))
}
