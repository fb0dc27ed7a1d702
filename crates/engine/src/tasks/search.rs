//! Finds accepted events, whoever signed them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use hopseal_a2a::replay::Recorded;
use hopseal_a2a::{Detail, TenantKeys};
use hopseal_api::tasks::Search;
use hopseal_core::{BranchStatus, Hop, Tenant, Timestamp};

use super::key_owner;
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::history::History;
use crate::logs::index::Field;
use crate::read::query::Query;
use crate::read::stream::{Source, Streamed};
use crate::read::trails::TrailReader;

/// A field, with every form that the value sought may have in a record.
type Condition = (Field, Vec<String>);

/// The events that meet a [`Search`], a trail at a time. As a [`Stream`], it ends after its first error.
pub struct Found(Streamed<EventReader>);

pub(super) struct EventReader {
    engine: Engine,
    search: Search,
    /// How many more events may be given.
    left: usize,
    /// The tenants that are yet to be searched; listed at the first reading.
    tenants: Option<VecDeque<Tenant>>,
    current: Option<(TrailReader, Vec<Condition>)>,
}

/// See `Instance::stored_forms`.
pub(crate) fn stored_forms(engine: &Engine, tenant: &Tenant, search: &Search) -> Vec<Condition> {
    conditions(search, &TenantKeys::new(engine.shared().vault(), tenant.as_str()))
}

/// Only a tenant with a log of its own can have accepted hops.
pub(crate) async fn tenants_among(engine: &Engine, only: Option<&Tenant>) -> Result<Vec<Tenant>, Error> {
    engine.shared().refresh(only).await?;
    Ok(match only {
        Some(tenant) if engine.shared().tenant_log(tenant).is_ok() => vec![tenant.clone()],
        Some(_) => Vec::new(),
        None => engine.shared().tenants(),
    })
}

impl Found {
    pub(crate) fn new(engine: &Engine, search: Search) -> Self {
        Self(Streamed::new(EventReader::new(engine, search)))
    }

    /// The events of the next trail that has any, in order; `None` after the last. A very large trail's come
    /// over several calls. Nothing is lost if the call is dropped.
    pub async fn next(&mut self) -> Result<Option<Vec<Recorded>>, Error> {
        self.0.source().next().await
    }
}

impl Stream for Found {
    type Item = Result<Vec<Recorded>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(context)
    }
}

impl Source for EventReader {
    type Item = Vec<Recorded>;

    async fn next(&mut self) -> Result<Option<Vec<Recorded>>, Error> {
        while self.left > 0 {
            let Some((trails, conditions)) = &mut self.current else {
                if self.start_next_tenant().await? {
                    continue;
                }
                break;
            };
            let Some(history) = trails.next().await? else {
                self.current = None;
                continue;
            };
            let meets =
                |hop: &Hop| conditions.iter().all(|(field, forms)| forms.iter().any(|form| field.matches(hop, form)));
            let found = accepted(&history, meets).filter(|record| admits(&self.search, record));
            let found: Vec<_> = found.take(self.left).collect();
            self.left -= found.len();
            if !found.is_empty() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

impl EventReader {
    pub(super) fn new(engine: &Engine, search: Search) -> Self {
        let left = search.limit.unwrap_or(usize::MAX);
        Self { engine: engine.clone(), search, left, tenants: None, current: None }
    }

    /// Says whether there is one.
    async fn start_next_tenant(&mut self) -> Result<bool, Error> {
        if self.tenants.is_none() {
            self.tenants = Some(tenants_among(&self.engine, self.search.tenant.as_ref()).await?.into());
        }
        let Some(tenant) = self.tenants.as_ref().and_then(VecDeque::front).cloned() else { return Ok(false) };
        if self.search.principal.is_some() {
            key_owner::check(&self.engine).await?;
        }
        let conditions = stored_forms(&self.engine, &tenant, &self.search);
        // Removed only now, so that a call that is dropped skips no tenant.
        if let Some(tenants) = &mut self.tenants {
            tenants.pop_front();
        }
        let mut query = Query::default().tenant(tenant).observed(self.search.stored_since, self.search.stored_until);
        for (field, forms) in &conditions {
            query = query.with_any(*field, forms.clone());
        }
        self.current = Some((TrailReader::new(&self.engine, query.in_parts()), conditions));
        Ok(true)
    }
}

/// Those that narrow the search most come first.
fn conditions(search: &Search, keys: &TenantKeys<'_>) -> Vec<Condition> {
    let principal = |name: &String| {
        let hidden = [keys.pseudonym(name), keys.fingerprint(name)].into_iter().flatten();
        hidden.map(|form| form.to_string()).chain([name.clone()]).collect()
    };
    let in_either_case = |trace: &String| {
        let mut forms = vec![trace.clone(), trace.to_ascii_lowercase()];
        forms.dedup();
        forms
    };
    let conditions = [
        (Field::Task, search.task.as_ref().map(|id| forms_of_id(id, keys))),
        (Field::Context, search.context.as_ref().map(|id| forms_of_id(id, keys))),
        (Field::Trace, search.trace.as_ref().map(in_either_case)),
        (Field::Principal, search.principal.as_ref().map(principal)),
        (Field::State, search.state.map(|state| state.spellings().map(str::to_owned).collect())),
        (Field::Type, search.kind.clone().map(|kind| vec![kind])),
        (Field::Agent, search.agent.clone().map(|agent| vec![agent])),
    ];
    conditions.into_iter().filter_map(|(field, forms)| Some((field, forms?))).collect()
}

fn admits(search: &Search, record: &Recorded) -> bool {
    let within = |time, since: Option<Timestamp>, until: Option<Timestamp>| {
        since.is_none_or(|since| time >= since) && until.is_none_or(|until| time < until)
    };
    within(record.at(), search.since, search.until)
        && within(record.stored_at, search.stored_since, search.stored_until)
        && (search.state.is_none() || matches!(record.event.detail, Detail::Transition(_) | Detail::Defect(_)))
}

/// An id as it is and, if our recorders wouldn't store it so, its digest.
pub(super) fn forms_of_id(id: &str, keys: &TenantKeys<'_>) -> Vec<String> {
    [id.to_owned()].into_iter().chain(keys.hidden_id(id).map(|digest| digest.to_string())).collect()
}

/// The trail's accepted hops that are `wanted`, each after its predecessor.
pub(super) fn accepted<'h>(
    history: &'h History,
    wanted: impl Fn(&Hop) -> bool + 'h,
) -> impl Iterator<Item = Recorded> + 'h {
    let view = &history.view;
    let mut hops: Vec<(_, _, BranchStatus)> = Vec::new();
    for branch in &view.branches {
        let of_branch = branch.hops.iter().filter_map(|hop| Some((history.delivery(hop.number)?, hop.first_seen)));
        hops.extend(of_branch.map(|(delivery, first_seen)| (delivery, first_seen, branch.status)));
    }
    let hops = hops.into_iter().filter(move |(delivery, ..)| wanted(delivery.hop()));
    hops.map(|(delivery, stored_at, provenance)| Recorded::of(delivery, provenance, stored_at))
}
