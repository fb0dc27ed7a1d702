//! Discarding held deliveries, and managing trust and tokens.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hopseal_core::{Submitter, Tenant, TrailId, Trust};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Answer;
use super::extract::{self, Calling, InTrail, JsonBody, Listing, Path, Shared};
use crate::app::App;
use crate::auth::Caller;
use crate::problem::Problem;
use crate::{Grant, Role, Token};

const TRUST_BYTES: usize = 64 << 20;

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

pub(super) async fn trust(app: Shared) -> Response {
    Json(&*app.instance.trust()).into_response()
}

pub(super) async fn set_trust(app: Shared, caller: Calling, body: Body) -> Answer<Json<Value>> {
    if app.settings.trust.is_some() {
        let detail = "this server takes its trust from a file, which would undo the change; edit that file";
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    let text = extract::text(&app, body, TRUST_BYTES).await?;
    let trust = app.query(async move |_| Trust::from_json(&text).map_err(Problem::bad_request)).await?;
    let agents = trust.agents().len();
    Ok(Json(json!({"agents": agents, "redecided": app.instance.set_trust(&caller.name, trust).await?.len()})))
}

pub(super) async fn tokens(app: Shared) -> Answer<Json<Listing<Token>>> {
    app.tokens.reload().await?;
    Ok(Json(Listing { items: app.tokens.list(), next: None }))
}

pub(super) async fn create_token(app: Shared, JsonBody(new): JsonBody<NewToken>) -> Answer<(StatusCode, Json<Value>)> {
    let (grant, life) = (Grant::new(new.roles, new.tenants), new.expires_in.map(Duration::from_secs));
    let (token, secret) = app.tokens.create(new.name, grant, life).await?;
    let mut shown = serde_json::to_value(token)?;
    shown["token"] = secret.into();
    Ok((StatusCode::CREATED, Json(shown)))
}

pub(super) async fn revoke_token(app: Shared, Path(id): Path<String>) -> Answer<StatusCode> {
    app.tokens.revoke(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
