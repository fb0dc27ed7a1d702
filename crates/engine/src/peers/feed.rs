//! Showing our logs to a peer.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use hopseal_core::{AgentId, Hash, Hop, TrailId};
use hopseal_evidence::exchange::{Cursor, Heads, Page, PageRequest, Piece};
use hopseal_evidence::{Body, Record, merkle};
use hopseal_federation::Step;

use super::{Audience, Sight};
use crate::book::{Book, PAGE};
use crate::pipeline::off_runtime;
use crate::walk::Walk;
use crate::{Error, Instance};

/// A page ends once it has about this many bytes. It is filled in runs short enough that one can't burst the limit.
const PAGE_BYTES: usize = 16 << 20;
const RUN: usize = 512;

impl Instance {
    /// The logs that this audience may read, with their checkpoints.
    pub fn heads(&self, audience: &Audience) -> Heads {
        let log = |book: &std::sync::Arc<Book>| {
            Some((book.tenant.clone().filter(|tenant| audience.tenants.contains(tenant))?, book.log.head().1))
        };
        let sight = Hash::of(&[serde_json::json!(audience.sight).to_string().as_bytes()]).short();
        let logs = self.shared().books().iter().filter_map(log).collect();
        Heads { endorsements: self.shared().identity().endorsements(), sight, logs }
    }

    /// The next records that this audience may see. Another tenant's log looks like one that doesn't exist.
    pub async fn page(&self, audience: &Audience, request: PageRequest) -> Result<Page, Error> {
        let (reading, sight) = (self.reading(Some(&request.tenant)).await?, audience.sight.clone());
        let book = self.shared().book(&request.tenant).ok().filter(|_| audience.tenants.contains(&request.tenant));
        let book = book.ok_or_else(|| Error::NoSuchTenant(request.tenant.clone()))?;
        off_runtime(async move {
            let _reading = reading;
            let (size, checkpoint) = book.log.head();
            let from = request.cursor.next.min(size);
            let (end, unsent) = request.cursor.within.unwrap_or((u64::MAX, 0));
            let stretch = from..end.clamp(from, size.min(from + PAGE));
            let mut wanted = match &sight {
                Sight::Replica => stretch.clone().collect(),
                Sight::Partner(agents) => in_sight(&book, agents, &stretch).await?,
            };
            wanted.retain(|index| *index >= unsent);

            let (no_splits, mut pieces, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
            let (mut walk, mut runs) = (Walk::new(&book, &no_splits), wanted.chunks(RUN));
            while bytes < PAGE_BYTES
                && let Some(run) = runs.next()
            {
                let more = walk.take(run).await?;
                bytes += more.iter().map(weight).sum::<usize>();
                pieces.extend(more);
            }
            pieces.extend(walk.skip_to(size).await?);
            let cursor = match runs.next() {
                Some(run) => Cursor { next: from, within: Some((stretch.end, run[0])) },
                None => Cursor { next: stretch.end, within: None },
            };
            let consistency =
                book.log.roots(&merkle::consistency_path(request.known_size, size).unwrap_or_default()).await?;
            Ok(Page { request, checkpoint, consistency, pieces, cursor })
        })
        .await
    }
}

fn weight(piece: &Piece) -> usize {
    match piece {
        Piece::Leaf(leaf) => leaf.len(),
        Piece::Gap { hashes, .. } => size_of_val(&hashes[..]),
    }
}

/// The deliveries in `stretch` of the trails that a partner sees, and the earlier ones of trails that come into sight.
async fn in_sight(book: &Book, agents: &BTreeSet<AgentId>, stretch: &Range<u64>) -> Result<Vec<u64>, Error> {
    let indexes = Vec::from_iter(stretch.clone());
    let (mut seen, mut begun_earlier) = (HashSet::default(), Vec::new());
    let note = |_, record: Record| {
        if let Body::Step { trail, number, .. } = record.body
            && seen.insert(trail.clone())
            && number > 0
        {
            begun_earlier.push(trail);
        }
    };
    book.each_record(&indexes, note).await?;
    let mut earlier = book.log.lists(&begun_earlier.iter().map(|id| book.keys().trail(id)).collect::<Vec<_>>()).await?;
    earlier.iter_mut().for_each(|list| list.retain(|index| *index < stretch.start));

    // A trail's first record usually settles it, so the rest is read only where that didn't.
    let mut watch = Watch { agents, trails: HashMap::default() };
    for part in [0..1, 1..usize::MAX] {
        let undecided = begun_earlier
            .iter()
            .zip(&earlier)
            .filter(|(id, _)| !watch.trails.get(*id).is_some_and(|trail| trail.is_seen));
        let mut indexes: Vec<_> =
            undecided.flat_map(|(_, list)| list.iter().take(part.end).skip(part.start)).copied().collect();
        indexes.sort_unstable();
        book.each_record(&indexes, |index, record| watch.read(index, &record)).await?;
    }
    watch.trails.values_mut().filter(|trail| trail.is_seen).for_each(|trail| trail.deliveries.clear());
    book.each_record(&indexes, |index, record| watch.read(index, &record)).await?;

    let mut wanted: Vec<_> =
        watch.trails.into_values().filter(|trail| trail.is_seen).flat_map(|trail| trail.deliveries).collect();
    wanted.sort_unstable();
    Ok(wanted)
}

struct Watch<'a> {
    agents: &'a BTreeSet<AgentId>,
    trails: HashMap<TrailId, Watched>,
}

#[derive(Default)]
struct Watched {
    is_seen: bool,
    /// The held deliveries that would bring it into sight if they were placed.
    would_show: HashSet<u64>,
    deliveries: Vec<u64>,
}

impl Watch<'_> {
    /// Only a placed hop counts. Otherwise a partner could read any trail by sending a hop that names it.
    fn read(&mut self, index: u64, record: &Record) {
        let Body::Step { trail, number, step, .. } = &record.body else { return };
        let watched = self.trails.entry(trail.clone()).or_default();
        match step {
            Step::Delivered { delivery, decision, .. } => {
                watched.deliveries.push(index);
                if !watched.is_seen && names_any(delivery.hop(), self.agents) {
                    watched.is_seen = decision.places();
                    watched.would_show.insert(*number);
                }
            }
            Step::Redecided { of, decision } => watched.is_seen |= decision.places() && watched.would_show.contains(of),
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
