//! Why an operation failed. Quarantine and rejection are answers, not errors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A failed operation. It reads the same whether the operation ran here or on a server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    kind: ErrorKind,
    detail: String,
}

/// What kind of failure an error is, and so what the caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong. Correct it.
    Invalid,
    /// The token is missing, unknown, revoked or expired.
    Unauthenticated,
    /// The token lacks the role.
    Forbidden,
    /// What the request names doesn't exist, or belongs to a tenant that the token doesn't cover.
    NotFound,
    /// The request contradicts what is stored, such as a legal hold.
    Conflict,
    /// The disk is full, or the database is down or busy. A retry may succeed.
    Unavailable,
    /// A server didn't answer, or its answer broke off. A retry may succeed.
    Unreachable,
    /// What is stored isn't what was written. Restore from a backup.
    Damaged,
    /// Any other failure. The message or the server's log has the cause.
    #[serde(other)]
    Internal,
}

impl Error {
    /// An error whose `detail` names the cause and the remedy.
    pub fn new(kind: ErrorKind, detail: impl ToString) -> Self {
        Self { kind, detail: detail.to_string() }
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, detail)
    }

    /// An error of the kind [`ErrorKind::NotFound`].
    pub fn not_found(detail: impl ToString) -> Self {
        Self::new(ErrorKind::NotFound, detail)
    }

    /// An error of the kind [`ErrorKind::Conflict`].
    pub fn conflict(detail: impl ToString) -> Self {
        Self::new(ErrorKind::Conflict, detail)
    }

    /// An error of the kind [`ErrorKind::Internal`].
    pub fn internal(detail: impl ToString) -> Self {
        Self::new(ErrorKind::Internal, detail)
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    /// Whether a retry may succeed.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unavailable | Self::Unreachable)
    }

    /// The HTTP status with which a server reports it.
    pub fn status(self) -> u16 {
        match self {
            Self::Invalid => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict => 409,
            Self::Damaged | Self::Internal => 500,
            Self::Unreachable => 502,
            Self::Unavailable => 503,
        }
    }

    /// The kind that an HTTP status stands for, where the answer names none.
    pub fn of_status(status: u16) -> Self {
        match status {
            401 => Self::Unauthenticated,
            403 => Self::Forbidden,
            404 => Self::NotFound,
            409 => Self::Conflict,
            408 | 429 | 503 => Self::Unavailable,
            502 | 504 => Self::Unreachable,
            400..500 => Self::Invalid,
            _ => Self::Internal,
        }
    }
}
