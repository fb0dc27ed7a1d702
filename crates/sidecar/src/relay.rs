//! Passes a response on, each part only once it is recorded.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::header;
use axum::http::response::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use hopseal_core::{Delivery, Tenant};
use hopseal_engine::a2a::Redactor;
use hopseal_engine::a2a::wire::{Replies, Reply};
use tokio::sync::mpsc;

use crate::Error;
use crate::batch::{Batch, Batcher};
use crate::budget::{Kind, Refused};
use crate::buffer::Buffer;
use crate::error::withheld;
use crate::link::{self, HOP};
use crate::message::{Answer, no_reply, text_of};
use crate::sidecar::Shared;
use crate::sse::HOP_COMMENT;

/// After its client has gone, a blocking call still has an outcome, which is awaited this long.
const LINGER: Duration = Duration::from_secs(600);
/// A server drops what it hasn't sent yet when a body fails, so the failure comes this much later.
const FLUSH: Duration = Duration::from_millis(20);

/// Records one response.
pub(crate) trait Watcher {
    /// Returns once `seen` is on disk, with any hop that the caller's sidecar should be given.
    fn see(&mut self, seen: Seen) -> impl Future<Output = Result<Option<Delivery>, Error>> + Send;
}

/// What has come since the last look.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) replies: Vec<Reply>,
    /// The latest hop that the other side sent.
    pub(crate) hop: Option<Vec<u8>>,
    pub(crate) is_abridged: bool,
    /// Given once, with the last look.
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Whole,
    /// The other side broke off.
    Broken,
    /// The client hung up, or the sidecar stopped.
    Abandoned,
    /// No response came.
    Unanswered,
    /// It couldn't be recorded, and wasn't passed on.
    Withheld,
}

impl Ending {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Whole => "answered",
            Self::Broken => "broken",
            Self::Abandoned => "abandoned",
            Self::Unanswered => "unanswered",
            Self::Withheld => "withheld",
        }
    }
}

pub(crate) struct Relay<'a, W> {
    pub(crate) shared: &'a Shared,
    pub(crate) tenant: Tenant,
    pub(crate) watcher: W,
    /// How many tasks the request refers to. Each is recorded with some part of the response.
    pub(crate) references: usize,
}

type Sender = mpsc::Sender<Result<Body, Broke>>;

#[derive(Debug, thiserror::Error)]
#[error("the response broke off")]
struct Broke;

impl<W: Watcher> Relay<'_, W> {
    pub(crate) async fn run(mut self, response: impl Future<Output = Option<Response>>, mut answer: Answer) {
        let (mut head, body) = match patiently(self.shared, &mut answer, response).await {
            Some(Some(response)) => response.into_parts(),
            none => {
                self.end(if none.is_some() { Ending::Unanswered } else { Ending::Abandoned }).await;
                return drop(answer.send(no_reply()));
            }
        };
        let seen = Seen { hop: head.headers.get(HOP).map(|hop| hop.as_bytes().into()), ..Seen::default() };
        link::strip(&mut head.headers);
        let replies = Replies::new(head.status.as_u16(), text_of(&head.headers, header::CONTENT_TYPE));
        if !matches!(text_of(&head.headers, header::CONTENT_ENCODING), "" | "identity") {
            let response = self.withhold(Error::Unreadable("it is compressed, though it was asked not to be")).await;
            drop(answer.send(response.unwrap_or_else(|| Response::from_parts(head, body))));
        } else if replies.is_stream() {
            let (sender, passed) = channel();
            head.headers.remove(header::CONTENT_LENGTH);
            let _ = answer.send(Response::from_parts(head, passed));
            self.stream(body.into_data_stream(), sender).await;
        } else {
            let response = self.whole(head, body, seen, &mut answer).await;
            let _ = answer.send(response.unwrap_or_else(IntoResponse::into_response));
        }
    }

    /// Records `seen` with the replies that `decode` gives.
    async fn see(
        &mut self,
        seen: Seen,
        decode: impl Fn(&Redactor<'_>) -> Vec<Reply> + Sync,
    ) -> Result<Option<Delivery>, Error> {
        let Self { shared, tenant, references, .. } = &*self;
        let shared = *shared;
        let references = *references;
        let count = |replies: &Vec<Reply>| references + replies.iter().map(Reply::records).sum::<usize>();
        let (replies, _permit) = shared.budgets.decode(|| decode(&shared.redactor(tenant)), count).await;
        if replies.iter().any(Reply::is_truncated) {
            shared.tolerate::<()>(Err(shared.budgets.refuse(Refused::TooManyItems)))?;
        }
        Ok(shared.tolerate(Box::pin(self.watcher.see(Seen { replies, ..seen })).await)?.flatten())
    }

    async fn see_batch(&mut self, batch: &mut Batch, ending: Option<Ending>) -> Result<Option<Delivery>, Error> {
        let seen = Seen { hop: batch.hop.take(), is_abridged: batch.is_abridged(), ending, ..Seen::default() };
        self.see(seen, |redactor| batch.decode(redactor)).await
    }

    /// Records the end of an exchange that has nothing more to pass on.
    async fn end(&mut self, ending: Ending) {
        let _ = Box::pin(self.see(Seen { ending: Some(ending), ..Seen::default() }, |_| Vec::new())).await;
    }

    /// The refusal to send, unless the operator lets what can't be recorded pass.
    async fn withhold(&mut self, error: Error) -> Option<Response> {
        let refused = self.shared.tolerate::<()>(Err(error)).err();
        self.end(if refused.is_some() { Ending::Withheld } else { Ending::Abandoned }).await;
        refused.as_ref().map(withheld)
    }

    async fn whole(&mut self, mut head: Parts, body: Body, seen: Seen, answer: &mut Answer) -> Result<Response, Error> {
        let (buffer, ending) = match collect(self.shared, body, answer).await {
            Ok(collected) => collected,
            Err(error) => return Ok(self.withhold(error).await.unwrap_or_else(no_reply)),
        };
        let status = head.status.as_u16();
        let seen = Seen { is_abridged: buffer.is_abridged(), ending: Some(ending), ..seen };
        let hop = match self.see(seen, |redactor| vec![Reply::whole(status, buffer.text(), redactor)]).await {
            Err(error @ Error::Unreadable(_)) => {
                self.end(Ending::Withheld).await;
                return Ok(withheld(&error));
            }
            recorded => recorded?,
        };
        head.headers.extend(hop.and_then(|hop| Some((HOP, hop.hop().to_string().try_into().ok()?))));
        let mut body = buffer.into_body()?;
        if ending != Ending::Whole {
            body = joined(stream::iter([Ok(body), Err(Broke)]));
        }
        Ok(Response::from_parts(head, body))
    }

    async fn stream(&mut self, mut chunks: BodyDataStream, sender: Sender) {
        let shared = self.shared;
        let cut_off = shared.cut_off.child_token();
        let mut batcher = Batcher::new(&shared.budgets);
        let mut chunk = Bytes::new();
        let ending = loop {
            if chunk.is_empty() {
                let next = tokio::select! {
                    biased;
                    () = cut_off.cancelled() => break Ending::Abandoned,
                    () = sender.closed() => break Ending::Abandoned,
                    next = chunks.next() => next,
                };
                chunk = match next {
                    Some(Ok(next)) => next,
                    Some(Err(_)) => break Ending::Broken,
                    None => break Ending::Whole,
                };
            }
            let Ok(Some(mut batch)) = shared.tolerate(batcher.take(&mut chunk).await) else { break Ending::Withheld };
            if batch.is_empty() {
                continue;
            }
            let Ok(hop) = self.see_batch(&mut batch, None).await else { break Ending::Withheld };
            cut_off.run_until_cancelled(pass_on(&sender, hop, batch)).await;
        };
        drop(chunks);

        let is_passed = matches!(ending, Ending::Whole | Ending::Broken);
        let mut last = Some(batcher.finish()).filter(|_| is_passed).unwrap_or_default();
        let recorded = self.see_batch(&mut last, Some(ending)).await;
        if matches!(recorded, Err(Error::Unreadable(_))) {
            self.end(Ending::Withheld).await;
        }
        let finish = async {
            let is_whole = ending == Ending::Whole && recorded.is_ok();
            if let Ok(hop) = recorded {
                pass_on(&sender, hop, last).await;
            }
            if !is_whole {
                let _ = sender.send(Err(Broke)).await;
            }
        };
        // A stream that is cut off mustn't look as if it had ended.
        let _ = tokio::time::timeout(if cut_off.is_cancelled() { FLUSH } else { LINGER }, finish).await;
    }
}

/// A reply that isn't a stream, as far as it comes, and how it ends.
async fn collect(shared: &Shared, body: Body, answer: &mut Answer) -> Result<(Buffer, Ending), Error> {
    let mut buffer = Buffer::new(&shared.budgets, Kind::Reply);
    match patiently(shared, answer, buffer.announce(body.size_hint().lower())).await {
        Some(announced) => announced?,
        None => return Ok((buffer, Ending::Abandoned)),
    }
    let mut chunks = body.into_data_stream();
    let ending = loop {
        match patiently(shared, answer, chunks.next()).await {
            Some(Some(Ok(chunk))) => buffer.push(chunk).await?,
            Some(Some(Err(_))) => break Ending::Broken,
            Some(None) => break Ending::Whole,
            None => break Ending::Abandoned,
        }
    };
    Ok((buffer, ending))
}

/// `None` if the client has been gone too long, or the sidecar stops.
async fn patiently<T>(shared: &Shared, answer: &mut Answer, work: impl Future<Output = T>) -> Option<T> {
    let gone = async {
        answer.closed().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = gone => None,
        () = shared.cut_off.cancelled() => None,
    }
}

async fn pass_on(sender: &Sender, hop: Option<Delivery>, batch: Batch) {
    if let Some(hop) = hop {
        let _ = sender.send(Ok(format!("{HOP_COMMENT}{}\n", hop.hop()).into())).await;
    }
    for buffer in batch.buffers {
        let _ = sender.send(buffer.into_body().map_err(|_| Broke)).await;
    }
}

fn channel() -> (Sender, Body) {
    let (sender, mut receiver) = mpsc::channel(2);
    (sender, joined(stream::poll_fn(move |context| receiver.poll_recv(context))))
}

fn joined(bodies: impl futures_util::Stream<Item = Result<Body, Broke>> + Send + 'static) -> Body {
    Body::from_stream(bodies.flat_map(|body| {
        match body {
            Ok(body) => body.into_data_stream().boxed(),
            Err(broke) => stream::once(async {
                tokio::time::sleep(FLUSH).await;
                Err(axum::Error::new(broke))
            })
            .boxed(),
        }
    }))
}
