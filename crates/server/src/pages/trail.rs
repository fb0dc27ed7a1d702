//! One trail: its graph, the chosen hop, and its evidence.

use askama::Template;
use axum::http::{HeaderValue, header};
use axum::response::Html;
use hopseal_api::evidence::Export;
use hopseal_core::{Timestamp, TrailId, Verdict};
use hopseal_engine::{History, TrailParts};
use hopseal_evidence::VerifierKey;
use hopseal_federation::DeliveryView;
use hopseal_report::{Badge, Drawing, Focus, Links, Story, count, moment};
use serde::Deserialize;

use super::frame::{Frame, relative, task_address, trail_address};
use super::peers::{self, Standing};
use super::session::Viewer;
use crate::problem::Problem;
use crate::routes::extract::{InTrail, Params, Shared};
use crate::routes::{Answer, operations};

const TASKS: usize = 8;

#[derive(Deserialize)]
pub(super) struct Choice {
    /// A delivery's number, or the start of a hop's hash.
    hop: Option<String>,
    at: Option<u64>,
    branch: Option<usize>,
    part: Option<usize>,
}

impl Choice {
    /// The part that has the chosen hop, or else the one that was asked for.
    fn part(&self, parts: &TrailParts) -> usize {
        let hop = self.hop.as_deref().map(|hop| hop.trim().trim_start_matches('#')).filter(|hop| !hop.is_empty());
        let with_hop = hop.and_then(|hop| {
            hop.parse().ok().and_then(|number| parts.containing(number)).or_else(|| parts.with_hash(hop))
        });
        with_hop.or(self.part).or_else(|| parts.containing(self.at?)).unwrap_or(1)
    }
}

#[derive(Template)]
#[template(path = "trail.html")]
struct TrailPage<'a> {
    frame: Frame,
    now: Timestamp,
    history: &'a History,
    address: String,
    drawing: Drawing<'a>,
    links: Links,
    chosen: Option<&'a DeliveryView>,
    /// What was asked for as a hop, if the trail has none such.
    not_found: Option<String>,
    may_discard: bool,
    /// The first few tasks that it tells of, with their addresses.
    tasks: Vec<(&'a str, String)>,
    /// The key that checks its bundle; `None` if it can't have one.
    key: Option<VerifierKey>,
    peers: Vec<Standing>,
}

pub(super) async fn page(
    app: Shared,
    viewer: Viewer,
    InTrail(id): InTrail,
    Params(choice): Params<Choice>,
) -> Answer<Html<String>> {
    let peers = peers::standings(&app, &viewer, std::slice::from_ref(&id.tenant)).await?;
    app.query(async move |instance| {
        let parts = instance.trail_parts(&id).await?.ok_or_else(Problem::not_found)?;
        let history = parts.read(choice.part(&parts)).await?;
        let story = Story::new(&history.view, &history.records);
        let number = choice.hop.as_deref().and_then(|hop| story.find(hop));
        let focus = choice.at.map(Focus::Delivery).or(choice.branch.map(Focus::Branch)).unwrap_or_default();
        let chosen = deliveries(&history).find(|delivery| Some(delivery.number) == number);
        let is_listed =
            |held: &DeliveryView| held.decision.verdict() == Verdict::Quarantine && held.dismissed.is_none();
        let page = TrailPage {
            frame: Frame::new(format_args!("Trail {}", id.root.short()), Some(&viewer)),
            now: instance.now(),
            history: &history,
            address: trail_address(&id),
            drawing: story.draw_choosing(focus, number),
            links: history.view.part.map_or(Links::Page, |part| Links::PageOfPart(part.number)),
            chosen,
            not_found: choice.hop.filter(|_| number.is_none()),
            may_discard: viewer.is_admin() && chosen.is_some_and(is_listed),
            tasks: tasks(&history, number),
            key: instance.log_of(&id).map(|_| instance.key()),
            peers,
        };
        Ok(Html(page.to_string()))
    })
    .await
}

pub(super) async fn bundle(app: Shared, viewer: Viewer, version: axum::http::Version, InTrail(id): InTrail) -> Answer {
    let disposition = HeaderValue::try_from(format!("attachment; filename=\"{}\"", file_name(&id)));
    let export = Export { trail: Some(id.root.to_string()), ..Export::new(id.tenant) };
    let mut response = operations::download(&app, &viewer.caller, version, export).await?;
    if let Ok(disposition) = disposition {
        response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition);
    }
    Ok(response)
}

fn file_name(id: &TrailId) -> String {
    format!("trail-{}.jsonl", id.root.short())
}

fn deliveries(history: &History) -> impl Iterator<Item = &DeliveryView> {
    history.view.branches.iter().flat_map(|branch| branch.deliveries())
}

/// The chosen hop's task comes first. Only accepted hops make a task.
fn tasks(history: &History, chosen: Option<u64>) -> Vec<(&str, String)> {
    let accepted = || history.view.branches.iter().flat_map(|branch| &branch.hops).map(|hop| hop.number);
    let numbers = accepted().filter(|number| Some(*number) == chosen).chain(accepted());
    let mut seen = foldhash::HashSet::default();
    let ids =
        numbers.filter_map(|number| history.delivery(number)?.hop().searchable()[1]).filter(|id| seen.insert(*id));
    ids.take(TASKS).map(|id| (id, task_address(&history.view.id.tenant, id))).collect()
}
