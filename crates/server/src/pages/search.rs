//! One box that takes any id. Its text is looked up as each thing that it could be.

use askama::Template;
use axum::response::Html;
use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::a2a::{Search, TaskState};
use hopseal_engine::{Field, History, Instance, Query};
use hopseal_report::{Badge, Sentence, count};
use serde::{Deserialize, Serialize};

use super::frame::{Frame, relative};
use super::listing::{Row, TROUBLES, Trouble, newest_first, share};
use super::session::Viewer;
use crate::problem::Problem;
use crate::routes::Answer;
use crate::routes::extract::{Params, Shared};

const PER_PAGE: usize = 25;
/// How many records are read for one lookup, among all tenants.
const EFFORT: usize = 1000;
/// Fewer digits than this start too many ids to be meant as one.
const LEAST_DIGITS: usize = 4;
const STATES: [&str; 8] =
    ["submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected"];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Form {
    q: String,
    tenant: String,
    state: String,
    with: String,
    since: String,
    until: String,
    /// For a later page: which lookup goes on, and from where.
    lookup: Option<usize>,
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "search.html")]
struct Results {
    frame: Frame,
    now: Timestamp,
    form: Form,
    tenants: Vec<Tenant>,
    rows: Vec<Row>,
    /// For each lookup that goes on, what it is of and its address.
    further: Vec<(String, String)>,
}

/// What a trail must meet, whichever lookup found it.
struct Filters {
    state: Option<TaskState>,
    trouble: Option<Trouble>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

pub(super) async fn page(app: Shared, viewer: Viewer, Params(mut form): Params<Form>) -> Answer<Html<String>> {
    form.q = form.q.trim().to_owned();
    let (searched, filters) = (viewer.tenants(&app, &form.tenant)?, Filters::of(&form)?);
    let (frame, tenants) = (Frame::new("Search", Some(&viewer)), viewer.tenants(&app, "")?);
    let mut results = Results { frame, now: app.instance.now(), form, tenants, rows: Vec::new(), further: Vec::new() };
    app.query(async move |instance| {
        if results.form.lookup.is_none() {
            results.add_by_id(&instance, &viewer, &filters).await?;
        }
        for tenant in &searched {
            results.add_by_lookup(&instance, tenant, &searched, &filters).await?;
        }
        newest_first(&mut results.rows);
        Ok(Html(results.to_string()))
    })
    .await
}

impl Results {
    async fn add_by_id(&mut self, instance: &Instance, viewer: &Viewer, filters: &Filters) -> Answer<()> {
        let Form { q, tenant, .. } = &self.form;
        let mut ids = if q.len() >= LEAST_DIGITS { instance.trails_starting_with(q).await? } else { Vec::new() };
        ids.retain(|id| viewer.caller.sees(&id.tenant) && (tenant.is_empty() || id.tenant.as_str() == tenant));
        for id in ids.iter().take(PER_PAGE) {
            let Some(parts) = instance.trail_parts(id).await? else { continue };
            for number in 1..=parts.count() {
                let history = parts.read(number).await?;
                if filters.admit(instance, &history) {
                    self.rows.push(filters.row(instance, &history, None));
                    break;
                }
            }
        }
        Ok(())
    }

    async fn add_by_lookup(
        &mut self,
        instance: &Instance,
        tenant: &Tenant,
        searched: &[Tenant],
        filters: &Filters,
    ) -> Answer<()> {
        let query = Query::default().latest_first().observed(filters.since, filters.until);
        let query = query.scan_limit(share(EFFORT, searched, 1));
        for (position, term) in filters.lookups(instance, tenant, &self.form.q).await?.into_iter().enumerate() {
            if self.form.lookup.is_some_and(|lookup| lookup != position) {
                continue;
            }
            let query = match (&term, filters.trouble) {
                (Some((field, value)), _) => query.clone().with(*field, value),
                (None, Some(trouble)) => trouble.narrow(query.clone()),
                (None, None) => query.clone(),
            };
            let after = self.form.after.as_deref().map(str::parse).transpose()?;
            let keep = |history: &History| filters.admit(instance, history);
            let page = instance.list(tenant, &query, after, share(PER_PAGE, searched, 2), keep).await?;
            let sought = term.as_ref().map(|(_, value)| value.as_str());
            self.rows.extend(page.trails.iter().map(|history| filters.row(instance, history, sought)));
            if let Some(next) = page.next {
                let (tenant, lookup, after) = (tenant.to_string(), Some(position), Some(next.to_string()));
                let form = Form { tenant: tenant.clone(), lookup, after, ..self.form.clone() };
                let address = serde_urlencoded::to_string(form).map_err(Problem::bad_request)?;
                self.further.push((tenant, format!("/ui/search?{address}")));
            }
        }
        Ok(())
    }
}

impl Filters {
    fn of(form: &Form) -> Answer<Self> {
        fn given<T, E: ToString>(text: &str, read: impl Fn(&str) -> Result<T, E>) -> Answer<Option<T>> {
            (!text.is_empty()).then(|| read(text)).transpose().map_err(Problem::bad_request)
        }
        // A browser's field for a time leaves out the zone.
        let time = |text: &str| text.parse().or_else(|_| format!("{text}Z").parse::<Timestamp>());
        let trouble = |name: &str| {
            let names = || TROUBLES.map(|trouble| trouble.name).join(", ");
            let found = TROUBLES.into_iter().find(|trouble| trouble.name == name);
            found.ok_or_else(|| format!("`with` must be one of {}", names()))
        };
        Ok(Self {
            state: given(&form.state, str::parse)?,
            trouble: given(&form.with, trouble)?,
            since: given(&form.since, time)?,
            until: given(&form.until, time)?,
        })
    }

    /// The values to look up in the index. `None` stands for all trails, or all with the trouble.
    async fn lookups(&self, instance: &Instance, tenant: &Tenant, text: &str) -> Answer<Vec<Option<(Field, String)>>> {
        let mut search = Search::default();
        if !text.is_empty() {
            let fields =
                [&mut search.task, &mut search.context, &mut search.trace, &mut search.principal, &mut search.agent];
            fields.into_iter().for_each(|field| *field = Some(text.to_owned()));
        } else if self.state.is_some() && self.trouble.is_none() {
            search.state = self.state;
        } else {
            return Ok(vec![None]);
        }
        let fields = instance.stored_forms(tenant, &search).into_iter();
        Ok(fields.flat_map(|(field, forms)| forms.into_iter().map(move |form| Some((field, form)))).collect())
    }

    fn admit(&self, instance: &Instance, history: &History) -> bool {
        let reaches = |state: TaskState| {
            let mut accepted = history.accepted().map(|(_, delivery)| delivery.hop());
            accepted.any(|hop| state.spellings().any(|name| Field::State.matches(hop, name)))
        };
        let is_in_time =
            |time| self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until);
        let filters = [
            self.trouble.map(|trouble| !trouble.deliveries(history, &instance.trust()).is_empty()),
            self.state.map(reaches),
            Some(history.records.iter().map(|(_, record)| record.observed).chain(history.removed).any(is_in_time)),
        ];
        // Different parts of a very large trail may meet different filters, so a part need only meet the first.
        let asked = if history.view.part.is_some() { 1 } else { filters.len() };
        filters.into_iter().flatten().take(asked).all(|is_met| is_met)
    }

    fn row(&self, instance: &Instance, history: &History, sought: Option<&str>) -> Row {
        let troubled = self.trouble.map(|trouble| trouble.deliveries(history, &instance.trust()));
        Row::of(history, &troubled.unwrap_or_default(), sought)
    }
}
