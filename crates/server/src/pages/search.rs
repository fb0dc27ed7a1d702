//! One box that takes any id. Its text is looked up as each thing that it could be.

use askama::Template;
use axum::response::Html;
use hopseal_api::instance::GetInstance;
use hopseal_api::search::{ProblemKind, SearchTrails, TrailSummary};
use hopseal_core::{Tenant, Timestamp};
use hopseal_report::{Badge, Sentence, count};
use serde::{Deserialize, Serialize};

use super::frame::{Frame, relative};
use super::listing::{PROBLEM_FILTERS, Row, limit, per_tenant, scan_limit};
use super::session::Viewer;
use crate::app::App;
use crate::problem::Problem;
use crate::routes::Answer;
use crate::routes::extract::{Params, Shared};

const PER_PAGE: usize = 25;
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
    /// The cursor of a later page.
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
    /// For each tenant that has more, its name and the address of the next page.
    further: Vec<(String, String)>,
}

pub(super) async fn page(app: Shared, viewer: Viewer, Params(form): Params<Form>) -> Answer<Html<String>> {
    let shared = app.0.clone();
    app.query(async move |_| render(&shared, &viewer, form).await).await
}

async fn render(app: &App, viewer: &Viewer, mut form: Form) -> Answer<Html<String>> {
    form.q = form.q.trim().to_owned();
    let tenants = viewer.tenants(app, &form.tenant).await?;
    let filters = form.filters()?;
    let mut trails = Vec::new();
    if form.after.is_none() && form.q.len() >= SearchTrails::MIN_TRAIL_DIGITS {
        let search = SearchTrails {
            tenant: tenants.chosen.clone(),
            trail: Some(form.q.clone()),
            limit: limit(PER_PAGE),
            ..filters.clone()
        };
        trails.extend(viewer.call(app, search).await?.items);
    }
    let mut further = Vec::new();
    let shown = tenants.shown();
    for tenant in shown {
        let search = SearchTrails {
            tenant: Some(tenant.clone()),
            id: (!form.q.is_empty()).then(|| form.q.clone()),
            after: form.after.clone(),
            limit: limit(per_tenant(PER_PAGE, shown).max(2)),
            scan_limit: scan_limit(shown),
            ..filters.clone()
        };
        let page = viewer.call(app, search).await?;
        trails.extend(page.items);
        if page.next.is_some() {
            let next = Form { tenant: tenant.to_string(), after: page.next, ..form.clone() };
            let query = serde_urlencoded::to_string(next).map_err(Problem::bad_request)?;
            further.push((tenant.to_string(), format!("/ui/search?{query}")));
        }
    }
    TrailSummary::sort_and_dedup(&mut trails);
    let results = Results {
        frame: Frame::new("Search", Some(viewer)),
        now: viewer.call(app, GetInstance {}).await?.now,
        form,
        tenants: tenants.all,
        rows: trails.into_iter().map(Row::of).collect(),
        further,
    };
    Ok(Html(results.to_string()))
}

impl Form {
    /// A search that has only the form's filters set.
    fn filters(&self) -> Answer<SearchTrails> {
        Ok(SearchTrails {
            state: optional(&self.state, str::parse)?,
            problem: optional(&self.with, parse_problem)?,
            since: optional(&self.since, parse_time)?,
            until: optional(&self.until, parse_time)?,
            ..SearchTrails::default()
        })
    }
}

/// Parses a field of the form, unless it was left empty.
fn optional<T, E: ToString>(text: &str, parse: impl Fn(&str) -> Result<T, E>) -> Answer<Option<T>> {
    if text.is_empty() {
        return Ok(None);
    }
    parse(text).map(Some).map_err(Problem::bad_request)
}

fn parse_problem(name: &str) -> Result<ProblemKind, String> {
    match PROBLEM_FILTERS.iter().find(|filter| filter.name == name) {
        Some(filter) => Ok(filter.kind),
        None => Err(format!("`with` must be one of {}", PROBLEM_FILTERS.map(|filter| filter.name).join(", "))),
    }
}

/// A browser's field for a time leaves out the zone, so UTC is assumed.
fn parse_time(text: &str) -> Result<Timestamp, <Timestamp as std::str::FromStr>::Err> {
    text.parse().or_else(|_| format!("{text}Z").parse())
}
