//! Reading and changing the trust.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hopseal_core::{AgentId, KeyId, Timestamp, Trust};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Answer;
use super::extract::{self, Calling, JsonBody, Shared};
use crate::app::App;
use crate::auth::Caller;
use crate::problem::Problem;

const TRUST_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Revocation {
    agent: AgentId,
    kid: KeyId,
    since: Since,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reinstatement {
    agent: AgentId,
    kid: KeyId,
    reason: Option<String>,
}

/// Only text, since a number could be in seconds, as in a trust file, or in milliseconds, as elsewhere.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Since(Timestamp);

impl TryFrom<String> for Since {
    type Error = hopseal_core::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

pub(super) async fn get(app: Shared) -> Response {
    Json(&*app.instance.trust()).into_response()
}

pub(super) async fn set(app: Shared, caller: Calling, body: Body) -> Answer<Json<Value>> {
    let text = extract::text(&app, body, TRUST_BYTES).await?;
    let trust = app.query(async move |_| Trust::from_json(&text).map_err(Problem::bad_request)).await?;
    let agents = trust.agents().len();
    let redecided = match app.settings.trust {
        None => app.instance.set_trust(&caller.name, trust).await?.len(),
        Some(_) => only_revoke(&app, &caller, trust).await?,
    };
    Ok(Json(json!({"agents": agents, "redecided": redecided})))
}

/// A trust file would undo any change but a revocation, so only those are taken. Returns the count of new decisions.
async fn only_revoke(app: &App, caller: &Caller, mut asked: Trust) -> Answer<usize> {
    let redecided = app.instance.revoke_keys_of(&caller.name, asked.clone()).await?.len();
    let mut in_force = Trust::clone(&app.instance.trust());
    for trust in [&mut asked, &mut in_force] {
        trust.remove(app.instance.own_signer().id());
    }
    if asked != in_force {
        let detail = "this server takes its trust from a file, which would undo the change; edit that file. \
                      Any revocation in the request is recorded, and nothing else";
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    Ok(redecided)
}

pub(super) async fn revoke(app: Shared, caller: Calling, JsonBody(key): JsonBody<Revocation>) -> Answer<Json<Value>> {
    let redecided = app.instance.revoke_key(&caller.name, &key.agent, &key.kid, key.since.0).await?;
    Ok(Json(json!({"redecided": redecided.len()})))
}

pub(super) async fn reinstate(
    app: Shared,
    caller: Calling,
    JsonBody(key): JsonBody<Reinstatement>,
) -> Answer<Json<Value>> {
    let redecided = app.instance.reinstate_key(&caller.name, &key.agent, &key.kid, key.reason.as_deref()).await?;
    Ok(Json(json!({"redecided": redecided.len()})))
}
