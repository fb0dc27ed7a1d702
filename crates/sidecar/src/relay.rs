//! Passes a response on, each part only once it is recorded.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::response::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use hopseal_core::{Delivery, Tenant};
use hopseal_engine::a2a::wire::{Replies, Reply};
use tokio::sync::mpsc;

use crate::Error;
use crate::error::refusal;
use crate::held::Held;
use crate::link::{self, HOP};
use crate::message::{Answer, no_reply, text_of};
use crate::sidecar::Shared;
use crate::sse::{Cutter, HOP_COMMENT};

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
                let ending = Some(if none.is_some() { Ending::Unanswered } else { Ending::Abandoned });
                let _ = self.see(Seen { ending, ..Seen::default() }).await;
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
            self.stream(body.into_data_stream(), replies, sender).await;
        } else {
            let response = self.whole(head, body.into_data_stream(), seen, &mut answer).await;
            let _ = answer.send(response.unwrap_or_else(IntoResponse::into_response));
        }
    }

    async fn see(&mut self, seen: Seen) -> Result<Option<Delivery>, Error> {
        Ok(self.shared.tolerate(Box::pin(self.watcher.see(seen)).await)?.flatten())
    }

    /// The refusal to send, unless the operator lets what can't be recorded pass.
    async fn withhold(&mut self, error: Error) -> Option<Response> {
        let refused = self.shared.tolerate::<()>(Err(error)).err();
        let ending = Some(if refused.is_some() { Ending::Withheld } else { Ending::Abandoned });
        let _ = self.see(Seen { ending, ..Seen::default() }).await;
        refused.map(|_| refusal(StatusCode::BAD_GATEWAY, "the reply can't be recorded; see the sidecar's log"))
    }

    async fn whole(
        &mut self,
        mut head: Parts,
        mut chunks: BodyDataStream,
        mut seen: Seen,
        answer: &mut Answer,
    ) -> Result<Response, Error> {
        let mut held = Held::default();
        let ending = loop {
            match patiently(self.shared, answer, chunks.next()).await {
                Some(Some(Ok(chunk))) => {
                    if let Err(error) = held.push(chunk, &self.shared.settings).await {
                        return Ok(self.withhold(error).await.unwrap_or_else(no_reply));
                    }
                }
                Some(Some(Err(_))) => break Ending::Broken,
                Some(None) => break Ending::Whole,
                None => break Ending::Abandoned,
            }
        };
        seen.replies.push(Reply::whole(head.status.as_u16(), held.text(), &self.shared.redactor(&self.tenant)));
        let hop = self.see(Seen { is_abridged: held.is_abridged(), ending: Some(ending), ..seen }).await?;
        head.headers.extend(hop.and_then(|hop| Some((HOP, hop.hop().to_string().try_into().ok()?))));
        let mut body = held.into_body().await?;
        if ending != Ending::Whole {
            body = joined(stream::iter([Ok(body), Err(Broke)]));
        }
        Ok(Response::from_parts(head, body))
    }

    async fn stream(&mut self, mut chunks: BodyDataStream, mut replies: Replies, sender: Sender) {
        let (mut cutter, mut partial, shared) = (Cutter::default(), Held::default(), self.shared);
        let cut_off = shared.cut_off.child_token();
        let ending = loop {
            let chunk = tokio::select! {
                biased;
                () = cut_off.cancelled() => break Ending::Abandoned,
                () = sender.closed() => break Ending::Abandoned,
                chunk = chunks.next() => chunk,
            };
            let pieces = match chunk {
                Some(Ok(chunk)) => self.cut(chunk, &mut cutter, &mut partial).await,
                Some(Err(_)) => break Ending::Broken,
                None => break Ending::Whole,
            };
            let Ok(Some(mut pieces)) = shared.tolerate(pieces) else { break Ending::Withheld };
            if pieces.is_empty() {
                continue;
            }
            let seen = self.read(&mut pieces, &mut replies);
            let Ok(hop) = self.see(seen).await else { break Ending::Withheld };
            cut_off.run_until_cancelled(pass_on(&sender, hop, pieces)).await;
        };
        drop(chunks);

        // Some clients take a last event that no blank line follows.
        let is_passed = matches!(ending, Ending::Whole | Ending::Broken);
        let mut pieces = Vec::from_iter((is_passed && !partial.is_empty()).then_some(partial));
        let mut seen = self.read(&mut pieces, &mut replies);
        seen.replies.extend(replies.finish(&shared.redactor(&self.tenant)));
        let recorded = self.see(Seen { ending: Some(ending), ..seen }).await;
        let finish = async {
            let is_whole = ending == Ending::Whole && recorded.is_ok();
            if let Ok(hop) = recorded {
                pass_on(&sender, hop, pieces).await;
            }
            if !is_whole {
                let _ = sender.send(Err(Broke)).await;
            }
        };
        // A stream that is cut off mustn't look as if it had ended.
        let _ = tokio::time::timeout(if cut_off.is_cancelled() { FLUSH } else { LINGER }, finish).await;
    }

    /// The events and comments that `chunk` completes.
    async fn cut(&self, mut chunk: Bytes, cutter: &mut Cutter, partial: &mut Held) -> Result<Vec<Held>, Error> {
        let mut pieces = Vec::new();
        while let Some(length) = cutter.cut(&chunk) {
            partial.push(chunk.split_to(length), &self.shared.settings).await?;
            pieces.push(std::mem::take(partial));
        }
        if !chunk.is_empty() {
            partial.push(chunk, &self.shared.settings).await?;
        }
        Ok(pieces)
    }

    /// Reads the pieces, and takes the other side's hops out of them.
    fn read(&self, pieces: &mut Vec<Held>, replies: &mut Replies) -> Seen {
        let (mut seen, redactor) = (Seen::default(), self.shared.redactor(&self.tenant));
        pieces.retain(|piece| {
            let text = piece.text();
            if let Some(hop) = text.strip_prefix(HOP_COMMENT.as_bytes()) {
                seen.hop = Some(hop.into());
                return false;
            }
            seen.is_abridged |= piece.is_abridged();
            seen.replies.extend(replies.push(text, &redactor));
            true
        });
        seen
    }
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

async fn pass_on(sender: &Sender, hop: Option<Delivery>, pieces: Vec<Held>) {
    if let Some(hop) = hop {
        let _ = sender.send(Ok(format!("{HOP_COMMENT}{}\n", hop.hop()).into())).await;
    }
    for piece in pieces {
        let _ = sender.send(piece.into_body().await.map_err(|_| Broke)).await;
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
