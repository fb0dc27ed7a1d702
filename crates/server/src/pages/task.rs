//! A task's timeline, as each agent that has a task of this id tells it.

use askama::Template;
use axum::response::Html;
use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::a2a::card::Verdict;
use hopseal_engine::a2a::findings::{Finding, Kind};
use hopseal_engine::a2a::replay::{LinkBasis, Recorded, Relation, TaskHistory};
use hopseal_engine::a2a::{AuditEvent, Change, Detail, TaskState};
use hopseal_engine::{Field, History, Instance, Query};
use hopseal_report::{Badge, count, moment};
use serde::Deserialize;

use super::frame::{Frame, encoded, hop_address, task_address};
use super::session::Viewer;
use crate::problem::Problem;
use crate::routes::Answer;
use crate::routes::extract::{InTenant, Params, Shared};

const EVENTS_PER_PAGE: usize = 200;
const TELLINGS_PER_PAGE: usize = 10;
const LINKS: usize = 50;
/// How many records are read in search of an agent's card.
const EFFORT: usize = 500;
/// A card that was stored this long after a task still counts, as one of the same capture may be.
const CARD_GRACE: std::time::Duration = std::time::Duration::from_secs(60);
/// Members that have a place of their own on the page, or say nothing to a reader.
const NOT_LISTED: [&str; 10] =
    ["type", "task_id", "context_id", "agent", "from", "to", "principal", "principal_basis", "observed_at", "seq"];

#[derive(Deserialize)]
pub(super) struct Choice {
    id: String,
    /// How many tellings, and how many events of each, to pass over.
    #[serde(default)]
    skip: usize,
    #[serde(default)]
    from: usize,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage<'a> {
    frame: Frame,
    tenant: &'a Tenant,
    choice: &'a Choice,
    tellings: Vec<Telling<'a>>,
    more_tellings: usize,
}

struct Telling<'a> {
    task: &'a TaskHistory,
    card: Option<Card>,
    principals: Vec<&'a str>,
    events: Vec<Entry<'a>>,
    later_events: usize,
}

struct Entry<'a> {
    record: &'a Recorded,
    headline: String,
    flags: Vec<Badge>,
    members: Vec<(&'a str, String)>,
}

struct Card {
    badge: Badge,
    kid: Option<String>,
    at: Timestamp,
    href: String,
}

pub(super) async fn page(
    app: Shared,
    viewer: Viewer,
    InTenant(tenant): InTenant,
    Params(choice): Params<Choice>,
) -> Answer<Html<String>> {
    app.query(async move |instance| {
        let (tasks, mut tellings) = (instance.task(Some(&tenant), &choice.id).await?, Vec::new());
        for task in tasks.iter().skip(choice.skip).take(TELLINGS_PER_PAGE) {
            tellings.push(Telling::of(task, card(&instance, &tenant, task).await?, choice.from));
        }
        if tellings.is_empty() {
            return Err(Problem::not_found());
        }
        let more_tellings = tasks.len() - choice.skip - tellings.len();
        let frame = Frame::new(format_args!("Task {}", choice.id), Some(&viewer));
        Ok(Html(TaskPage { frame, tenant: &tenant, choice: &choice, tellings, more_tellings }.to_string()))
    })
    .await
}

/// The last check of the agent's card before the task's last event, or else the first after it.
async fn card(instance: &Instance, tenant: &Tenant, task: &TaskHistory) -> Answer<Option<Card>> {
    let Some(last) = task.timeline.last() else { return Ok(None) };
    let query = Query::default().with(Field::Type, "card").with(Field::Agent, &task.agent).latest_first();
    let query = query.observed(None, Some(last.stored_at.after(CARD_GRACE))).scan_limit(EFFORT);
    let has_card = |history: &History| cards_in(history, &task.agent).next().is_some();
    let page = instance.list(tenant, &query, None, EFFORT, has_card).await?;
    let cards = page.trails.iter().flat_map(|history| cards_in(history, &task.agent));
    Ok(cards.min_by_key(|card| (card.at > last.at(), card.at.millis().abs_diff(last.at().millis()))))
}

fn cards_in<'a>(history: &'a History, agent: &'a str) -> impl Iterator<Item = Card> {
    history.view.branches.iter().flat_map(|branch| &branch.hops).filter_map(move |accepted| {
        let hop = history.delivery(accepted.number)?.hop();
        let event = Field::Type.matches(hop, "card").then(|| AuditEvent::from_event(&hop.event()))?;
        let Detail::Card { outcome, kid, .. } = &event.detail else { return None };
        (event.agent.as_deref().unwrap_or(hop.author().as_str()) == agent).then(|| Card {
            badge: card_badge(*outcome),
            kid: kid.as_deref().map(str::to_owned),
            at: event.observed_at.unwrap_or(hop.claimed_time()),
            href: hop_address(&history.view.id, accepted.number),
        })
    })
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

impl<'a> Telling<'a> {
    fn of(task: &'a TaskHistory, card: Option<Card>, from: usize) -> Self {
        let findings = task.findings();
        let entry = |record: &'a Recorded| {
            let own = findings.iter().filter(|finding| finding.hop.as_ref() == Some(&record.hop));
            Entry::of(record, own.map(flag).collect())
        };
        let mut seen = foldhash::HashSet::default();
        let principals = task.timeline.iter().filter_map(|record| record.event.caller.principal.as_deref());
        Self {
            task,
            card,
            principals: principals.filter(|principal| seen.insert(*principal)).take(LINKS).collect(),
            events: task.timeline.iter().skip(from).take(EVENTS_PER_PAGE).map(entry).collect(),
            later_events: task.timeline.len().saturating_sub(from.saturating_add(EVENTS_PER_PAGE)),
        }
    }

    fn state(&self) -> String {
        self.task.states().pop().map_or_else(|| "no state on record".to_owned(), state_name)
    }
}

impl<'a> Entry<'a> {
    fn of(record: &'a Recorded, mut flags: Vec<Badge>) -> Self {
        let moved = |Change { from, to, .. }: &Change| match from {
            Some(from) => format!("{} → {}", state_name(*from), state_name(*to)),
            None => format!("→ {}", state_name(*to)),
        };
        let headline = match &record.event.detail {
            Detail::Transition(change) => moved(change),
            Detail::Defect(change) => format!("defect: {}", moved(change)),
            Detail::Reference { to } => format!("refers to task {to}"),
            Detail::Request => "request".to_owned(),
            _ => record.raw.kind().to_owned(),
        };
        match record.event.detail {
            Detail::Approval { inferred: true, .. } => flags.push(Badge::open("inferred, not reported")),
            Detail::Approval { .. } => flags.push(Badge::good("reported")),
            Detail::Card { outcome, .. } => flags.push(card_badge(outcome)),
            _ => {}
        }
        if record.provenance > hopseal_core::BranchStatus::Confirmed {
            flags.push(Badge::status(record.provenance));
        }
        let members = record.raw.members().filter(|(key, _)| !NOT_LISTED.contains(key));
        Self { record, headline, flags, members: members.map(|(key, value)| (key, value.to_string())).collect() }
    }

    /// Digests and traces, which are there to be compared and not read.
    fn is_opaque(key: &str) -> bool {
        key.ends_with("digest") || matches!(key, "traceparent" | "credential" | "capture" | "agent_time")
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
