//! Why a call failed. Quarantine and rejection are receipts, not errors.

use std::time::Duration;

use hopseal_api::ErrorKind;
use hopseal_api::wire::Problem;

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
        /// What kind of failure it is.
        kind: ErrorKind,
        /// The cause, in the server's words.
        detail: String,
        /// How long it asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// The answer isn't a Hopseal server's.
    #[error("the answer can't be read: {0}; check that the URL is a Hopseal server's")]
    Answer(String),
    /// The request can't be encoded, or the answer broke off or can't be decoded.
    #[error(transparent)]
    Operation(#[from] hopseal_api::Error),
    /// A download can't be written.
    #[error("the download can't be written")]
    Write(#[source] std::io::Error),
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Usage(_) => ErrorKind::Invalid,
            Self::Transport(error) if error.is_builder() => ErrorKind::Invalid,
            Self::Transport(_) => ErrorKind::Unreachable,
            Self::Refused { kind, .. } => *kind,
            Self::Operation(error) => error.kind(),
            Self::Answer(_) | Self::Write(_) => ErrorKind::Internal,
        }
    }

    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        self.kind().is_transient() || matches!(self, Self::Refused { kind: ErrorKind::Internal, status: 500, .. })
    }

    /// A failure that the server reports after its answer has begun.
    pub(crate) fn reported(problem: Problem) -> Self {
        let status = problem.status;
        let error = problem.into_error();
        Self::Refused { status, kind: error.kind(), detail: error.to_string(), retry_after: None }
    }

    pub(crate) fn answer(cause: impl ToString) -> Self {
        Self::Answer(cause.to_string())
    }
}

impl From<Error> for hopseal_api::Error {
    /// A refusal keeps the server's own words, so that it reads as it would have on the server.
    fn from(error: Error) -> Self {
        let kind = error.kind();
        let error = match error {
            Error::Refused { detail, .. } => return Self::new(kind, detail),
            // The query may hold a name.
            Error::Transport(cause) => Error::Transport(cause.without_url()),
            other => other,
        };
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let mut text = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
        if text.contains("UnknownIssuer") {
            text.push_str("; for a private certificate authority, name its file in SSL_CERT_FILE");
        }
        Self::new(kind, text)
    }
}
