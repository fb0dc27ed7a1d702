//! Replays tasks, from the log alone.

use std::collections::BTreeSet;

use hopseal_a2a::replay::{self, Difference, Recorded, ReportedTask, TaskHistory};
use hopseal_a2a::{Detail, Redactor, Refusal, TenantKeys};
use hopseal_core::Tenant;

use super::erasure;
use super::search::{self, accepted, forms_of_id};
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::index::Field;
use crate::read::query::Query;
use crate::read::stream::Source;
use crate::read::trails::TrailReader;

/// A trace or a context with more trails than this says little about any one task, and isn't followed.
const MAX_NEIGHBOURING_TRAILS: usize = 1000;

/// See `Instance::task`.
pub(crate) async fn task(engine: &Engine, tenant: Option<&Tenant>, task_id: &str) -> Result<Vec<TaskHistory>, Error> {
    let mut found = Vec::new();
    for tenant in search::tenants_among(engine, tenant).await? {
        for id in forms_of_id(task_id, &TenantKeys::new(engine.shared().vault(), tenant.as_str())) {
            found.extend(linked_histories(engine, &tenant, &id).await?);
        }
    }
    // A request for a task that the agent says it doesn't have makes no task.
    let is_miss =
        |record: &Recorded| matches!(record.event.detail, Detail::Refused { reason: Refusal::TaskNotFound, .. });
    found.retain(|task| !task.timeline.iter().all(is_miss));
    Ok(found)
}

/// See `Instance::compare`.
pub(crate) async fn compare(engine: &Engine, history: &TaskHistory, reported: &[u8]) -> Result<Vec<Difference>, Error> {
    let unusable = |cause: &dyn std::fmt::Display| Error::Invalid(cause.to_string());
    let tenant: Tenant = history.tenant.parse().map_err(|error| unusable(&error))?;
    let redactor = Redactor::new(engine.shared().vault(), tenant.as_str());
    let reported = ReportedTask::read(reported, &redactor).map_err(|error| unusable(&error))?;
    let erased = erasure::digests_erased(engine, &tenant).await?;
    // Digests can't be compared if their key was erased or is another recorder's, or if they cover an abridged
    // artifact.
    let key_id = redactor.key_id();
    let is_opaque = history.timeline.iter().any(|Recorded { stored_at, raw, .. }| {
        erased.is_some_and(|erased| *stored_at <= erased)
            || raw.text("digest_key").is_some_and(|id| *id != *key_id || raw.get("abridged").is_some())
    });
    Ok(history.differences(&if is_opaque { reported.without_content() } else { reported }))
}

/// The tasks whose id, as it is stored, is `id`.
pub(crate) async fn with_stored_id(engine: &Engine, tenant: &Tenant, id: &str) -> Result<Vec<TaskHistory>, Error> {
    let mut trails = TrailReader::new(engine, Query::default().tenant(tenant.clone()).with(Field::Task, id).in_parts());
    let mut records = Vec::new();
    while let Some(history) = trails.next().await? {
        records.extend(accepted(&history, |hop| Field::Task.matches(hop, id)));
    }
    Ok(replay::tasks(records))
}

async fn linked_histories(engine: &Engine, tenant: &Tenant, id: &str) -> Result<Vec<TaskHistory>, Error> {
    let mut records = Vec::new();
    let mut seen = BTreeSet::new();
    gather(engine, tenant, (Field::Task, id), usize::MAX, &mut seen, &mut records).await?;
    let own = replay::tasks(records.iter().filter(|record| record.event.task_id.as_deref() == Some(id)).cloned());
    let mut links = Vec::new();
    for task in &own {
        // A `reference` event has the task that it refers to under `to`.
        links.push((Field::State, id));
        links.extend(task.references().into_iter().map(|id| (Field::Task, id)));
        links.extend(task.context_id().map(|id| (Field::Context, id)));
        links.extend(task.trace_ids().into_iter().map(|id| (Field::Trace, id)));
    }
    for link in links {
        gather(engine, tenant, link, MAX_NEIGHBOURING_TRAILS, &mut seen, &mut records).await?;
    }
    Ok(replay::task(id, records))
}

/// Adds the events of the trails that have `value` and aren't `seen`, unless more than `limit` have it.
async fn gather(
    engine: &Engine,
    tenant: &Tenant,
    (field, value): (Field, &str),
    limit: usize,
    seen: &mut BTreeSet<hopseal_core::Hash>,
    records: &mut Vec<Recorded>,
) -> Result<(), Error> {
    let query = Query::default().tenant(tenant.clone()).with(field, value).at_most_per_log(limit.saturating_add(1));
    let mut trails = TrailReader::new(engine, query.in_parts());
    let mut roots = BTreeSet::new();
    let mut events = Vec::new();
    while let Some(history) = trails.next().await? {
        roots.insert(history.view.id.root);
        if !seen.contains(&history.view.id.root) {
            events.extend(accepted(&history, |_| true));
        }
    }
    if roots.len() <= limit {
        seen.extend(roots);
        records.extend(events);
    }
    Ok(())
}
