//! What the server says of itself.

use std::time::Duration;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hopseal_evidence::Checkpoint;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Answer;
use super::extract::Shared;
use crate::app::App;
use crate::health::Condition;
use crate::problem::Problem;

/// The metrics matter most while the database hangs, so they wait no longer than this for it.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// Fails exactly when a restart is needed.
pub(super) async fn health(app: Shared) -> Answer<Json<Value>> {
    none_as_bad_as(&app, Condition::Failed, "the server has to be restarted")
}

/// Fails while work can't be done.
pub(super) async fn readiness(app: Shared) -> Answer<Json<Value>> {
    none_as_bad_as(&app, Condition::Unready, "the server isn't ready")
}

/// Anyone may ask, so the answer names the checks and leaves their causes to the log.
fn none_as_bad_as(app: &App, worst: Condition, summary: &str) -> Answer<Json<Value>> {
    let conditions = app.conditions().into_iter();
    let failing: Vec<_> = conditions.filter(|(_, condition)| *condition >= worst).map(|(name, _)| name).collect();
    if failing.is_empty() {
        return Ok(Json(json!({"status": "ok"})));
    }
    Err(Problem::unavailable(format!("{summary}; its log has the cause. Failing: {}", failing.join(", "))))
}

pub(super) async fn metrics(app: Shared) -> Response {
    let (instance, metrics) = (&app.instance, &app.metrics);
    let tenants = instance.tenants();
    let size = |tenant| Some(Checkpoint::claimed_by(&instance.checkpoint(tenant).ok()?).ok()?.size);
    metrics.records.set(tenants.iter().map(Some).chain([None]).filter_map(size).sum::<u64>() as i64);
    metrics.tenants.set(tenants.len() as i64);
    // Figures that can't be read keep their last values, and `failing` says why.
    let stored = futures_util::future::try_join(instance.members(), instance.peers());
    if let Ok(Ok((members, peers))) = timeout(STORE_TIMEOUT, stored).await {
        metrics.set_members(&members);
        metrics.set_peers(&peers);
    }
    let conditions = app.conditions();
    for (name, condition) in &conditions {
        metrics.failing.get_or_create(&[("check", name)]).set((*condition != Condition::Ok).into());
    }
    metrics.ready.set(conditions.values().all(|condition| *condition == Condition::Ok).into());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.text())
        .into_response()
}
