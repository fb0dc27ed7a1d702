//! A2A tasks and findings.

use axum::Json;
use hopseal_core::{Hash, Timestamp};
use hopseal_engine::a2a::findings::{Finding, Kind, Rate, Thresholds};
use serde::Deserialize;
use serde_json::Value;

use super::Answer;
use super::extract::{InTenant, Limit, Listing, Params, Path, Shared, Time};
use crate::problem::Problem;

#[derive(Deserialize)]
pub(super) struct Named {
    task_id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    kind: Option<Kind>,
    since: Option<Time>,
    until: Option<Time>,
    creations: Option<String>,
    cancellations: Option<String>,
    auth_failures: Option<String>,
    after: Option<String>,
    #[serde(default)]
    limit: Limit,
}

pub(super) async fn task(
    app: Shared,
    InTenant(tenant): InTenant,
    Path(named): Path<Named>,
) -> Answer<Json<Listing<Value>>> {
    app.query(async move |instance| {
        let (tasks, importer) = (instance.task(Some(&tenant), &named.task_id).await?, instance.own_signer());
        let items = Vec::from_iter(tasks.iter().map(|task| {
            serde_json::json!(hopseal_engine::a2a::replay::TaskView::of(
                task,
                task.attested_by == importer.id().as_str()
            ))
        }));
        if items.is_empty() { Err(Problem::not_found()) } else { Ok(Json(Listing { items, next: None })) }
    })
    .await
}

pub(super) async fn findings(
    app: Shared,
    InTenant(tenant): InTenant,
    Params(wanted): Params<Wanted>,
) -> Answer<Json<Listing<Finding>>> {
    let rate =
        |text: Option<String>, usual: Rate| text.map_or(Ok(usual), |text| text.parse().map_err(Problem::bad_request));
    let usual = Thresholds::default();
    let thresholds = Thresholds {
        creations: rate(wanted.creations, usual.creations)?,
        cancellations: rate(wanted.cancellations, usual.cancellations)?,
        authentication_failures: rate(wanted.auth_failures, usual.authentication_failures)?,
    };
    let after =
        wanted.after.map(|after| parse_place(&after).ok_or_else(|| Problem::bad_request("`after` isn't a cursor")));
    let after = after.transpose()?;
    let shared = app.0.clone();
    app.query(async move |instance| {
        let is_wanted = |finding: &Finding| {
            wanted.kind.is_none_or(|kind| finding.kind == kind)
                && wanted.since.is_none_or(|since| finding.at >= since.0)
                && wanted.until.is_none_or(|until| finding.at < until.0)
        };
        let found = shared.reviews.findings(&instance, &tenant, &thresholds).await?.into_iter().filter(is_wanted);
        let mut found = Vec::from_iter(found.map(|one| (place(&one), one)).filter(|(place, _)| Some(*place) > after));
        found.sort_unstable();
        let last = found.get(wanted.limit.0).and(found.get(wanted.limit.0 - 1));
        let next = last.map(|((at, hash), _)| format!("{}-{hash}", at.millis()));
        Ok(Json(Listing { items: found.into_iter().take(wanted.limit.0).map(|(_, one)| one).collect(), next }))
    })
    .await
}

/// Findings may change between pages, so a cursor names a place among them and not a count.
fn place(finding: &Finding) -> (Timestamp, Hash) {
    let Finding { kind, agent, task_id, principal, hop, description, .. } = finding;
    // A burst's description changes as it grows.
    let identity = format!("{:?}", (kind, agent, task_id, principal, hop.as_ref().map(|hop| (hop, description))));
    (finding.at, Hash::of(&[identity.as_bytes()]))
}

fn parse_place(text: &str) -> Option<(Timestamp, Hash)> {
    let (millis, hash) = text.split_once('-')?;
    Some((Timestamp::from_millis(millis.parse().ok()?), hash.parse().ok()?))
}
