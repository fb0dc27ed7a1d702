//! Passes a response on, each part only once it is recorded.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::response::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use hopseal_core::{Delivery, Tenant};
use hopseal_engine::a2a::Redactor;
use hopseal_engine::a2a::wire::{Replies, Reply};
use tokio::sync::mpsc;

use crate::Error;
use crate::batch::{Batch, Batcher};
use crate::budget::{BodyKind, BodyRefusal};
use crate::buffer::BufferedBody;
use crate::error::{no_reply, withheld};
use crate::link::{self, HOP};
use crate::recorder::{ResponseSender, TrafficRecorder};
use crate::request::header_text;
use crate::sse::HOP_COMMENT;

/// How long a response is still awaited after its client has disconnected, so that its outcome can be recorded.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(600);
/// A server discards its unsent bytes when a body fails, so a failure is delayed this long to let them out.
const FLUSH_DELAY: Duration = Duration::from_millis(20);

/// Records the response of one exchange, part by part.
pub(crate) trait ResponseRecorder {
    /// Returns once `part` is on disk, with any hop that the caller's sidecar should be given.
    fn record(&mut self, part: ResponsePart) -> impl Future<Output = Result<Option<Delivery>, Error>> + Send;
}

/// A whole response, or the next batch of a stream.
#[derive(Default)]
pub(crate) struct ResponsePart {
    pub(crate) replies: Vec<Reply>,
    /// The latest hop that the responder's sidecar sent.
    pub(crate) hop: Option<Vec<u8>>,
    pub(crate) is_abridged: bool,
    /// Set in the last part only.
    pub(crate) ending: Option<Ending>,
}

/// How a response ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Complete,
    /// The responder's connection broke.
    Broken,
    /// The client disconnected, or the sidecar stopped.
    Abandoned,
    /// No response came.
    Unanswered,
    /// It came in full, but isn't a reply that can be decoded.
    Unreadable,
    /// It is compressed, and was passed on because of `allow_unrecorded`.
    PassedUnread,
    /// It couldn't be recorded, and wasn't passed on.
    Withheld,
}

impl Ending {
    /// The `outcome` in a record.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Complete => "answered",
            Self::Broken => "broken",
            Self::Abandoned => "abandoned",
            Self::Unanswered => "unanswered",
            Self::Unreadable | Self::PassedUnread => "unreadable",
            Self::Withheld => "withheld",
        }
    }
}

/// Carries one response to its client, and has `exchange` record it on the way.
pub(crate) struct Relay<'a, E> {
    pub(crate) recorder: &'a TrafficRecorder,
    pub(crate) tenant: Tenant,
    pub(crate) exchange: E,
    /// How many tasks the request refers to. Their records are written with the response, so they need memory then.
    pub(crate) referenced_tasks: usize,
}

type StreamSender = mpsc::Sender<Result<Body, BrokenResponse>>;

#[derive(Debug, thiserror::Error)]
#[error("the response broke off")]
struct BrokenResponse;

impl<E: ResponseRecorder> Relay<'_, E> {
    pub(crate) async fn run(mut self, response: impl Future<Output = Option<Response>>, mut client: ResponseSender) {
        let response = match until_abandoned(self.recorder, &mut client, response).await {
            Some(Some(response)) => Ok(response),
            Some(None) => Err(Ending::Unanswered),
            None => Err(Ending::Abandoned),
        };
        let (mut head, body) = match response {
            Ok(response) => response.into_parts(),
            Err(ending) => {
                self.record_ending(ending).await;
                let _ = client.send(no_reply());
                return;
            }
        };
        let hop = head.headers.get(HOP).map(|hop| hop.as_bytes().to_vec());
        link::remove_own_headers(&mut head.headers);
        let is_compressed = !matches!(header_text(&head.headers, header::CONTENT_ENCODING), "" | "identity");
        let is_stream =
            Replies::new(head.status.as_u16(), header_text(&head.headers, header::CONTENT_TYPE)).is_stream();
        if is_compressed {
            let _ = client.send(self.relay_compressed(head, body).await);
        } else if is_stream {
            let (sender, mut receiver) = mpsc::channel(2);
            let relayed = concatenate(stream::poll_fn(move |context| receiver.poll_recv(context)));
            head.headers.remove(header::CONTENT_LENGTH);
            let _ = client.send(Response::from_parts(head, relayed));
            self.relay_stream(body.into_data_stream(), sender).await;
        } else {
            let response = self.relay_whole(head, body, hop, &mut client).await;
            let _ = client.send(response.unwrap_or_else(IntoResponse::into_response));
        }
    }

    async fn relay_compressed(&mut self, head: Parts, body: Body) -> Response {
        let error = Error::Unreadable("it is compressed, although the request said `Accept-Encoding: identity`");
        if !self.recorder.settings.allow_unrecorded {
            return self.withhold(&error).await;
        }
        self.recorder.log_failure(&error);
        self.record_ending(Ending::PassedUnread).await;
        Response::from_parts(head, body)
    }

    async fn relay_whole(
        &mut self,
        mut head: Parts,
        body: Body,
        hop: Option<Vec<u8>>,
        client: &mut ResponseSender,
    ) -> Result<Response, Error> {
        let (buffer, ending) = match read_body(self.recorder, body, client).await {
            Ok(read) => read,
            // The body is lost, so not even `allow_unrecorded` can pass it on.
            Err(error) => return Ok(self.withhold(&error).await),
        };
        let status = head.status.as_u16();
        let part = ResponsePart { replies: Vec::new(), hop, is_abridged: buffer.is_abridged(), ending: Some(ending) };
        let own_hop = match self.record(part, |redactor| vec![Reply::whole(status, buffer.text(), redactor)]).await {
            Err(error @ Error::Unreadable(_)) => {
                self.record_ending(Ending::Withheld).await;
                return Ok(withheld(&error));
            }
            recorded => recorded?,
        };
        if let Some(hop) = own_hop
            && let Ok(value) = HeaderValue::try_from(hop.hop().to_string())
        {
            head.headers.insert(HOP, value);
        }
        let mut body = buffer.into_body()?;
        if ending != Ending::Complete {
            body = concatenate(stream::iter([Ok(body), Err(BrokenResponse)]));
        }
        Ok(Response::from_parts(head, body))
    }

    async fn relay_stream(&mut self, mut chunks: BodyDataStream, sender: StreamSender) {
        let abort = self.recorder.abort.child_token();
        let mut batcher = Batcher::new(&self.recorder.budgets);
        let mut chunk = Bytes::new();
        let ending = loop {
            if chunk.is_empty() {
                let next = tokio::select! {
                    biased;
                    () = abort.cancelled() => break Ending::Abandoned,
                    () = sender.closed() => break Ending::Abandoned,
                    next = chunks.next() => next,
                };
                chunk = match next {
                    Some(Ok(next)) => next,
                    Some(Err(_)) => break Ending::Broken,
                    None => break Ending::Complete,
                };
            }
            let mut batch = match batcher.next_batch(&mut chunk).await {
                Ok(batch) => batch,
                Err(error) => {
                    self.recorder.log_failure(&error);
                    break Ending::Withheld;
                }
            };
            if batch.is_empty() {
                continue;
            }
            let Ok(hop) = self.record_batch(&mut batch, None).await else { break Ending::Withheld };
            abort.run_until_cancelled(send_batch(&sender, hop, batch)).await;
        };
        drop(chunks);

        let mut last_batch = batcher.finish();
        if !matches!(ending, Ending::Complete | Ending::Broken) {
            last_batch = Batch::default();
        }
        let recorded = self.record_batch(&mut last_batch, Some(ending)).await;
        if matches!(recorded, Err(Error::Unreadable(_))) {
            self.record_ending(Ending::Withheld).await;
        }
        let finish = async {
            let is_complete = ending == Ending::Complete && recorded.is_ok();
            if let Ok(hop) = recorded {
                send_batch(&sender, hop, last_batch).await;
            }
            // A stream that was cut short must not look to the client as if it had ended normally.
            if !is_complete {
                let _ = sender.send(Err(BrokenResponse)).await;
            }
        };
        let timeout = if abort.is_cancelled() { FLUSH_DELAY } else { ABANDON_TIMEOUT };
        let _ = tokio::time::timeout(timeout, finish).await;
    }

    /// Records `part`, with the replies that `decode` returns.
    async fn record(
        &mut self,
        part: ResponsePart,
        decode: impl Fn(&Redactor<'_>) -> Vec<Reply> + Sync,
    ) -> Result<Option<Delivery>, Error> {
        let recorder = self.recorder;
        let tenant = &self.tenant;
        let referenced_tasks = self.referenced_tasks;
        let count = |replies: &Vec<Reply>| referenced_tasks + replies.iter().map(Reply::records).sum::<usize>();
        let (replies, _permit) = recorder.budgets.decode(|| decode(&recorder.writer.redactor(tenant)), count).await;
        if replies.iter().any(Reply::is_truncated) {
            recorder.apply_failure_policy::<()>(Err(recorder.budgets.refuse(BodyRefusal::TooManyItems)))?;
        }
        let recorded = Box::pin(self.exchange.record(ResponsePart { replies, ..part })).await;
        Ok(recorder.apply_failure_policy(recorded)?.flatten())
    }

    async fn record_batch(&mut self, batch: &mut Batch, ending: Option<Ending>) -> Result<Option<Delivery>, Error> {
        let part =
            ResponsePart { replies: Vec::new(), hop: batch.hop.take(), is_abridged: batch.is_abridged(), ending };
        self.record(part, |redactor| batch.decode(redactor)).await
    }

    /// Records the end of an exchange that has no more replies to record. A failure is only logged.
    async fn record_ending(&mut self, ending: Ending) {
        let part = ResponsePart { ending: Some(ending), ..ResponsePart::default() };
        let _ = Box::pin(self.record(part, |_| Vec::new())).await;
    }

    /// Records that the response isn't passed on, and returns the error response that replaces it.
    async fn withhold(&mut self, error: &Error) -> Response {
        self.recorder.log_failure(error);
        self.record_ending(Ending::Withheld).await;
        withheld(error)
    }
}

/// Reads as much as arrives of a body that isn't a stream, and says how it ended.
async fn read_body(
    recorder: &TrafficRecorder,
    body: Body,
    client: &mut ResponseSender,
) -> Result<(BufferedBody, Ending), Error> {
    let mut buffer = BufferedBody::new(&recorder.budgets, BodyKind::Reply);
    match until_abandoned(recorder, client, buffer.expect_length(body.size_hint().lower())).await {
        Some(reserved) => reserved?,
        None => return Ok((buffer, Ending::Abandoned)),
    }
    let mut chunks = body.into_data_stream();
    let ending = loop {
        match until_abandoned(recorder, client, chunks.next()).await {
            Some(Some(Ok(chunk))) => buffer.push(chunk).await?,
            Some(Some(Err(_))) => break Ending::Broken,
            Some(None) => break Ending::Complete,
            None => break Ending::Abandoned,
        }
    };
    Ok((buffer, ending))
}

/// Awaits `work`. Returns `None` if the sidecar stops first, or the client has been gone for [`ABANDON_TIMEOUT`].
async fn until_abandoned<T>(
    recorder: &TrafficRecorder,
    client: &mut ResponseSender,
    work: impl Future<Output = T>,
) -> Option<T> {
    let abandoned = async {
        client.closed().await;
        tokio::time::sleep(ABANDON_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = abandoned => None,
        () = recorder.abort.cancelled() => None,
    }
}

async fn send_batch(sender: &StreamSender, hop: Option<Delivery>, batch: Batch) {
    if let Some(hop) = hop {
        let _ = sender.send(Ok(format!("{HOP_COMMENT}{}\n", hop.hop()).into())).await;
    }
    for buffer in batch.buffers {
        let _ = sender.send(buffer.into_body().map_err(|_| BrokenResponse)).await;
    }
}

fn concatenate(bodies: impl Stream<Item = Result<Body, BrokenResponse>> + Send + 'static) -> Body {
    Body::from_stream(bodies.flat_map(|body| {
        match body {
            Ok(body) => body.into_data_stream().boxed(),
            Err(error) => stream::once(async {
                tokio::time::sleep(FLUSH_DELAY).await;
                Err(axum::Error::new(error))
            })
            .boxed(),
        }
    }))
}
