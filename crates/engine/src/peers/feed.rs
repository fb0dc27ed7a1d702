//! Showing our logs to a peer.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use hopseal_api::peers::{Audience, Sight};
use hopseal_core::{AgentId, Hash, Hop, TrailId};
use hopseal_evidence::exchange::{Cursor, Heads, Page, PageRequest, Piece};
use hopseal_evidence::{Body, Record, merkle};
use hopseal_federation::Step;

use crate::blocking::off_runtime;
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::record_log::{PAGE, RecordLog};
use crate::logs::walk::Walk;

/// A page ends once it has about this many bytes. It is filled in runs short enough that one can't burst the limit.
const MAX_PAGE_BYTES: usize = 16 << 20;
const RUN: usize = 512;

/// See `Instance::heads`.
pub(crate) fn heads(engine: &Engine, audience: &Audience) -> Heads {
    let log = |log: &std::sync::Arc<RecordLog>| {
        Some((log.tenant.clone().filter(|tenant| audience.tenants.contains(tenant))?, log.raw.head().1))
    };
    let sight = Hash::of(&[serde_json::json!(audience.sight).to_string().as_bytes()]).short();
    let logs = engine.shared().logs().iter().filter_map(log).collect();
    Heads { endorsements: engine.shared().identity().endorsements(), sight, logs }
}

/// See `Instance::page`.
pub(crate) async fn page(engine: &Engine, audience: &Audience, request: PageRequest) -> Result<Page, Error> {
    let guard = engine.read_guard(Some(&request.tenant)).await?;
    let sight = audience.sight.clone();
    let log = engine.shared().tenant_log(&request.tenant).ok().filter(|_| audience.tenants.contains(&request.tenant));
    let log = log.ok_or_else(|| Error::NoSuchTenant(request.tenant.clone()))?;
    off_runtime(async move {
        let _guard = guard;
        let (size, checkpoint) = log.raw.head();
        let from = request.cursor.next.min(size);
        let (end, unsent) = request.cursor.within.unwrap_or((u64::MAX, 0));
        let range = from..end.clamp(from, size.min(from + PAGE));
        let mut wanted = match &sight {
            Sight::Replica => range.clone().collect(),
            Sight::Partner(agents) => visible_deliveries(&log, agents, &range).await?,
        };
        wanted.retain(|index| *index >= unsent);

        let no_splits = BTreeSet::new();
        let mut pieces = Vec::new();
        let mut bytes = 0;
        let mut walk = Walk::new(&log, &no_splits);
        let mut runs = wanted.chunks(RUN);
        while bytes < MAX_PAGE_BYTES
            && let Some(run) = runs.next()
        {
            let more = walk.take(run).await?;
            bytes += more.iter().map(weight).sum::<usize>();
            pieces.extend(more);
        }
        pieces.extend(walk.skip_to(size).await?);
        let cursor = match runs.next() {
            Some(run) => Cursor { next: from, within: Some((range.end, run[0])) },
            None => Cursor { next: range.end, within: None },
        };
        let consistency =
            log.raw.roots(&merkle::consistency_path(request.known_size, size).unwrap_or_default()).await?;
        Ok(Page { request, checkpoint, consistency, pieces, cursor })
    })
    .await
}

fn weight(piece: &Piece) -> usize {
    match piece {
        Piece::Leaf(leaf) => leaf.len(),
        Piece::Gap { hashes, .. } => size_of_val(&hashes[..]),
    }
}

/// The deliveries in `stretch` of the trails that a partner sees, and the earlier ones of trails that come into sight.
async fn visible_deliveries(
    log: &RecordLog,
    agents: &BTreeSet<AgentId>,
    range: &Range<u64>,
) -> Result<Vec<u64>, Error> {
    let indexes = Vec::from_iter(range.clone());
    let mut seen = HashSet::default();
    let mut begun_earlier = Vec::new();
    let note = |_, record: Record| {
        if let Body::Step { trail, number, .. } = record.body
            && seen.insert(trail.clone())
            && number > 0
        {
            begun_earlier.push(trail);
        }
    };
    log.each_record(&indexes, note).await?;
    let mut earlier = log.raw.lists(&begun_earlier.iter().map(|id| log.keys().trail(id)).collect::<Vec<_>>()).await?;
    for list in &mut earlier {
        list.retain(|index| *index < range.start);
    }

    // A trail's first record usually settles it, so the rest is read only where that didn't.
    let mut visibility = Visibility { agents, trails: HashMap::default() };
    for part in [0..1, 1..usize::MAX] {
        let undecided = begun_earlier
            .iter()
            .zip(&earlier)
            .filter(|(id, _)| !visibility.trails.get(*id).is_some_and(|trail| trail.is_visible));
        let mut indexes: Vec<_> =
            undecided.flat_map(|(_, list)| list.iter().take(part.end).skip(part.start)).copied().collect();
        indexes.sort_unstable();
        log.each_record(&indexes, |index, record| visibility.read(index, &record)).await?;
    }
    // The peer already has the earlier deliveries of a trail that was visible before this range.
    for trail in visibility.trails.values_mut().filter(|trail| trail.is_visible) {
        trail.deliveries.clear();
    }
    log.each_record(&indexes, |index, record| visibility.read(index, &record)).await?;

    let mut wanted: Vec<_> =
        visibility.trails.into_values().filter(|trail| trail.is_visible).flat_map(|trail| trail.deliveries).collect();
    wanted.sort_unstable();
    Ok(wanted)
}

struct Visibility<'a> {
    agents: &'a BTreeSet<AgentId>,
    trails: HashMap<TrailId, TrailVisibility>,
}

#[derive(Default)]
struct TrailVisibility {
    is_visible: bool,
    /// The held deliveries that would bring it into sight if they were placed.
    would_show: HashSet<u64>,
    deliveries: Vec<u64>,
}

impl Visibility<'_> {
    /// Only a placed hop counts. Otherwise a partner could read any trail by sending a hop that names it.
    fn read(&mut self, index: u64, record: &Record) {
        let Body::Step { trail, number, step, .. } = &record.body else { return };
        let state = self.trails.entry(trail.clone()).or_default();
        match step {
            Step::Delivered { delivery, decision, .. } => {
                state.deliveries.push(index);
                if !state.is_visible && names_any(delivery.hop(), self.agents) {
                    state.is_visible = decision.places();
                    state.would_show.insert(*number);
                }
            }
            Step::Redecided { of, decision } => state.is_visible |= decision.places() && state.would_show.contains(of),
            Step::Dismissed { .. } => {}
        }
    }
}

fn names_any(hop: &Hop, agents: &BTreeSet<AgentId>) -> bool {
    hop.opens()
        .iter()
        .flat_map(|opening| opening.agents().iter())
        .chain([hop.author()])
        .any(|agent| agents.contains(agent))
}
