//! Why a sidecar can't start, or turns a request down.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hopseal_core::SignError;
use hopseal_net::SetupError;

/// A failure to start or to record. None holds a body or a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a file or an address can't be used.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The store failed.
    #[error(transparent)]
    Instance(#[from] hopseal_engine::Error),
    /// A hop would break the format.
    #[error("a hop can't be signed: {0}")]
    Sign(#[from] SignError),
    /// The instance rejected one of the sidecar's own hops.
    #[error("a hop wasn't recorded: {0}")]
    Rejected(String),
    /// A large message can't wait on disk.
    #[error("a large message can't be held in a temporary file: {0}")]
    Scratch(#[from] std::io::Error),
    /// A message is past a limit, or in a form that hides what it says.
    #[error("the message can't be recorded: {0}")]
    Unreadable(&'static str),
    /// A budget or the disk is full for now.
    #[error("there is no room for the message: {0}; try again later")]
    NoRoom(&'static str),
    /// A report is wrong.
    #[error("the report can't be recorded: {0}")]
    Report(String),
}

impl Error {
    pub(crate) fn settings(cause: impl ToString) -> Self {
        SetupError::Settings(cause.to_string()).into()
    }
}

/// The sidecar's own answer, in the shape of A2A's REST errors.
pub(crate) fn refusal(status: StatusCode, message: &str) -> Response {
    let error = serde_json::json!({"code": status.as_u16(), "message": format!("Hopseal sidecar: {message}")});
    (status, Json(serde_json::json!({"error": error}))).into_response()
}

/// The answer in place of a reply that can't be passed on.
pub(crate) fn withheld(error: &Error) -> Response {
    match error {
        Error::Unreadable(cause) | Error::NoRoom(cause) => {
            refusal(StatusCode::BAD_GATEWAY, &format!("the reply can't be recorded: {cause}"))
        }
        _ => refusal(StatusCode::BAD_GATEWAY, "the reply can't be recorded; see the sidecar's log"),
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::Unreadable(_) => refusal(StatusCode::PAYLOAD_TOO_LARGE, &self.to_string()),
            Self::NoRoom(_) => {
                let refusal = refusal(StatusCode::SERVICE_UNAVAILABLE, &self.to_string());
                ([(header::RETRY_AFTER, "1")], refusal).into_response()
            }
            Self::Report(_) => refusal(StatusCode::BAD_REQUEST, &self.to_string()),
            // The cause may name paths, and is in the operator's log.
            _ => refusal(StatusCode::SERVICE_UNAVAILABLE, "the call can't be recorded, so it is refused"),
        }
    }
}
