//! Searching for trails by any id, and summarising them.

use hopseal_api::search::{ProblemKind, ProblemSummary, SearchTrails, TrailSummary};
use hopseal_api::{Error, Limit, Page};
use hopseal_core::{Tenant, Timestamp, TrailId, Trust};
use hopseal_engine::a2a::{Search, TaskState};
use hopseal_engine::{Concern, Cursor, Field, History, Instance};
use hopseal_federation::DeliveryView;

use super::{Call, Execute, bounded_query, not_a_cursor};

/// One pass over an index.
enum Lookup {
    /// All trails, or all that have the problem.
    All,
    /// The trails that have this value in this field.
    Term(Field, String),
}

/// What a trail must meet, whichever lookup found it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Filters {
    problem: Option<ProblemKind>,
    state: Option<TaskState>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl Execute for SearchTrails {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let mut page = match (&self.trail, &self.tenant) {
            (Some(_), _) if self.id.is_some() || self.after.is_some() => {
                return Err(Error::invalid("`trail` can't be combined with `id` or `after`"));
            }
            (Some(digits), _) => Page::whole(by_trail_id(&call, &self, digits).await?),
            (None, Some(tenant)) => by_lookups(&call.instance, &self, tenant).await?,
            (None, None) => return Err(Error::invalid("give `tenant`, or `trail` to search every tenant")),
        };
        TrailSummary::sort_and_dedup(&mut page.items);
        Ok(page)
    }
}

async fn by_trail_id(call: &Call, request: &SearchTrails, digits: &str) -> Result<Vec<TrailSummary>, Error> {
    if digits.len() < SearchTrails::MIN_TRAIL_DIGITS {
        return Err(Error::invalid(format!("`trail` needs at least {} digits", SearchTrails::MIN_TRAIL_DIGITS)));
    }
    let mut ids = call.instance.trails_starting_with(digits).await?;
    ids.retain(|id| call.caller.sees(&id.tenant) && request.tenant.as_ref().is_none_or(|tenant| id.tenant == *tenant));
    let filters =
        Filters { problem: request.problem, state: request.state, since: request.since, until: request.until };
    if ids.len() > Limit::MAX.get() {
        return Err(Error::invalid(format!("{} trails have an id that starts so; give more of its digits", ids.len())));
    }
    let mut summaries = Vec::new();
    for id in &ids {
        summaries.extend(summary_if_met(&call.instance, id, filters).await?);
    }
    Ok(summaries)
}

/// Reads a trail part by part until each filter has held in one. It summarises the first part that meets the first filter.
async fn summary_if_met(instance: &Instance, id: &TrailId, filters: Filters) -> Result<Option<TrailSummary>, Error> {
    let Some(parts) = instance.trail_parts(id).await? else { return Ok(None) };
    let trust = instance.trust();
    let mut unmet = filters;
    let mut summary = None;
    for number in 1..=parts.count() {
        let part = parts.read(number).await?;
        if summary.is_none() && filters.first().unmet_in(&part, &trust).is_empty() {
            summary = Some(summarise(&part, filters.problem, None, &trust));
        }
        unmet = unmet.unmet_in(&part, &trust);
        if unmet.is_empty() {
            return Ok(summary);
        }
    }
    Ok(None)
}

/// The cursor has a `LOOKUP-POSITION` for each lookup that has more, joined by dots.
async fn by_lookups(instance: &Instance, request: &SearchTrails, tenant: &Tenant) -> Result<Page<TrailSummary>, Error> {
    let lookups = lookups(instance, request, tenant).await?;
    let resumed = request.after.as_deref().map(|after| parse_cursor(after).ok_or_else(not_a_cursor)).transpose()?;
    let mut items = Vec::new();
    let mut next = Vec::new();
    for (number, lookup) in lookups.iter().enumerate() {
        let after = match &resumed {
            None => None,
            Some(resumed) => match resumed.iter().find(|(lookup, _)| *lookup == number) {
                Some((_, position)) => Some(*position),
                None => continue,
            },
        };
        let page = run_lookup(instance, request, tenant, lookup, after).await?;
        items.extend(page.items);
        if let Some(position) = page.next {
            next.push(format!("{number}-{position}"));
        }
    }
    Ok(Page { items, next: (!next.is_empty()).then(|| next.join(".")) })
}

fn parse_cursor(text: &str) -> Option<Vec<(usize, Cursor)>> {
    let parse = |entry: &str| {
        let (lookup, position) = entry.split_once('-')?;
        Some((lookup.parse().ok()?, position.parse().ok()?))
    };
    text.split('.').map(parse).collect()
}

/// One lookup for each field that the id could be in, and each form in which it could be stored there.
async fn lookups(instance: &Instance, request: &SearchTrails, tenant: &Tenant) -> Result<Vec<Lookup>, Error> {
    let search = if request.id.is_some() {
        let id = || request.id.clone();
        Search { task: id(), context: id(), trace: id(), principal: id(), agent: id(), ..Search::default() }
    } else if request.state.is_some() && request.problem.is_none() {
        Search { state: request.state, ..Search::default() }
    } else {
        return Ok(vec![Lookup::All]);
    };
    let mut lookups = Vec::new();
    for (field, forms) in instance.stored_forms(tenant, &search) {
        lookups.extend(forms.into_iter().map(|form| Lookup::Term(field, form)));
    }
    Ok(lookups)
}

async fn run_lookup(
    instance: &Instance,
    request: &SearchTrails,
    tenant: &Tenant,
    lookup: &Lookup,
    after: Option<Cursor>,
) -> Result<Page<TrailSummary>, Error> {
    let query = bounded_query(request.scan_limit).latest_first().observed(request.since, request.until);
    let (query, sought) = match (lookup, request.problem.map(concern_of)) {
        (Lookup::Term(field, value), _) => (query.with(*field, value), Some(value.as_str())),
        (Lookup::All, Some(Some(concern))) => (query.concerning(concern), None),
        (Lookup::All, Some(None)) => (query.held(), None),
        (Lookup::All, None) => (query, None),
    };
    // The query checks the time against the whole trail, so these filters leave it out.
    let filters = Filters { problem: request.problem, state: request.state, ..Filters::default() };
    let trust = instance.trust();
    // A very large trail is offered one part at a time. Its other filters are checked below, against every part.
    let keep = |history: &History| {
        let required = if history.view.part.is_some() { filters.first() } else { filters };
        required.unmet_in(history, &trust).is_empty()
    };
    let page = instance.list(tenant, &query, after, request.limit.get(), keep).await?;
    let mut items = Vec::new();
    for history in page.trails {
        let summary = summarise(&history, request.problem, sought, &trust);
        let unmet = filters.unmet_in(&history, &trust);
        drop(history);
        if unmet.is_empty() || summary_if_met(instance, &summary.id, unmet).await?.is_some() {
            items.push(summary);
        }
    }
    Ok(Page { items, next: page.next.map(|next| next.to_string()) })
}

impl Filters {
    fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Only the first filter that is set, of problem, state and time.
    fn first(self) -> Self {
        if self.problem.is_some() {
            Self { problem: self.problem, ..Self::default() }
        } else if self.state.is_some() {
            Self { state: self.state, ..Self::default() }
        } else {
            self
        }
    }

    /// The filters that this trail, or this part of one, doesn't meet.
    fn unmet_in(mut self, history: &History, trust: &Trust) -> Self {
        if self.problem.is_some_and(|problem| !deliveries_with(problem, history, trust).is_empty()) {
            self.problem = None;
        }
        if self.state.is_some_and(|state| reaches(history, state)) {
            self.state = None;
        }
        let mut times = history.records.iter().map(|(_, record)| record.observed).chain(history.removed);
        if times.any(|time| self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until))
        {
            self.since = None;
            self.until = None;
        }
        self
    }
}

fn reaches(history: &History, state: TaskState) -> bool {
    history.accepted().any(|(_, delivery)| state.spellings().any(|name| Field::State.matches(delivery.hop(), name)))
}

/// `None` for a doubt, which is found through the index of held deliveries.
fn concern_of(problem: ProblemKind) -> Option<Concern> {
    match problem {
        ProblemKind::Fork => Some(Concern::Fork),
        ProblemKind::Replay => Some(Concern::Replay),
        ProblemKind::Rejection => Some(Concern::Rejection),
        ProblemKind::RevokedKey => Some(Concern::RevokedKey),
        ProblemKind::Doubt => None,
    }
}

fn deliveries_with<'h>(problem: ProblemKind, history: &'h History, trust: &Trust) -> Vec<&'h DeliveryView> {
    if let Some(concern) = concern_of(problem) {
        return concern.deliveries(history, trust);
    }
    let undecided = history.view.branches.iter().flat_map(|branch| branch.held.iter().chain(&branch.dismissed));
    undecided.filter(|delivery| delivery.raises_doubt).collect()
}

/// If `sought` is the id of one of the trail's tasks, the summary names that task.
fn summarise(history: &History, problem: Option<ProblemKind>, sought: Option<&str>, trust: &Trust) -> TrailSummary {
    let view = &history.view;
    let accepted = || {
        let hops = view.branches.iter().flat_map(|branch| &branch.hops);
        hops.filter_map(|hop| history.delivery(hop.number)).map(|delivery| delivery.hop())
    };
    let sought_task = sought.filter(|task| accepted().any(|hop| Field::Task.matches(hop, task)));
    let task_id = sought_task.or_else(|| accepted().find_map(super::trails::task_id_of));

    let affected = problem.map(|problem| deliveries_with(problem, history, trust)).unwrap_or_default();
    let last_affected = affected.iter().map(|delivery| delivery.first_seen).max();
    let last_record = history.records.last().map(|(_, record)| record.observed);
    TrailSummary {
        id: view.id.clone(),
        status: view.status,
        total: view.totals(),
        removed: history.removed,
        part: view.part,
        last_seen: last_affected.or(last_record).or(history.removed).unwrap_or_default(),
        started_by: accepted().find(|hop| hop.prev().is_none()).map(|root| root.author().clone()),
        task_id: task_id.map(str::to_owned),
        problem: affected.first().map(|&first| ProblemSummary { count: affected.len(), first: first.clone() }),
    }
}
