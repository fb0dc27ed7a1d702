//! Finds accepted events, whoever signed them.

use std::collections::VecDeque;

use hopseal_a2a::replay::Recorded;
use hopseal_a2a::{Detail, TenantKeys};
use hopseal_api::tasks::Search;
use hopseal_core::{BranchStatus, Hop, Tenant, Timestamp};

use crate::{Error, Field, History, Instance, Query, Trails};

/// A field, with every form that the value sought may have in a record.
type Condition = (Field, Vec<String>);

/// The events that meet a [`Search`], a trail at a time.
pub struct Found {
    instance: Instance,
    search: Search,
    /// How many more events may be given.
    left: usize,
    /// The tenants that are yet to be searched; listed at the first reading.
    tenants: Option<VecDeque<Tenant>>,
    current: Option<(Trails, Vec<Condition>)>,
}

impl Instance {
    /// The accepted events that meet `search`.
    pub fn find(&self, search: Search) -> Found {
        let left = search.limit.unwrap_or(usize::MAX);
        Found { instance: self.clone(), search, left, tenants: None, current: None }
    }

    /// Each field that `search` names, with every form that its value may have in this tenant's records.
    ///
    /// It fails if the search needs keys that another data folder keeps.
    pub async fn stored_forms(&self, tenant: &Tenant, search: &Search) -> Result<Vec<(Field, Vec<String>)>, Error> {
        if search.principal.is_some() {
            self.check_custody().await?;
        }
        Ok(conditions(search, &TenantKeys::new(self.vault(), tenant.as_str())))
    }

    /// Only a tenant with a log of its own can have accepted hops.
    pub(super) async fn tenants_among(&self, only: Option<&Tenant>) -> Result<Vec<Tenant>, Error> {
        self.refresh(only).await?;
        Ok(match only {
            Some(tenant) if self.shared().book(tenant).is_ok() => vec![tenant.clone()],
            Some(_) => Vec::new(),
            None => self.tenants(),
        })
    }
}

impl Found {
    /// The events of the next trail that has any, in order; `None` after the last. A very large trail's come
    /// over several calls.
    pub async fn next(&mut self) -> Result<Option<Vec<Recorded>>, Error> {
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

    /// Says whether there is one.
    async fn start_next_tenant(&mut self) -> Result<bool, Error> {
        if self.tenants.is_none() {
            self.tenants = Some(self.instance.tenants_among(self.search.tenant.as_ref()).await?.into());
        }
        let Some(tenant) = self.tenants.as_ref().and_then(VecDeque::front).cloned() else { return Ok(false) };
        let conditions = self.instance.stored_forms(&tenant, &self.search).await?;
        self.tenants.as_mut().and_then(VecDeque::pop_front);
        let mut query = Query::default().tenant(tenant).observed(self.search.stored_since, self.search.stored_until);
        for (field, forms) in &conditions {
            query = query.with_any(*field, forms.clone());
        }
        self.current = Some((self.instance.trails(query.in_parts()), conditions));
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
