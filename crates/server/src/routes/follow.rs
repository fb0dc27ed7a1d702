//! A tenant's decisions as server-sent events.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use hopseal_core::Tenant;
use hopseal_engine::Decided;
use hopseal_service::Caller;
use serde::Deserialize;

use super::Answer;
use super::extract::{Calling, InTenant, Params, Shared};
use crate::app::App;
use crate::pools::Share;
use crate::problem::Problem;

/// How soon a quiet stream notices that its token no longer holds.
const RECHECK: Duration = Duration::from_secs(1);
/// Under load, a follower reads what several commits brought at once.
const PAUSE: Duration = Duration::from_millis(10);
/// About what the events of one read of the log take at most.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    from: Option<u64>,
}

struct Follower {
    app: Arc<App>,
    caller: Arc<Caller>,
    tenant: Tenant,
    /// The index of the first record that hasn't been sent.
    position: u64,
    _turn: Share,
}

/// Events that the client hasn't read, each as its id and its data.
struct Batch {
    events: std::vec::IntoIter<(u64, String)>,
    _memory: Share,
}

pub(super) async fn decisions(
    app: Shared,
    caller: Calling,
    InTenant(tenant): InTenant,
    Params(start): Params<Start>,
    headers: HeaderMap,
) -> Answer {
    let resumed = headers.get("last-event-id").map(|id| id.to_str().ok().and_then(|id| id.parse().ok()));
    let resumed = resumed.map(|id| id.ok_or_else(|| Problem::bad_request("Last-Event-ID isn't an id of this stream")));
    let position = app.instance.follow(&tenant, resumed.transpose()?.or(start.from)).position();
    // An event's id is where to go on from, so even a client that has seen no decision resumes without a gap.
    let opening = Event::default().event("open").id(position.to_string()).data("{}");

    let turn = app.pools.followers.take(1).await?;
    let follower = Follower { app: app.0.clone(), caller: caller.0, tenant, position, _turn: turn };
    let batches = stream::unfold(Some(follower), async |follower| {
        let mut follower = follower?;
        Some(match follower.next().await {
            Ok(batch) => (stream::iter(batch).left_stream(), Some(follower)),
            Err(problem) => {
                let last = Event::default().event("problem").data(problem.for_caller(&follower.caller).to_json());
                (stream::iter([last]).right_stream(), None)
            }
        })
    });
    let events = batches.flatten().take_until(app.stopping.clone().cancelled_owned());
    let events = stream::iter([opening]).chain(events).map(Ok::<_, Problem>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

impl Follower {
    /// It fails once the token is no longer valid.
    async fn next(&mut self) -> Answer<Batch> {
        tokio::time::sleep(PAUSE).await;
        let lapsed = async {
            loop {
                if let Err(problem) = self.app.require_valid(&self.caller) {
                    return problem;
                }
                tokio::time::sleep(RECHECK).await;
            }
        };
        let (batch, position) = tokio::select! {
            read = self.read() => read?,
            problem = lapsed => return Err(problem),
        };
        self.app.require_valid(&self.caller)?;
        self.position = position;
        Ok(batch)
    }

    /// The next events, and the position after them.
    async fn read(&self) -> Answer<(Batch, u64)> {
        let instance = &self.app.instance;
        let unread = &self.app.pools.unread.shares;
        let end = instance.follow(&self.tenant, None).position();
        if self.position >= end {
            // It holds no memory while it waits. If there is none for what comes, it reads that again below.
            let mut follow = instance.follow(&self.tenant, Some(self.position));
            let events = encode(follow.next().await?)?;
            if let Ok(memory) = unread.try_take(&self.caller.name, size(&events)) {
                return Ok((Batch { events: events.into_iter(), _memory: memory }, follow.position()));
            }
        }
        let mut memory = unread.take(&self.caller.name, BATCH_BYTES).await;
        let mut follow = instance.follow(&self.tenant, Some(self.position));
        let events = encode(follow.ready().await?.unwrap_or_default())?;
        memory.shrink_to(size(&events));
        Ok((Batch { events: events.into_iter(), _memory: memory }, follow.position()))
    }
}

/// A decision holds its whole delivery, and its event is much smaller.
fn encode(decided: Vec<Decided>) -> Answer<Vec<(u64, String)>> {
    decided
        .into_iter()
        .map(|decided| {
            Ok((decided.index + 1, serde_json::to_string(&hopseal_api::deliveries::Decided::from(decided))?))
        })
        .collect()
}

fn size(events: &[(u64, String)]) -> usize {
    events.iter().map(|(_, data)| data.capacity()).sum()
}

impl Iterator for Batch {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.events.next().map(|(id, data)| Event::default().id(id.to_string()).data(data))
    }
}
