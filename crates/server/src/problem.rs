//! Errors as RFC 9457 problem details.

use axum::extract::rejection::{PathRejection, QueryRejection, RawPathParamsRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hopseal_api::{Access, Error, ErrorKind, Role, wire};
use hopseal_service::{Caller, TokenError};
use hopseal_store::StoreError;

const RETRY_AFTER_SECONDS: u16 = 1;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    kind: ErrorKind,
    pub(crate) detail: String,
    /// A cause that may name another tenant, a host or a path, and so isn't for every caller.
    private_cause: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, kind: ErrorKind::of_status(status.as_u16()), detail: detail.to_string(), private_cause: None }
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

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "nothing that this token may see is here; check the tenant and the id")
    }

    /// With its private cause, if the caller administers the whole instance.
    pub(crate) fn for_caller(mut self, caller: &Caller) -> Self {
        if caller.require(Access::Instance(Role::Admin)).is_ok()
            && let Some(cause) = self.private_cause.take()
        {
            self.detail = cause;
        }
        self
    }

    pub(crate) fn to_json(&self) -> String {
        let title = self.status.canonical_reason().unwrap_or_default();
        let problem = wire::Problem::new(&Error::new(self.kind, &self.detail), self.status.as_u16(), title);
        serde_json::to_string(&problem).unwrap_or_default()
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
        let kind = error.kind();
        let status = StatusCode::from_u16(kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let detail = if !status.is_server_error() {
            return Self { status, kind, detail: error.to_string(), private_cause: None };
        } else if kind.is_transient() {
            tracing::debug!(%error, "a request has to be sent again");
            "the server is stopping, or its store or another server is out of reach, full or busy; send the request again"
        } else {
            tracing::error!(cause = %error, "a request failed");
            "the store failed; the server's log has the cause"
        };
        Self { status, kind, detail: detail.to_owned(), private_cause: Some(error.to_string()) }
    }
}

impl From<hopseal_engine::Error> for Problem {
    fn from(error: hopseal_engine::Error) -> Self {
        match error {
            // A peer must not be able to tell a log that isn't shared with it from one that doesn't exist.
            _ if error.kind() == ErrorKind::NotFound => Self::not_found(),
            hopseal_engine::Error::Closed => Self::unavailable("the server is shutting down; send the request again"),
            _ => Error::from(error).into(),
        }
    }
}

macro_rules! from_errors {
    ($($error:ty => $convert:expr,)*) => {$(
        impl From<$error> for Problem {
            fn from(error: $error) -> Self {
                Self::from($convert(error))
            }
        }
    )*};
}

from_errors! {
    TokenError => Error::from,
    StoreError => hopseal_engine::Error::from,
    std::io::Error => Error::internal,
    serde_json::Error => Error::internal,
    PathRejection => |rejection: PathRejection| Error::invalid(rejection.body_text()),
    QueryRejection => |rejection: QueryRejection| Error::invalid(rejection.body_text()),
    RawPathParamsRejection => |rejection: RawPathParamsRejection| Error::invalid(rejection.body_text()),
}
