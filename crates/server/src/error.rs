//! Why a server can't start, or can't take up a changed file.

use hopseal_net::SetupError;

use crate::TokenError;

/// A failure to start or to reload.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// A setting, or a file or an address that one names, can't be used.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// Tokens would cross a network in the clear.
    #[error(
        "{0} isn't a loopback address, so tokens would travel in the clear; set a TLS certificate and key, \
         or allow plaintext if a proxy ends TLS"
    )]
    Plaintext(std::net::SocketAddr),
    /// The tokens can't be read.
    #[error(transparent)]
    Tokens(#[from] TokenError),
    /// The instance failed.
    #[error(transparent)]
    Instance(#[from] hopseal_engine::Error),
}
