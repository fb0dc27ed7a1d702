//! Finding, reading and drawing trails.

use std::cmp::Reverse;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hopseal_api::trails::{
    DrawTrail, Drawing, DrawingFormat, GetTrail, ListRecords, ListTrails, ListedTrail, Order, ReadTrails,
    RecordedChange, RenderTrail, RenderedTrail, TrailHtml, TrailRecord, TrailSize,
};
use hopseal_api::{Error, Items, Page};
use hopseal_core::{Hop, Tenant, TrailId};
use hopseal_engine::a2a::Search;
use hopseal_engine::{Field, History, Instance, Query, TrailParts};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Dismissal, Step};
use hopseal_report::{Focus, Links, Story};

use super::{Call, Execute, position_after};
use crate::lookup::{find_trail, find_trails};

impl Execute for ListTrails {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let state = self.state.as_deref().and_then(|state| state.parse().ok());
        let search = Search {
            task: self.task_id,
            context: self.context_id,
            trace: self.trace,
            principal: self.principal,
            agent: self.agent,
            state,
            kind: self.kind,
            ..Search::default()
        };
        let mut terms = call.instance.stored_forms(&self.tenant, &search);
        if let Some(text) = self.state {
            // An event's `to` needn't be a task state, or be spelt as A2A does.
            match terms.iter_mut().find(|(field, _)| *field == Field::State) {
                Some((_, spellings)) => spellings.push(text),
                None => terms.insert(0, (Field::State, vec![text])),
            }
        }
        let mut query = Query::default().observed(self.since, self.until).status(self.status);
        for (field, forms) in terms {
            query = query.with_any(field, forms);
        }
        if self.order == Order::Newest {
            query = query.newest_first();
        }
        let after = self.after.map(|after| after.parse()).transpose()?;
        let page = call.instance.list(&self.tenant, &query, after, self.limit.get(), |_| true).await?;
        let items = page.trails.into_iter().map(|history| listed(history, self.events)).collect();
        Ok(Page { items, next: page.next.map(|next| next.to_string()) })
    }
}

impl Execute for GetTrail {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let parts = open(&call.instance, TrailId { tenant: self.tenant, root: self.trail }).await?;
        Ok(parts.read(self.part.unwrap_or(1)).await?.into_answer(self.events))
    }
}

impl Execute for ReadTrails {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let Self { tenant, trail, latest, part, events } = self;
        let answer = move |history: History| history.into_answer(events);
        let ids = match (trail, latest) {
            (Some(digits), None) => find_trails(&call, &digits, tenant.as_ref()).await?,
            (None, Some(count)) => latest_trails(&call, tenant, count.get()).await?,
            (None, None) if part.is_none() => {
                return Ok(Items::new(call.trails(tenant, Query::default()).map_ok(answer)));
            }
            (None, None) => return Err(Error::invalid("`part` needs `trail` or `latest`")),
            (Some(_), Some(_)) => return Err(Error::invalid("give `trail` or `latest`, not both")),
        };
        let histories = stream::iter(ids).flat_map(move |id| parts_of(call.instance.clone(), id, part));
        Ok(Items::new(histories.map_ok(answer)))
    }
}

impl Execute for ListRecords {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let id = TrailId { tenant: self.tenant, root: self.trail };
        let page = call.instance.trail_records(&id, position_after(self.after.as_deref())?, self.limit.get()).await?;
        let page = page.ok_or(hopseal_engine::Error::NoSuchTrail(id))?;
        let items = page.records.into_iter().filter_map(record).collect();
        Ok(Page { items, next: page.next.map(|next| (next - 1).to_string()) })
    }
}

impl Execute for DrawTrail {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let id = match &self.trail {
            Some(digits) => find_trail(&call, digits, self.tenant.as_ref()).await?,
            None => only_trail(&call, self.tenant).await?,
        };
        let history = drawable(&call.instance, id, self.part.unwrap_or(1)).await?;
        let story = Story::new(&history.view, &history.records);
        let drawing = story.draw(if self.all { Focus::All } else { Focus::Start });
        let text = match self.format {
            DrawingFormat::Svg => drawing.svg(),
            DrawingFormat::Mermaid => drawing.mermaid(),
        };
        Ok(Drawing { text, part: history.view.part })
    }
}

impl Execute for RenderTrail {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let id = TrailId { tenant: self.tenant.clone(), root: self.trail };
        let parts = open(&call.instance, id.clone()).await?;
        let history = parts.read(part_to_render(&self, &parts)).await?;
        let view = &history.view;
        let story = Story::new(view, &history.records);
        let chosen = self.hop.as_deref().and_then(|hop| story.find(hop));
        let html = if history.removed.is_some() {
            None
        } else {
            let focus = self.at.map(Focus::Delivery).or(self.branch.map(Focus::Branch)).unwrap_or_default();
            let links = view.part.map_or(Links::Page, |part| Links::PageOfPart(part.number));
            Some(fragments(&story.draw_choosing(focus, chosen), links))
        };
        let mut deliveries = view.branches.iter().flat_map(|branch| branch.deliveries());
        Ok(RenderedTrail {
            status: view.status,
            total: view.totals(),
            part: view.part,
            removed: history.removed,
            task_ids: task_ids(&history, chosen),
            chosen: deliveries.find(|delivery| Some(delivery.number) == chosen).cloned(),
            key: call.instance.log_of(&id).map(|_| call.instance.key()),
            html,
            id,
        })
    }
}

/// The part that has the chosen hop, or else the one that was asked for, or else the one that has `at`.
fn part_to_render(request: &RenderTrail, parts: &TrailParts) -> usize {
    let hop = request.hop.as_deref().unwrap_or_default().trim().trim_start_matches('#');
    if !hop.is_empty() {
        let by_number = hop.parse().ok().and_then(|number| parts.containing(number));
        if let Some(part) = by_number.or_else(|| parts.with_hash(hop)) {
            return part;
        }
    }
    request.part.or_else(|| parts.containing(request.at?)).unwrap_or(1)
}

fn fragments(drawing: &hopseal_report::Drawing<'_>, links: Links) -> TrailHtml {
    TrailHtml {
        concerns: drawing.concerns(links).map(|concerns| concerns.to_string()),
        graph: drawing.figure(links).to_string(),
        is_folded: drawing.is_folded(),
        branches: drawing.branches(links).to_string(),
        details: drawing.details(links).map(|details| details.to_string()),
        close_href: drawing.unchosen(),
    }
}

/// The first few tasks in the accepted hops, starting with the chosen hop's.
fn task_ids(history: &History, chosen: Option<u64>) -> Vec<String> {
    let accepted = || history.view.branches.iter().flat_map(|branch| &branch.hops).map(|hop| hop.number);
    let numbers = accepted().filter(|number| Some(*number) == chosen).chain(accepted());
    let ids = numbers.filter_map(|number| task_id_of(history.delivery(number)?.hop()));
    let mut seen = foldhash::HashSet::default();
    ids.filter(|id| seen.insert(*id)).take(RenderedTrail::MAX_TASKS).map(str::to_owned).collect()
}

pub(super) fn task_id_of(hop: &Hop) -> Option<&str> {
    let [_, task_id, ..] = hop.searchable();
    task_id
}

async fn open(instance: &Instance, id: TrailId) -> Result<TrailParts, Error> {
    Ok(instance.trail_parts(&id).await?.ok_or(hopseal_engine::Error::NoSuchTrail(id))?)
}

/// One part of a trail, or with `None` each in turn.
pub(super) fn parts_of(
    instance: Instance,
    id: TrailId,
    only: Option<usize>,
) -> impl Stream<Item = Result<History, Error>> + Send {
    let read_each = move |parts: TrailParts| {
        let numbers = only.map_or(1..=parts.count(), |number| number..=number);
        stream::try_unfold((parts, numbers), async |(parts, mut numbers)| {
            let Some(number) = numbers.next() else { return Ok(None) };
            Ok(Some((parts.read(number).await?, (parts, numbers))))
        })
    };
    stream::once(async move { open(&instance, id).await }).map_ok(read_each).try_flatten()
}

/// One part of a trail that still has its records.
pub(super) async fn drawable(instance: &Instance, id: TrailId, part: usize) -> Result<History, Error> {
    let history = open(instance, id).await?.read(part).await?;
    match history.removed {
        Some(when) => Err(Error::not_found(format!(
            "retention removed trail {} at {when}; `hopseal report --bundle` reads its archive",
            history.view.id
        ))),
        None => Ok(history),
    }
}

async fn only_trail(call: &Call, tenant: Option<Tenant>) -> Result<TrailId, Error> {
    let mut ids = latest_trails(call, tenant, 2).await?;
    match (ids.pop(), ids.is_empty()) {
        (Some(id), true) => Ok(id),
        (Some(_), false) => Err(Error::invalid("there are several trails; name one, as `hopseal show` lists them")),
        (None, _) => Err(Error::not_found("no trail is on record")),
    }
}

/// The trails that were written to last, oldest first.
async fn latest_trails(call: &Call, tenant: Option<Tenant>, count: usize) -> Result<Vec<TrailId>, Error> {
    let mut latest = Vec::new();
    for scope in call.scopes(tenant) {
        let mut trails =
            call.instance.trails(Query::default().tenant(scope).newest_first().at_most_per_log(count).in_parts());
        while let Some(history) = trails.next().await? {
            trails.skip_parts();
            latest.push((history.last_observed, history.view.id));
            latest.sort_by_key(|(observed, _)| Reverse(*observed));
            latest.truncate(count);
        }
    }
    Ok(latest.into_iter().rev().map(|(_, id)| id).collect())
}

fn listed(history: History, events: bool) -> ListedTrail {
    let Some(part) = history.view.part else { return ListedTrail::Whole(history.into_answer(events)) };
    let History { view, peers, .. } = history;
    let summary = TrailSize { parts: part.of, total: part.total };
    ListedTrail::Summarised { id: view.id, status: view.status, empty_branches: view.empty_branches, summary, peers }
}

fn record((index, record): (u64, Record)) -> Option<TrailRecord> {
    let Body::Step { number, step, remark, .. } = record.body else { return None };
    let change = match step {
        Step::Delivered { delivery, decision, .. } => {
            let hop = delivery.hop();
            let branch = delivery.branch().clone();
            RecordedChange::Delivered { hash: hop.hash(), branch, hop: hop.to_string(), event: hop.event(), decision }
        }
        Step::Redecided { of, decision } => RecordedChange::Redecided { of, decision },
        Step::Dismissed { of, how: Dismissal::Expired, .. } => RecordedChange::Expired { of },
        Step::Dismissed { of, how: Dismissal::Discarded, .. } => RecordedChange::Discarded { of, remark },
    };
    Some(TrailRecord { number, index, observed: record.observed, submitter: record.submitter, change })
}
