//! Why a sidecar can't start, or refuses a request.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hopseal_core::SignError;
use hopseal_net::SetupError;

/// A failure to start or to record. No variant contains a body or a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a file or an address can't be used.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The store failed.
    #[error(transparent)]
    Instance(#[from] hopseal_engine::Error),
    /// A hop would be invalid, so it wasn't signed.
    #[error("a hop can't be signed: {0}")]
    Sign(#[from] SignError),
    /// The instance rejected one of the sidecar's own hops.
    #[error("a hop wasn't recorded: {0}")]
    Rejected(String),
    /// A scratch file for a large message can't be written or read.
    #[error("a large message can't be buffered in a temporary file: {0}")]
    Scratch(#[from] std::io::Error),
    /// A message exceeds a limit, or is compressed.
    #[error("the message can't be recorded: {0}")]
    Unreadable(&'static str),
    /// A budget or the disk is full. A retry may succeed.
    #[error("there is no room for the message: {0}; try again later")]
    NoRoom(&'static str),
    /// A report is invalid.
    #[error("the report can't be recorded: {0}")]
    Report(String),
}

impl Error {
    pub(crate) fn settings(cause: impl ToString) -> Self {
        SetupError::Settings(cause.to_string()).into()
    }
}

/// An error response from the sidecar itself, in the format of A2A's REST errors.
pub(crate) fn refusal(status: StatusCode, message: &str) -> Response {
    let error = serde_json::json!({"code": status.as_u16(), "message": format!("Hopseal sidecar: {message}")});
    (status, Json(serde_json::json!({"error": error}))).into_response()
}

/// The response when a forwarded request got none.
pub(crate) fn no_reply() -> Response {
    refusal(StatusCode::BAD_GATEWAY, "the agent didn't answer")
}

/// The response that replaces a reply which can't be passed on.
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
            // The cause may contain file paths, so only the log gets it.
            _ => refusal(StatusCode::SERVICE_UNAVAILABLE, "the call can't be recorded, so it is refused"),
        }
    }
}
