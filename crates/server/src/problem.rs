//! Errors as RFC 9457 problem details.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hopseal_engine::Error;
use hopseal_store::StoreError;
use serde_json::json;

use crate::TokenError;

const RETRY_AFTER_SECONDS: u16 = 1;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) detail: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string() }
    }

    pub(crate) fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn unauthorized(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail)
    }

    pub(crate) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// The one answer for what doesn't exist and for what is another tenant's, so that they can't be told apart.
    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "nothing that this token may see is here; check the tenant and the id")
    }

    /// The cause goes to the log alone, since it may name another tenant or a path.
    fn failed(cause: &dyn std::fmt::Display) -> Self {
        tracing::error!(%cause, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the store failed; the server's log has the cause")
    }

    pub(crate) fn to_json(&self) -> String {
        let title = self.status.canonical_reason();
        json!({"type": "about:blank", "title": title, "status": self.status.as_u16(), "detail": self.detail})
            .to_string()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/problem+json")], self.to_json()).into_response();
        let headers = response.headers_mut();
        match self.status {
            StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS.into())
            }
            _ => None,
        };
        // A page shows it as HTML instead.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::NoSuchTenant(_) | Error::NoSuchTrail(_) => Self::not_found(),
            Error::Invalid(_) | Error::NotFound(_) | Error::Conflict(_) => Self::bad_request(error),
            Error::ForeignCheckpoint(_) => Self::new(StatusCode::CONFLICT, error),
            Error::Closed => Self::unavailable("the server is shutting down; send the request again"),
            Error::Stopped(_) => Self::unavailable("the server has failed, and acknowledges nothing until it restarts"),
            // Its cause may name another tenant or a host.
            _ if error.is_transient() => {
                tracing::debug!(%error, "a request has to be sent again");
                Self::unavailable("the store or another server is out of reach, full or busy; send the request again")
            }
            _ => Self::failed(&error),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}

impl From<TokenError> for Problem {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Invalid(_) => Self::bad_request(error),
            TokenError::NotFound(_) => Self::not_found(),
            TokenError::Store(error) => error.into(),
            TokenError::Instance(error) => error.into(),
            _ => Self::failed(&error),
        }
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::failed(&error)
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(&error)
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Problem {
            fn from(rejection: $rejection) -> Self {
                Self::bad_request(rejection.body_text())
            }
        }
    )*};
}
from_rejections!(PathRejection, QueryRejection);
