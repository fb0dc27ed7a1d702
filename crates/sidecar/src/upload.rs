//! Reads the body of a request or a report, or refuses it.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::Error;
use crate::budget::Kind;
use crate::buffer::Buffer;
use crate::error::refusal;
use crate::sidecar::Shared;

/// How many refused uploads are read to their end at one time. Each fills its connection's buffer.
pub(crate) const MAX_DRAINS: usize = 256;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

impl Shared {
    /// The whole body, or the response that refuses it.
    pub(crate) async fn receive(&self, kind: Kind, headers: &HeaderMap, body: Body) -> Result<Buffer, Box<Response>> {
        let mut buffer = Buffer::new(&self.budgets, kind);
        let announced = buffer.announce(body.size_hint().lower()).await;
        let mut chunks = body.into_data_stream();
        if let Err(error) = announced {
            // A client that waits for `100 Continue` sends nothing, unless its body is read.
            let unread = (!headers.contains_key(header::EXPECT)).then_some(chunks);
            return Err(self.refuse_upload(error, unread));
        }
        loop {
            let chunk = match timeout(self.settings.client_timeout, chunks.next()).await {
                Ok(None) => return Ok(buffer),
                Ok(Some(Ok(chunk))) => chunk,
                Ok(Some(Err(_))) => return Err(refusal(StatusCode::BAD_REQUEST, "the request's body broke off").into()),
                Err(_) => return Err(refusal(StatusCode::REQUEST_TIMEOUT, "the request's body stalled").into()),
            };
            if let Err(error) = buffer.push(chunk).await {
                return Err(self.refuse_upload(error, Some(chunks)));
            }
        }
    }

    /// Many clients read no response until they have sent the whole body. If the connection closed at once, they would
    /// see a broken pipe and not the refusal. So the rest is read and thrown away for a short while.
    fn refuse_upload(&self, error: Error, unread: Option<BodyDataStream>) -> Box<Response> {
        if let Error::Scratch(cause) = &error {
            tracing::error!(%cause, "a large request can't be held; check the folder in the setting `scratch`");
        }
        if let Some(mut chunks) = unread
            && let Ok(permit) = self.drains.clone().try_acquire_owned()
        {
            tokio::spawn(timeout(DRAIN_TIMEOUT, async move {
                while let Some(Ok(_)) = chunks.next().await {}
                drop(permit);
            }));
        }
        let mut response = error.into_response();
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response.into()
    }
}
