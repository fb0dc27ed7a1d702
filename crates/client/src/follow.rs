//! Following a tenant's decisions live.

use std::time::Duration;

use bytes::Bytes;
use hopseal_core::{Submitter, Tenant, Timestamp};
use reqwest::{Method, Response};
use serde::Deserialize;
use sse_core::{SseDecoder, SseEvent};

use crate::{Client, Error, Receipt};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// One decision in a tenant's log.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Decided {
    /// Its record's index in the log.
    pub index: u64,
    /// `delivered`, `redecided`, `expired` or `discarded`.
    pub change: String,
    /// When it was recorded.
    pub observed: Timestamp,
    /// On whose account.
    pub submitter: Submitter,
    /// The delivery and its decision.
    #[serde(flatten)]
    pub receipt: Receipt,
}

/// A stream of decisions that reconnects by itself, and neither skips nor repeats one.
pub struct Follow {
    client: Client,
    tenant: Tenant,
    position: Option<u64>,
    connection: Option<(Response, SseDecoder, Bytes)>,
}

impl Client {
    /// Follows a tenant's log from the record at `from`, or from now on.
    pub async fn follow(&self, tenant: &Tenant, from: Option<u64>) -> Result<Follow, Error> {
        let mut follow = Follow { client: self.clone(), tenant: tenant.clone(), position: from, connection: None };
        // The stream's first event says where now is.
        follow.event().await?;
        Ok(follow)
    }
}

impl Follow {
    /// Waits for the next decision. After an error it can be called again.
    pub async fn next(&mut self) -> Result<Decided, Error> {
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
                let get = || self.client.in_tenant(Method::GET, &self.tenant, &["decisions"]);
                let connect = || self.client.send(get().query(&[("from", self.position)]));
                self.connection = Some((self.client.retrying(connect).await?, SseDecoder::new(), Bytes::new()));
                continue;
            };
            match decoder.next(unread).transpose().map_err(Error::answer)? {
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
