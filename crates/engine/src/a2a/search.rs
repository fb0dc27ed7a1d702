//! Finds accepted events, whoever signed them.

use std::collections::VecDeque;

use hopseal_a2a::replay::Recorded;
use hopseal_a2a::{Detail, TaskState, TenantKeys};
use hopseal_core::{BranchStatus, Hop, Tenant, Timestamp};

use crate::{Error, Field, History, Instance, Query, Trails};

/// Which events to find. One event must meet every condition that is given.
///
/// Give ids and names in clear. Where the record holds a digest or a pseudonym in their place, that is found too.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Search {
    /// In this tenant; otherwise in all.
    pub tenant: Option<Tenant>,
    /// About this task.
    pub task: Option<String>,
    /// In this context.
    pub context: Option<String>,
    /// With this trace id, or that of this `traceparent`.
    pub trace: Option<String>,
    /// Caused by this principal: a name, a pseudonym, a fingerprint, or the credential behind one.
    pub principal: Option<String>,
    /// About or signed by this agent.
    pub agent: Option<String>,
    /// A move to this state, in any spelling.
    pub state: Option<TaskState>,
    /// Of this `type`.
    pub kind: Option<String>,
    /// That happened at this time or later, by the clock of their signer or capture.
    pub since: Option<Timestamp>,
    /// That happened before this time.
    pub until: Option<Timestamp>,
    /// That the instance first saw at this time or later.
    pub stored_since: Option<Timestamp>,
    /// That it first saw before this time.
    pub stored_until: Option<Timestamp>,
}

/// A field, with every form that the value sought may have in a record.
type Condition = (Field, Vec<String>);

/// The events that meet a [`Search`], a trail at a time.
pub struct Found {
    search: Search,
    /// The instance, while it has yet to show that it has the keys that the search needs.
    needs_keys: Option<Instance>,
    /// The index takes one value at a time, so each form of the first condition's has a pass of its own.
    passes: VecDeque<(Trails, Vec<Condition>)>,
}

impl Instance {
    /// The accepted events that meet `search`.
    pub fn find(&self, search: Search) -> Found {
        let mut passes = VecDeque::new();
        for tenant in self.tenants_among(search.tenant.as_ref()) {
            let conditions = search.conditions(&TenantKeys::new(self.vault(), tenant.as_str()));
            let query = Query::default().tenant(tenant).observed(search.stored_since, search.stored_until).in_parts();
            let Some(((field, forms), rest)) = conditions.split_first() else {
                passes.push_back((self.trails(query), Vec::new()));
                continue;
            };
            for form in forms {
                let conditions = [&[(*field, vec![form.clone()])], rest].concat();
                passes.push_back((self.trails(query.clone().with(*field, form)), conditions));
            }
        }
        Found { needs_keys: search.principal.is_some().then(|| self.clone()), search, passes }
    }

    /// Each field that `search` names, with each form that its value may have in this tenant's records.
    pub fn stored_forms(&self, tenant: &Tenant, search: &Search) -> Vec<(Field, String)> {
        let conditions = search.conditions(&TenantKeys::new(self.vault(), tenant.as_str()));
        conditions.into_iter().flat_map(|(field, forms)| forms.into_iter().map(move |form| (field, form))).collect()
    }

    /// Only a tenant with a log of its own can have accepted hops.
    pub(super) fn tenants_among(&self, only: Option<&Tenant>) -> Vec<Tenant> {
        only.map_or_else(|| self.tenants(), |only| self.shared().book(only).map(|_| only.clone()).into_iter().collect())
    }
}

impl Found {
    /// The events of the next trail that has any, in order; `None` after the last. A very large trail's come
    /// over several calls.
    pub async fn next(&mut self) -> Result<Option<Vec<Recorded>>, Error> {
        if let Some(instance) = &self.needs_keys {
            instance.check_custody().await?;
            self.needs_keys = None;
        }
        while let Some((trails, conditions)) = self.passes.front_mut() {
            let Some(history) = trails.next().await? else {
                self.passes.pop_front();
                continue;
            };
            let meets =
                |hop: &Hop| conditions.iter().all(|(field, forms)| forms.iter().any(|form| field.matches(hop, form)));
            let found: Vec<_> = accepted(&history, meets).filter(|record| self.search.admits(record)).collect();
            if !found.is_empty() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

impl Search {
    /// Those that narrow the search most come first.
    fn conditions(&self, keys: &TenantKeys<'_>) -> Vec<Condition> {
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
            (Field::Task, self.task.as_ref().map(|id| forms_of_id(id, keys))),
            (Field::Context, self.context.as_ref().map(|id| forms_of_id(id, keys))),
            (Field::Trace, self.trace.as_ref().map(in_either_case)),
            (Field::Principal, self.principal.as_ref().map(principal)),
            (Field::State, self.state.map(|state| state.spellings().map(str::to_owned).collect())),
            (Field::Type, self.kind.clone().map(|kind| vec![kind])),
            (Field::Agent, self.agent.clone().map(|agent| vec![agent])),
        ];
        conditions.into_iter().filter_map(|(field, forms)| Some((field, forms?))).collect()
    }

    fn admits(&self, record: &Recorded) -> bool {
        let within = |time, since: Option<_>, until: Option<_>| {
            since.is_none_or(|since| time >= since) && until.is_none_or(|until| time < until)
        };
        within(record.at(), self.since, self.until)
            && within(record.stored_at, self.stored_since, self.stored_until)
            && (self.state.is_none() || matches!(record.event.detail, Detail::Transition(_) | Detail::Defect(_)))
    }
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
