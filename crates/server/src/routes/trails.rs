//! Reading trails and the quarantine.

use axum::Json;
use axum::response::IntoResponse;
use hopseal_core::{Branch, BranchStatus, Decision, Event, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_engine::{Cursor, Field, Heard, History, Instance, Query};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{DeliveryView, Dismissal, Step, Totals};
use serde::{Deserialize, Serialize};

use super::Answer;
use super::extract::{Calling, InTenant, InTrail, Limit, Listing, Params, Shared, Time};
use crate::problem::Problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    task_id: Option<String>,
    context_id: Option<String>,
    trace: Option<String>,
    principal: Option<String>,
    agent: Option<String>,
    state: Option<String>,
    r#type: Option<String>,
    status: Option<BranchStatus>,
    since: Option<Time>,
    until: Option<Time>,
    #[serde(default)]
    order: Order,
    after: Option<String>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Oldest,
    Newest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    pub(super) after: Option<String>,
    #[serde(default)]
    pub(super) limit: Limit,
}

#[derive(Deserialize)]
pub(super) struct Which {
    part: Option<usize>,
}

/// A trail in a listing.
#[derive(Serialize)]
#[serde(untagged)]
enum Listed {
    Whole(hopseal_api::trails::Trail),
    /// It has no `branches`, so that no reader takes it for a trail that has none.
    Summarised {
        #[serde(flatten)]
        id: TrailId,
        status: BranchStatus,
        empty_branches: usize,
        summary: Summary,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        peers: Vec<Heard>,
    },
}

#[derive(Serialize)]
struct Summary {
    parts: usize,
    total: Totals,
}

#[derive(Serialize)]
struct Held<'a> {
    #[serde(flatten)]
    trail: &'a TrailId,
    branch: &'a Branch,
    #[serde(flatten)]
    delivery: &'a DeliveryView,
    expires: Timestamp,
}

#[derive(Serialize)]
struct Recorded<'a> {
    number: u64,
    index: u64,
    observed: Timestamp,
    submitter: &'a Submitter,
    #[serde(flatten)]
    step: Happened<'a>,
}

#[derive(Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
enum Happened<'a> {
    Delivered {
        hash: Hash,
        branch: &'a Branch,
        hop: String,
        event: Event,
        #[serde(flatten)]
        decision: Decision,
    },
    Redecided {
        of: u64,
        #[serde(flatten)]
        decision: Decision,
    },
    Expired {
        of: u64,
    },
    Discarded {
        of: u64,
        remark: &'a str,
    },
}

pub(super) async fn tenants(app: Shared, caller: Calling) -> Answer<Json<Listing<Tenant>>> {
    app.instance.refresh(None).await?;
    let items = app.instance.tenants().into_iter().filter(|tenant| caller.sees(tenant)).collect();
    Ok(Json(Listing { items, next: None }))
}

pub(super) async fn list(app: Shared, InTenant(tenant): InTenant, Params(search): Params<Search>) -> Answer {
    // The rarest first.
    let terms = [
        (Field::Task, search.task_id),
        (Field::Context, search.context_id),
        (Field::Trace, search.trace),
        (Field::Principal, search.principal),
        (Field::State, search.state),
        (Field::Agent, search.agent),
        (Field::Type, search.r#type),
    ];
    let mut query = Query::default().observed(search.since.map(|time| time.0), search.until.map(|time| time.0));
    for (field, value) in terms.iter().filter_map(|(field, value)| Some((*field, value.as_ref()?))) {
        query = query.with(field, value);
    }
    if search.order == Order::Newest {
        query = query.newest_first();
    }
    let after = search.after.map(|after| after.parse()).transpose()?;
    app.query(async move |instance| {
        let page = instance.list(&tenant, &query.status(search.status), after, search.limit.0, |_| true).await?;
        let items: Vec<_> = page.trails.into_iter().map(Listed::of).collect();
        Ok(Json(Listing { items, next: page.next.map(|next| next.to_string()) }).into_response())
    })
    .await
}

pub(super) async fn one(app: Shared, InTrail(id): InTrail, Params(which): Params<Which>) -> Answer {
    app.query(async move |instance| {
        let parts = instance.trail_parts(&id).await?.ok_or_else(Problem::not_found)?;
        Ok(Json(parts.read(which.part.unwrap_or(1)).await?.into_answer(false)).into_response())
    })
    .await
}

pub(super) async fn records(app: Shared, InTrail(id): InTrail, Params(paging): Params<Paging>) -> Answer {
    let after = paging.after.map(|after| after.parse::<u64>()).transpose();
    let after = after.map_err(|_| Problem::bad_request("`after` must be a record's number"))?;
    app.query(async move |instance| {
        let from = after.map_or(0, |after| after.saturating_add(1));
        let page = instance.trail_records(&id, from, paging.limit.0).await?.ok_or_else(Problem::not_found)?;
        let items: Vec<_> = page.records.iter().filter_map(Recorded::of).collect();
        let next = page.next.map(|next| (next - 1).to_string());
        Ok(Json(Listing { items, next }).into_response())
    })
    .await
}

/// A page ends with a whole trail, so `limit` counts trails. A very large trail has a page for each part.
pub(super) async fn quarantine(app: Shared, InTenant(tenant): InTenant, Params(paging): Params<Paging>) -> Answer {
    app.query(async move |instance| {
        let (trails, next) = match paging.after.as_deref().and_then(part_cursor) {
            Some((root, part)) => held_after_part(&instance, TrailId { tenant, root }, part).await?,
            None => {
                let after = paging.after.map(|after| after.parse()).transpose()?;
                held_after_trail(&instance, &tenant, after, paging.limit.0).await?
            }
        };
        let mut items = Vec::new();
        for History { view, .. } in &trails {
            for (branch, delivery) in view.branches.iter().flat_map(|on| on.held.iter().map(|held| (&on.branch, held)))
            {
                let expires = delivery.first_seen.after(instance.config().observation_window);
                items.push(Held { trail: &view.id, branch, delivery, expires });
            }
        }
        Ok(Json(Listing { items, next }).into_response())
    })
    .await
}

/// The trails or parts on a page of the quarantine list, and the cursor after them.
type HeldPage = (Vec<History>, Option<String>);

/// A cursor within a very large trail is its root, a dot and the last part that was given.
fn part_cursor(cursor: &str) -> Option<(Hash, usize)> {
    let (root, part) = cursor.split_once('.')?;
    Some((root.parse().ok()?, part.parse().ok()?))
}

async fn held_after_trail(
    instance: &Instance,
    tenant: &Tenant,
    after: Option<Cursor>,
    limit: usize,
) -> Answer<HeldPage> {
    let is_listed = |history: &History| history.view.branches.iter().any(|branch| !branch.held.is_empty());
    let mut page = instance.list(tenant, &Query::default().held(), after, limit, is_listed).await?;
    let mut views = page.trails.iter().map(|history| &history.view).enumerate();
    let Some((at, root, part)) = views.find_map(|(at, view)| Some((at, view.id.root, view.part?.number))) else {
        return Ok((page.trails, page.next.map(|next| next.to_string())));
    };
    page.trails.truncate(at + 1);
    Ok((page.trails, Some(format!("{root}.{part}"))))
}

async fn held_after_part(instance: &Instance, id: TrailId, after: usize) -> Answer<HeldPage> {
    if let Some(parts) = instance.trail_parts(&id).await?
        && let Some(part) = parts.next_holding(after)
    {
        return Ok((vec![parts.read(part).await?], Some(format!("{}.{part}", id.root))));
    }
    // Held trails are listed by their roots, so this goes on with the next trail.
    Ok((Vec::new(), Some(id.root.to_string())))
}

impl Listed {
    fn of(history: History) -> Self {
        let Some(part) = history.view.part else { return Self::Whole(history.into_answer(false)) };
        let History { view, peers, .. } = history;
        let summary = Summary { parts: part.of, total: part.total };
        Self::Summarised { id: view.id, status: view.status, empty_branches: view.empty_branches, summary, peers }
    }
}

impl<'a> Recorded<'a> {
    fn of((index, record): &'a (u64, Record)) -> Option<Self> {
        let Body::Step { number, step, remark, .. } = &record.body else { return None };
        let step = match *step {
            Step::Delivered { ref delivery, decision, .. } => {
                let (branch, hop) = (delivery.branch(), delivery.hop());
                Happened::Delivered { hash: hop.hash(), branch, hop: hop.to_string(), event: hop.event(), decision }
            }
            Step::Redecided { of, decision } => Happened::Redecided { of, decision },
            Step::Dismissed { of, how: Dismissal::Expired, .. } => Happened::Expired { of },
            Step::Dismissed { of, how: Dismissal::Discarded, .. } => Happened::Discarded { of, remark },
        };
        Some(Self { number: *number, index: *index, observed: record.observed, submitter: &record.submitter, step })
    }
}
