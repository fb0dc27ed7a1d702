//! What peers call, and what other servers on the same database call.

use std::collections::BTreeSet;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use hopseal_core::Tenants;
use hopseal_engine::{Audience, Instance, Peer, Sight};
use hopseal_evidence::Checkpoint;
use hopseal_evidence::exchange::{Heads, PageRequest};
use hopseal_evidence::witness::Answer as Witnessed;
use hopseal_service::Caller;

use super::Answer;
use super::extract::{self, Calling, JsonBody, Shared};
use crate::app::App;
use crate::problem::Problem;

pub(super) async fn heads(app: Shared, caller: Calling) -> Answer<Json<Heads>> {
    app.instance.refresh(None).await?;
    Ok(Json(app.instance.heads(&audience(&app, &caller).await?)))
}

pub(super) async fn page(app: Shared, caller: Calling, JsonBody(request): JsonBody<PageRequest>) -> Answer {
    let audience = audience(&app, &caller).await?;
    let page = app.query(async move |instance| Ok(instance.page(&audience, request).await?.to_bytes())).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], page).into_response())
}

pub(super) async fn add_checkpoint(app: Shared, caller: Calling, body: Body) -> Answer {
    let request = extract::text(&app, body, 2 * Checkpoint::MAX_BYTES).await?.parse().map_err(Problem::bad_request)?;
    let answer = match calling_peer(&app, &caller).await? {
        Some(peer) => app.instance.witness(&peer, &request).await?,
        None => Witnessed::UnknownLog,
    };
    let (status, text) = answer.to_http();
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    match answer {
        Witnessed::Cosigned(_) => Ok(text.into_response()),
        Witnessed::Conflict(_) => Ok((status, [(header::CONTENT_TYPE, "text/x.tlog.size")], text).into_response()),
        Witnessed::UnknownLog => Err(Problem::not_found()),
        _ => Err(Problem::new(status, text.trim_end())),
    }
}

pub(super) async fn forwarded(app: Shared, body: Body) -> Answer {
    let request = extract::bytes(&app, body, Instance::MAX_FORWARDED_BYTES).await?;
    let answer = app.instance.decide_forwarded(&request).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], answer).into_response())
}

/// A token whose name is no peer's is a partner with no agents: it sees checkpoints, and no trail.
async fn audience(app: &App, caller: &Caller) -> Answer<Audience> {
    let nobody = || Audience { tenants: (*caller.grant.tenants).clone(), sight: Sight::Partner(BTreeSet::new()) };
    Ok(calling_peer(app, caller).await?.map_or_else(nobody, |peer| peer.audience))
}

/// The peer of the caller's name, in those of its tenants that the caller's token covers.
async fn calling_peer(app: &App, caller: &Caller) -> Answer<Option<Peer>> {
    let Some(mut peer) = app.instance.peer(caller.name.as_str()).await? else { return Ok(None) };
    if let Tenants::Only(covered) = &*caller.grant.tenants {
        peer.audience.tenants =
            Tenants::Only(covered.iter().filter(|tenant| peer.audience.tenants.contains(tenant)).cloned().collect());
    }
    Ok(Some(peer))
}
