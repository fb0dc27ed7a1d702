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

/// How often an idle stream checks that its token is still valid.
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The wait before each read, so that under load one read covers several commits.
const BATCH_DELAY: Duration = Duration::from_millis(10);
/// Roughly the most memory that the events of one read take.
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
    _slot: Share,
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
    let from = last_event_id(&headers)?.or(start.from);
    let position = app.instance.follow(&tenant, from).position();
    // An event's id is the position to resume from. This one lets a client resume even before its first decision.
    let opening = Event::default().event("open").id(position.to_string()).data("{}");

    let slot = app.pools.followers.take(1).await?;
    let follower = Follower { app: app.0.clone(), caller: caller.0, tenant, position, _slot: slot };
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

fn last_event_id(headers: &HeaderMap) -> Answer<Option<u64>> {
    let Some(header) = headers.get("last-event-id") else { return Ok(None) };
    match header.to_str().ok().and_then(|id| id.parse().ok()) {
        Some(id) => Ok(Some(id)),
        None => Err(Problem::bad_request("Last-Event-ID isn't an id of this stream")),
    }
}

impl Follower {
    /// Waits for the next events. Fails once the token is no longer valid.
    async fn next(&mut self) -> Answer<Batch> {
        tokio::time::sleep(BATCH_DELAY).await;
        let token_invalid = async {
            loop {
                if let Err(problem) = self.app.require_valid(&self.caller) {
                    return problem;
                }
                tokio::time::sleep(TOKEN_CHECK_INTERVAL).await;
            }
        };
        let (batch, position) = tokio::select! {
            read = self.read() => read?,
            problem = token_invalid => return Err(problem),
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
            // Wait without reserving memory. If there is none for the events that arrive, drop them and reread them below.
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

/// Each decision as an id and data. Encoding early saves memory, since a decision holds its whole delivery.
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
