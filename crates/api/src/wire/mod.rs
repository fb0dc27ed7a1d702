//! How requests, answers and errors are written in HTTP. The server and the client share this, so they can't disagree.

mod answer;
mod request;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::answer::{Answer, Body, Encoded, Shape};
pub use self::request::{Request, decode, encode, parameter_in};
use crate::{Error, ErrorKind};

/// The media type of [`Items`](crate::Items), bundles and receipts.
pub const JSON_LINES: &str = "application/x-ndjson";

/// The socket in a data folder at which the process that has the folder open answers the folder's owner.
pub const SOCKET: &str = "serve.sock";

/// On that socket, the header with the percent-encoded name under which the caller's changes are recorded.
pub const SUBMITTER_HEADER: &str = "hopseal-submitter";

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
