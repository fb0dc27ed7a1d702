//! Why a server can't start, or can't take up a changed file.

use hopseal_net::SetupError;

use crate::TokenError;

/// A failure to start or to reload.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// A setting, or a file that one names, is wrong.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The address can't be listened on.
    #[error("can't listen on {address}: {cause}; give another address and port, such as 127.0.0.1:0")]
    Listen {
        /// As it was given.
        address: String,
        /// Why.
        cause: std::io::Error,
    },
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
