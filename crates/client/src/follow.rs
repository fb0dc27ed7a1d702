//! Following a tenant's decisions live.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use hopseal_core::Tenant;
use reqwest::{Method, Response};
use sse_core::{SseDecoder, SseEvent};

use crate::{Client, Decided, Error};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// An endless stream of decisions. It reconnects by itself, and neither skips nor repeats one, even after an error.
pub struct Follow(BoxStream<'static, Result<Decided, Error>>);

struct Reader {
    client: Client,
    tenant: Tenant,
    position: Option<u64>,
    connection: Option<(Response, SseDecoder, Bytes)>,
}

impl Client {
    /// Follows a tenant's log from the record at `from`, or from now on.
    pub async fn follow(&self, tenant: &Tenant, from: Option<u64>) -> Result<Follow, Error> {
        let mut reader = Reader { client: self.clone(), tenant: tenant.clone(), position: from, connection: None };
        // The stream's first event says where now is.
        reader.event().await?;
        Ok(Follow(stream::unfold(reader, async |mut reader| Some((reader.decision().await, reader))).boxed()))
    }
}

impl Follow {
    /// Waits for the next decision. After an error it can be called again.
    pub async fn next(&mut self) -> Result<Decided, Error> {
        self.0.next().await.ok_or_else(|| Error::answer("the stream has ended"))?
    }
}

impl Stream for Follow {
    type Item = Result<Decided, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl Reader {
    async fn decision(&mut self) -> Result<Decided, Error> {
        loop {
            if let Some(data) = self.event().await? {
                return serde_json::from_str(&data).map_err(Error::answer);
            }
        }
    }

    /// The next event's data, if it is a decision.
    async fn event(&mut self) -> Result<Option<String>, Error> {
        loop {
            let Some((response, decoder, unread)) = &mut self.connection else {
                let get = || self.client.request(Method::GET, &["v1", "tenants", self.tenant.as_str(), "decisions"]);
                let connect = || self.client.send(get().query(&[("from", self.position)]));
                self.connection = Some((self.client.retrying(connect).await?, SseDecoder::new(), Bytes::new()));
                continue;
            };
            match decoder.next(unread).transpose().map_err(Error::answer)? {
                Some(SseEvent::Message(message)) if message.event == "problem" => {
                    // The server ends the stream after this. Reconnecting mends only a transient failure.
                    let error = serde_json::from_str(&message.data).map_or_else(Error::answer, Error::reported);
                    if !error.kind().is_transient() {
                        return Err(error);
                    }
                }
                Some(SseEvent::Message(message)) => {
                    self.position = message.last_event_id.and_then(|id| id.parse().ok()).or(self.position);
                    return Ok((message.event == "message").then_some(message.data));
                }
                Some(SseEvent::Retry(_)) => {}
                None => match response.chunk().await {
                    Ok(Some(piece)) => *unread = piece,
                    _ => {
                        self.connection = None;
                        tokio::time::sleep(RECONNECT_PAUSE).await;
                    }
                },
            }
        }
    }
}
