//! A task's timeline, once for each agent and signer that has a task with this id.

use askama::Template;
use axum::response::Html;
use hopseal_api::cards::{FindCardCheck, FoundCardCheck};
use hopseal_api::tasks::GetTask;
use hopseal_core::Tenant;
use hopseal_engine::a2a::card::Verdict;
use hopseal_engine::a2a::findings::{Finding, Kind};
use hopseal_engine::a2a::replay::{EventView, LinkBasis, Relation, TaskView};
use hopseal_engine::a2a::{AuditEvent, Detail, TaskState};
use hopseal_report::{Badge, count, moment};
use serde::Deserialize;

use super::frame::{Frame, encoded, hop_address, task_address};
use super::session::Viewer;
use crate::app::App;
use crate::problem::Problem;
use crate::routes::Answer;
use crate::routes::extract::{InTenant, Params, Shared};

const EVENTS_PER_PAGE: usize = 200;
const TIMELINES_PER_PAGE: usize = 10;
const LINKS: usize = 50;
/// How many records are read in search of an agent's card.
const CARD_SCAN_LIMIT: usize = 500;
/// A check that was stored this long after a task's last event still counts, since an import may store it later.
const CARD_GRACE: std::time::Duration = std::time::Duration::from_secs(60);
/// Members that have a place of their own on the page, or say nothing to a reader.
const NOT_LISTED: [&str; 10] =
    ["type", "task_id", "context_id", "agent", "from", "to", "principal", "principal_basis", "observed_at", "seq"];

#[derive(Deserialize)]
pub(super) struct Choice {
    id: String,
    /// How many timelines to skip.
    #[serde(default)]
    skip: usize,
    /// How many events of each to skip.
    #[serde(default)]
    from: usize,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage<'a> {
    frame: Frame,
    tenant: &'a Tenant,
    choice: &'a Choice,
    timelines: Vec<Timeline<'a>>,
    more_timelines: usize,
}

struct Timeline<'a> {
    task: &'a TaskView,
    card: FoundCardCheck,
    principals: Vec<&'a str>,
    events: Vec<Entry<'a>>,
    later_events: usize,
}

struct Entry<'a> {
    record: &'a EventView,
    headline: String,
    flags: Vec<Badge>,
    members: Vec<(&'a str, String)>,
}

pub(super) async fn page(
    app: Shared,
    viewer: Viewer,
    InTenant(tenant): InTenant,
    Params(choice): Params<Choice>,
) -> Answer<Html<String>> {
    let shared = app.0.clone();
    app.query(async move |_| render(&shared, &viewer, &tenant, &choice).await).await
}

async fn render(app: &App, viewer: &Viewer, tenant: &Tenant, choice: &Choice) -> Answer<Html<String>> {
    let request = GetTask { tenant: Some(tenant.clone()), task_id: choice.id.clone(), agent: None, attested_by: None };
    let tasks = viewer.call(app, request).await?.items;
    let mut timelines = Vec::new();
    for task in tasks.iter().skip(choice.skip).take(TIMELINES_PER_PAGE) {
        let card = card_check(app, viewer, tenant, task).await?;
        timelines.push(Timeline::of(task, card, choice.from));
    }
    if timelines.is_empty() {
        return Err(Problem::not_found());
    }
    let more_timelines = tasks.len() - choice.skip - timelines.len();
    let frame = Frame::new(format!("Task {}", choice.id), Some(viewer));
    Ok(Html(TaskPage { frame, tenant, choice, timelines, more_timelines }.to_string()))
}

/// The last check of the agent's card before the task's last event, or else the first after it.
async fn card_check(app: &App, viewer: &Viewer, tenant: &Tenant, task: &TaskView) -> Answer<FoundCardCheck> {
    let Some(last) = task.timeline.last() else { return Ok(FoundCardCheck { check: None, is_complete: true }) };
    let request = FindCardCheck {
        tenant: tenant.clone(),
        agent: task.agent.clone(),
        at: Some(last.at),
        stored_until: Some(last.stored_at.after(CARD_GRACE)),
        scan_limit: Some(CARD_SCAN_LIMIT),
    };
    viewer.call(app, request).await
}

fn card_badge(outcome: Verdict) -> Badge {
    let words = outcome.to_string().replace('_', " ");
    match outcome {
        Verdict::Valid => Badge::good(words),
        Verdict::Invalid | Verdict::Ambiguous => Badge::bad(words),
        _ => Badge::open(words),
    }
}

fn flag(finding: &Finding) -> Badge {
    Badge::bad(if finding.kind == Kind::Defect { "left a terminal state" } else { &finding.description })
}

fn state_name(state: TaskState) -> String {
    state.name().trim_start_matches("TASK_STATE_").to_lowercase().replace('_', " ")
}

impl<'a> Timeline<'a> {
    fn of(task: &'a TaskView, card: FoundCardCheck, from: usize) -> Self {
        let entry = |record: &'a EventView| {
            let own = task.findings.iter().filter(|finding| finding.hop.as_ref() == Some(&record.hash));
            Entry::of(record, own.map(flag).collect())
        };
        let mut seen = foldhash::HashSet::default();
        let principals = task.timeline.iter().filter_map(|record| record.principal.as_deref());
        Self {
            task,
            card,
            principals: principals.filter(|principal| seen.insert(*principal)).take(LINKS).collect(),
            events: task.timeline.iter().skip(from).take(EVENTS_PER_PAGE).map(entry).collect(),
            later_events: task.timeline.len().saturating_sub(from.saturating_add(EVENTS_PER_PAGE)),
        }
    }

    fn state(&self) -> String {
        self.task.states.last().copied().map_or_else(|| "no state on record".to_owned(), state_name)
    }
}

impl<'a> Entry<'a> {
    fn of(record: &'a EventView, mut flags: Vec<Badge>) -> Self {
        let detail = AuditEvent::from_event(&record.event).detail;
        let headline = headline(record, &detail);
        match detail {
            Detail::Approval { inferred: true, .. } => flags.push(Badge::open("inferred, not reported")),
            Detail::Approval { .. } => flags.push(Badge::good("reported")),
            Detail::Card { outcome, .. } => flags.push(card_badge(outcome)),
            _ => {}
        }
        if record.provenance > hopseal_core::BranchStatus::Confirmed {
            flags.push(Badge::status(record.provenance));
        }
        let members = record.event.members().filter(|(key, _)| !NOT_LISTED.contains(key));
        Self { record, headline, flags, members: members.map(|(key, value)| (key, value.to_string())).collect() }
    }

    /// Whether the member is a digest, a trace or the like, which the page hides because a person can't read it.
    fn is_opaque(key: &str) -> bool {
        key.ends_with("digest") || matches!(key, "traceparent" | "credential" | "capture" | "agent_time")
    }
}

/// The replay may rule that a signed transition is a defect or only a request, so its `kind` overrides the event's own.
fn headline(record: &EventView, detail: &Detail) -> String {
    if let Some(to) = record.to {
        let change = match record.from {
            Some(from) => format!("{} → {}", state_name(from), state_name(to)),
            None => format!("→ {}", state_name(to)),
        };
        return if record.kind == "defect" { format!("defect: {change}") } else { change };
    }
    match detail {
        Detail::Reference { to } => format!("refers to task {to}"),
        _ if record.kind == "request" => "request".to_owned(),
        _ => record.event.kind().to_owned(),
    }
}

fn relation_words(relation: Relation) -> &'static str {
    match relation {
        Relation::Before => "Led to this",
        Relation::After => "Followed from this",
        Relation::Related => "Related",
    }
}

fn basis_words(basis: LinkBasis) -> &'static str {
    match basis {
        LinkBasis::Branch => "branch",
        LinkBasis::Reference => "reference",
        LinkBasis::Context => "same context",
        LinkBasis::Trace => "same trace",
    }
}
