//! How requests, answers and errors are written in HTTP. The server and the client share this, so they can't disagree.

mod answer;
mod request;
#[cfg(unix)]
mod socket;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::answer::{Answer, Body, Encoded, Shape};
pub use self::request::{Request, decode, encode, parameter_in};
#[cfg(unix)]
pub use self::socket::{SUBMITTER_HEADER, SocketPath};
use crate::{Error, ErrorKind};

/// The media type of [`Items`](crate::Items), bundles and receipts.
pub const JSON_LINES: &str = "application/x-ndjson";

/// A refusal or a failure, as RFC 9457 problem details. After 429 and 503, send the request again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Always `about:blank`.
    #[serde(rename = "type", default)]
    pub uri: String,
    /// The status in words.
    #[serde(default)]
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// What kind of failure it is.
    pub kind: Option<ErrorKind>,
    /// The cause and the remedy.
    pub detail: String,
}

impl Problem {
    /// The problem that reports `error` under a status.
    pub fn new(error: &Error, status: u16, title: &str) -> Self {
        let uri = "about:blank".to_owned();
        Self { uri, title: title.to_owned(), status, kind: Some(error.kind()), detail: error.to_string() }
    }

    /// The error that it reports.
    pub fn into_error(self) -> Error {
        Error::new(self.kind.unwrap_or(ErrorKind::of_status(self.status)), self.detail)
    }
}
