//! Why a call failed. Quarantine and rejection are receipts, not errors.

use std::time::Duration;

/// A failure of a [`Client`](crate::Client).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What was given can't be sent.
    #[error("{0}")]
    Usage(String),
    /// The server can't be reached, or the connection broke.
    #[error("the Hopseal server didn't answer")]
    Transport(#[from] reqwest::Error),
    /// The server refused.
    #[error("the Hopseal server answered {status}: {detail}")]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The cause, in the server's words.
        detail: String,
        /// How long it asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// The answer isn't a Hopseal server's.
    #[error("the answer can't be read: {0}; check that the URL is a Hopseal server's")]
    Answer(String),
    /// A download can't be written.
    #[error("the download can't be written")]
    Write(#[source] std::io::Error),
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Transport(error) => !error.is_builder(),
            Self::Refused { status, .. } => matches!(status, 408 | 429 | 500 | 502..=504),
            _ => false,
        }
    }

    pub(crate) fn answer(cause: impl ToString) -> Self {
        Self::Answer(cause.to_string())
    }
}
