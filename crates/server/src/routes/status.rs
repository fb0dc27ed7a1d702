//! What the server says of itself.

use std::sync::LazyLock;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hopseal_evidence::Checkpoint;
use serde_json::{Value, json};

use super::Answer;
use super::extract::{Calling, Shared};
use crate::app::App;
use crate::problem::Problem;

static OPENAPI: LazyLock<Value> = LazyLock::new(|| {
    let mut description: Value =
        serde_saphyr::from_str(include_str!("../../openapi.yaml")).expect("the description is compiled in, and tested");
    description["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    description
});

/// Fails only where a restart helps.
pub(super) async fn health(app: Shared) -> Answer<Json<Value>> {
    app.instance.health().or_else(|error| if error.is_passing() { Ok(()) } else { Err(error) })?;
    Ok(Json(json!({"status": "ok"})))
}

pub(super) async fn readiness(app: Shared) -> Answer<Json<Value>> {
    is_ready(&app)?;
    Ok(Json(json!({"status": "ok"})))
}

fn is_ready(app: &App) -> Answer<()> {
    app.instance.health()?;
    if app.stopping.is_cancelled() { Err(Problem::unavailable("the server is shutting down")) } else { Ok(()) }
}

pub(super) async fn metrics(app: Shared) -> Response {
    let (instance, metrics) = (&app.instance, &app.metrics);
    let tenants = instance.tenants();
    let size = |tenant| Some(Checkpoint::claimed_by(&instance.checkpoint(tenant).ok()?).ok()?.size);
    metrics.records.set(tenants.iter().map(Some).chain([None]).filter_map(size).sum::<u64>() as i64);
    metrics.set_members(&instance.members().await.unwrap_or_default());
    metrics.tenants.set(tenants.len() as i64);
    metrics.set_peers(&instance.peers().await.unwrap_or_default());
    metrics.ready.set(is_ready(&app).is_ok().into());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.text())
        .into_response()
}

pub(super) async fn openapi() -> Json<&'static Value> {
    Json(&OPENAPI)
}

pub(super) async fn whoami(caller: Calling) -> Response {
    Json(&**caller).into_response()
}
