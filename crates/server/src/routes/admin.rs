//! Discarding held deliveries, managing tokens, and reading who did what.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use hopseal_core::{Submitter, Tenant, TrailId};
use hopseal_engine::AuditEntry;
use serde::Deserialize;
use serde_json::Value;

use super::Answer;
use super::extract::{Calling, InTrail, JsonBody, Limit, Listing, Params, Path, Shared};
use crate::app::App;
use crate::auth::Caller;
use crate::problem::Problem;
use crate::{Grant, Role, Token};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditPage {
    after: Option<u64>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Discard {
    number: u64,
    reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    name: Option<Submitter>,
    roles: Vec<Role>,
    tenants: Vec<Tenant>,
    expires_in: Option<u64>,
}

pub(super) async fn discard(
    app: Shared,
    caller: Calling,
    InTrail(id): InTrail,
    JsonBody(Discard { number, reason }): JsonBody<Discard>,
) -> Answer<StatusCode> {
    discard_from(&app, &caller, &id, number, &reason).await.map(|()| StatusCode::NO_CONTENT)
}

pub(crate) async fn discard_from(app: &App, caller: &Caller, id: &TrailId, number: u64, reason: &str) -> Answer<()> {
    app.instance.trail(id).await?.ok_or_else(Problem::not_found)?;
    Ok(app.instance.discard(&caller.name, id, number, reason).await?)
}

pub(super) async fn audit(app: Shared, Params(page): Params<AuditPage>) -> Answer<Json<Listing<AuditEntry>>> {
    let from = page.after.map_or(0, |after| after.saturating_add(1));
    let Limit(limit) = page.limit;
    let items = app.query(async move |instance| Ok(instance.audit_entries(from, limit).await?)).await?;
    let next = items.last().filter(|_| items.len() == limit).map(|last| last.index.to_string());
    Ok(Json(Listing { items, next }))
}

pub(super) async fn tokens(app: Shared) -> Answer<Json<Listing<Token>>> {
    app.tokens.reload().await?;
    Ok(Json(Listing { items: app.tokens.list(), next: None }))
}

pub(super) async fn create_token(
    app: Shared,
    caller: Calling,
    JsonBody(new): JsonBody<NewToken>,
) -> Answer<(StatusCode, Json<Value>)> {
    let (grant, life) = (Grant::new(new.roles, new.tenants), new.expires_in.map(Duration::from_secs));
    let (token, secret) = app.tokens.acting_as(&caller.name).create(new.name, grant, life).await?;
    let mut shown = serde_json::to_value(token)?;
    shown["token"] = secret.into();
    Ok((StatusCode::CREATED, Json(shown)))
}

pub(super) async fn revoke_token(app: Shared, caller: Calling, Path(id): Path<String>) -> Answer<StatusCode> {
    app.tokens.acting_as(&caller.name).revoke(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
