//! Reads the body of a request or a report, or refuses it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::Error;
use crate::budget::{BodyKind, Budgets};
use crate::buffer::BufferedBody;
use crate::error::refusal;

/// How many refused uploads are read to their end at one time. Each one fills its connection's read buffer.
const MAX_DRAINS: usize = 256;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct UploadReader {
    budgets: Arc<Budgets>,
    client_timeout: Duration,
    /// One permit for each refused upload that is still being read.
    drains: Arc<Semaphore>,
}

impl UploadReader {
    pub(crate) fn new(budgets: Arc<Budgets>, client_timeout: Duration) -> Self {
        Self { budgets, client_timeout, drains: Arc::new(Semaphore::new(MAX_DRAINS)) }
    }

    /// The whole body, or the response that refuses it.
    pub(crate) async fn read(
        &self,
        kind: BodyKind,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<BufferedBody, Box<Response>> {
        let mut buffer = BufferedBody::new(&self.budgets, kind);
        let announced = buffer.expect_length(body.size_hint().lower()).await;
        let mut chunks = body.into_data_stream();
        if let Err(error) = announced {
            // A client that waits for `100 Continue` sends nothing, unless its body is read.
            let unread = (!headers.contains_key(header::EXPECT)).then_some(chunks);
            return Err(self.refuse(error, unread));
        }
        loop {
            let chunk = match timeout(self.client_timeout, chunks.next()).await {
                Ok(None) => return Ok(buffer),
                Ok(Some(Ok(chunk))) => chunk,
                Ok(Some(Err(_))) => return Err(refusal(StatusCode::BAD_REQUEST, "the request's body broke off").into()),
                Err(_) => return Err(refusal(StatusCode::REQUEST_TIMEOUT, "the request's body stalled").into()),
            };
            if let Err(error) = buffer.push(chunk).await {
                return Err(self.refuse(error, Some(chunks)));
            }
        }
    }

    /// Many clients read no response until they have sent the whole body. If the connection closed at once, they would
    /// see a broken pipe and not the refusal. So the rest is read and thrown away for a short while.
    fn refuse(&self, error: Error, unread: Option<BodyDataStream>) -> Box<Response> {
        if let Error::Scratch(cause) = &error {
            tracing::error!(%cause, "a large request can't be buffered; check the folder in the setting `scratch`");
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
