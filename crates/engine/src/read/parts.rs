//! Reading a trail of any size in bounded memory: part by part, or as pages of its records.

use std::sync::Arc;

use foldhash::HashSet;
use hopseal_api::peers::{Heard, PeerStatus};
use hopseal_core::{Timestamp, TrailId, Trust};
use hopseal_evidence::Record;
use hopseal_federation::Parts;

use crate::engine::Engine;
use crate::error::Error;
use crate::logs::history::History;
use crate::logs::load::{LoadedTrail, Purpose, StepInfo};
use crate::logs::permits::Permits;
use crate::logs::record_log::RecordLog;
use crate::peers::registry;

/// One trail at one moment, to be read part by part. An ordinary trail has one part, which is all of it.
///
/// Each part takes about 32 MiB at most. Deliveries whose signature was checked come before the others.
/// A process keeps only one or two very large trails open at a time, so drop this when you are done.
pub struct TrailParts {
    engine: Engine,
    log: Arc<RecordLog>,
    id: TrailId,
    parts: Parts,
    steps: Vec<StepInfo>,
    /// All of its records, or none.
    records: Vec<(u64, Record)>,
    removed: Option<Timestamp>,
    peers: Vec<Heard>,
    _permits: Permits,
}

/// Some of a trail's records.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecordPage {
    /// The records in order, each with its index in the log.
    pub records: Vec<(u64, Record)>,
    /// The number of the next record, unless these are the last.
    pub next: Option<u64>,
}

/// See `Instance::trail_parts`.
pub(crate) async fn trail_parts(engine: &Engine, id: &TrailId) -> Result<Option<TrailParts>, Error> {
    let _guard = engine.read_guard(Some(&id.tenant)).await?;
    let log = engine.shared().home(&id.tenant);
    let loaded = log.load_some(std::slice::from_ref(id), u64::MAX, Purpose::Showing, &[]).await?.pop();
    let peers = registry::statuses(engine).await?;
    let loaded = loaded.filter(|loaded| !loaded.steps.is_empty() || loaded.removed().is_some());
    Ok(loaded.map(|loaded| TrailParts::new(engine, &log, loaded, &engine.shared().trust(), &peers)))
}

/// See `Instance::trail_records`.
pub(crate) async fn trail_records(
    engine: &Engine,
    id: &TrailId,
    from: u64,
    limit: usize,
) -> Result<Option<RecordPage>, Error> {
    let _guard = engine.read_guard(Some(&id.tenant)).await?;
    let log = engine.shared().home(&id.tenant);
    let Some(steps) = log.steps_of(id).await? else { return Ok(None) };
    let rest = usize::try_from(from).ok().and_then(|from| steps.get(from..)).unwrap_or_default();
    let (records, taken) = log.page(&rest[..rest.len().min(limit.max(1))]).await?;
    Ok(Some(RecordPage { records, next: (taken < rest.len()).then(|| from + taken as u64) }))
}

impl TrailParts {
    pub(crate) fn new(
        engine: &Engine,
        log: &Arc<RecordLog>,
        loaded: LoadedTrail,
        trust: &Trust,
        peers: &[PeerStatus],
    ) -> Self {
        Self {
            engine: engine.clone(),
            log: log.clone(),
            id: loaded.trail.id().clone(),
            removed: loaded.removed(),
            peers: loaded.heard(peers),
            parts: loaded.trail.into_parts(trust),
            steps: loaded.steps,
            records: loaded.records,
            _permits: loaded.permits,
        }
    }

    pub(crate) fn id(&self) -> &TrailId {
        &self.id
    }

    /// How many parts there are: at least one.
    pub fn count(&self) -> usize {
        self.parts.count()
    }

    /// The part that has the delivery with this number.
    pub fn containing(&self, delivery: u64) -> Option<usize> {
        self.parts.containing(delivery)
    }

    /// The first part with a hop whose hash starts with these hex digits.
    pub fn with_hash(&self, digits: &str) -> Option<usize> {
        self.parts.with_hash(&digits.to_ascii_lowercase())
    }

    /// The first part after `after` with a delivery that counts as held.
    pub fn next_holding(&self, after: usize) -> Option<usize> {
        self.parts.next_holding(after)
    }

    /// The part with this number, from 1.
    pub async fn read(&self, number: usize) -> Result<History, Error> {
        let _guard = self.engine.shared().maintenance.read().await;
        self.read_unguarded(number).await
    }

    /// The part after `after`, or with `only_held` the next that holds a delivery.
    pub(crate) fn next_after(&self, after: usize, only_held: bool) -> Option<usize> {
        if only_held { self.next_holding(after) } else { (after < self.count()).then_some(after + 1) }
    }

    /// For a caller that already keeps maintenance out.
    pub(crate) async fn read_unguarded(&self, number: usize) -> Result<History, Error> {
        let view = self.parts.view(number).ok_or_else(|| {
            Error::Invalid(format!("the trail has no part {number}; ask for one from 1 to {}", self.count()))
        })?;
        let records = if self.records.len() == self.steps.len() {
            self.records.clone()
        } else {
            let shown: HashSet<_> = view.branches.iter().flat_map(|on| on.deliveries()).map(|one| one.number).collect();
            let steps = self.steps.iter().filter(|step| shown.contains(&step.delivery));
            let indexes: Vec<_> = steps.map(|step| step.index).collect();
            let records = self.log.records(&indexes).await?;
            if records.len() < indexes.len() {
                return Err(Error::Unavailable(format!("retention removed trail {} meanwhile", view.id)));
            }
            records
        };
        let last_observed = self.steps.last().map(|step| step.observed);
        Ok(History { view, records, last_observed, removed: self.removed, peers: self.peers.clone() })
    }
}
