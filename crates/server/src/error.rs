//! Why a server can't start, or can't take up a changed file.

use std::path::{Path, PathBuf};

use hopseal_net::SetupError;

use crate::TokenError;

/// A failure to start or to reload.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// A setting is wrong.
    #[error("the settings can't be used: {0}")]
    Settings(String),
    /// A file that the settings name is missing or wrong.
    #[error("{path} can't be used: {cause}")]
    File {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: String,
    },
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

impl From<SetupError> for ServeError {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Settings(cause) => Self::Settings(cause),
            SetupError::File { path, cause } => Self::File { path, cause },
        }
    }
}

impl ServeError {
    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}
