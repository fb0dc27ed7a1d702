//! A tenant's decisions as server-sent events.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::Answer;
use super::extract::{Calling, InTenant, Params, Shared};
use crate::problem::Problem;

/// How soon a quiet stream notices that its token no longer holds.
const RECHECK: Duration = Duration::from_secs(1);
/// Under load, a follower reads what several commits brought at once.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    from: Option<u64>,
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
    let follow = app.instance.follow(&tenant, resumed.transpose()?.or(start.from));
    // An event's id is where to go on from, so even a client that has seen no decision resumes without a gap.
    let opening = Event::default().event("open").id(follow.position().to_string()).data("{}");

    let (app, caller, stopping) = (app.0.clone(), caller.0, app.stopping.clone());
    let batches = stream::unfold((follow, app, caller), |(mut follow, app, caller)| async move {
        tokio::time::sleep(PAUSE).await;
        let lapsed = async {
            while caller.is_current(&app).is_ok() {
                tokio::time::sleep(RECHECK).await;
            }
        };
        let decided = tokio::select! {
            decided = follow.next() => decided.map_err(Problem::from).ok()?,
            () = lapsed => return None,
        };
        caller.is_current(&app).ok()?;
        Some((stream::iter(decided), (follow, app, caller)))
    });
    let events =
        batches.flatten().map(|decided| Event::default().id((decided.index + 1).to_string()).json_data(decided));
    let events = stream::iter([Ok(opening)]).chain(events.take_until(stopping.cancelled_owned()));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
