//! Why a hop or a delivery is refused when it is parsed.

use crate::{Delivery, Reason};

/// A breach of the hop format. Messages never quote a value, since it may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HopError {
    /// A rule of the format is broken.
    #[error("{0}")]
    Malformed(String),
    /// An event value holds a token or a password.
    #[error("`event.{key}` holds what looks like a credential; record a digest of it")]
    SensitiveContent {
        /// The member of the event.
        key: String,
    },
}

impl HopError {
    /// The reason that a decision gives for it.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Malformed(_) => Reason::Malformed,
            Self::SensitiveContent { .. } => Reason::SensitiveContent,
        }
    }

    pub(crate) fn line_too_long(bytes: u64) -> Self {
        Self::malformed(format!("the line has {bytes} bytes; the limit is {}", Delivery::MAX_LINE_BYTES))
    }

    #[cold]
    pub(crate) fn malformed(cause: impl Into<String>) -> Self {
        Self::Malformed(cause.into())
    }
}
