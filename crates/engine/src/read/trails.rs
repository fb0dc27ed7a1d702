//! Reading one trail, or all that meet a query.

use std::collections::{BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use hopseal_api::peers::PeerStatus;
use hopseal_core::TrailId;

use super::parts::TrailParts;
use super::query::Query;
use super::scan::{Progress, Scan};
use super::stream::{Source, Streamed};
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::history::History;
use crate::logs::index;
use crate::logs::load::LoadedTrail;
use crate::logs::record_log::RecordLog;
use crate::peers::registry;

/// Steps start small, for a caller that wants the first few, and grow so that many trails share each block's reading.
const FIRST_STEP: usize = 64;
const LARGEST_STEP: usize = 16_384;
/// About how many records a trail has.
const RECORDS_PER_TRAIL: usize = 8;

/// The trails that meet a [`Query`]. As a [`Stream`], it ends after its first error.
pub struct Trails(Streamed<TrailReader>);

pub(crate) struct TrailReader {
    engine: Engine,
    query: Query,
    /// The logs that are left. They are listed at the first reading.
    logs: Option<VecDeque<Arc<RecordLog>>>,
    current: Option<CurrentLog>,
    /// The very large trail that is being given, and the number of the last part that was read.
    parts: Option<(TrailParts, usize)>,
    /// Read anew for each step.
    peers: Option<Vec<PeerStatus>>,
}

struct CurrentLog {
    scan: Scan,
    step: usize,
    /// How many more trails the query's limit allows.
    allowed: usize,
    last_given: Option<TrailId>,
}

/// See `Instance::trail`.
pub(crate) async fn trail(engine: &Engine, id: &TrailId) -> Result<Option<History>, Error> {
    let _guard = engine.read_guard(Some(&id.tenant)).await?;
    let loaded = engine.shared().home(&id.tenant).load(std::slice::from_ref(id), u64::MAX).await?.pop();
    let peers = registry::statuses(engine).await?;
    Ok(loaded.and_then(|loaded| loaded.into_history(&engine.shared().trust(), &peers)))
}

/// See `Instance::trails_starting_with`.
pub(crate) async fn trails_starting_with(engine: &Engine, digits: &str) -> Result<Vec<TrailId>, Error> {
    let digits = digits.to_ascii_lowercase();
    let whole_bytes = digits.get(..digits.len() & !1).and_then(|even| const_hex::decode(even).ok());
    let Some(bytes) = whole_bytes.filter(|bytes| bytes.len() <= 32) else { return Ok(Vec::new()) };
    let _guard = engine.read_guard(None).await?;
    let mut found = BTreeSet::new();
    for log in engine.shared().logs() {
        log.raw.each_list(&[index::TRAIL, &bytes].concat(), |key, _| found.extend(log.keys().trail_in(key))).await?;
    }
    Ok(found.into_iter().filter(|id| id.root.to_string().starts_with(&digits)).collect())
}

impl Trails {
    pub(crate) fn new(engine: &Engine, query: Query) -> Self {
        Self(Streamed::new(TrailReader::new(engine, query)))
    }

    /// The next trail, or `None` after the last. Nothing is lost if the call is dropped.
    pub async fn next(&mut self) -> Result<Option<History>, Error> {
        self.0.source().next().await
    }

    /// Passes over the remaining parts of the trail that was given last.
    pub fn skip_parts(&mut self) {
        self.0.source().skip_parts();
    }
}

impl Stream for Trails {
    type Item = Result<History, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(context)
    }
}

impl TrailReader {
    pub(crate) fn new(engine: &Engine, mut query: Query) -> Self {
        // With no cursor to keep valid, the order that reads least will do.
        query.by_latest = query.newest_first;
        Self { engine: engine.clone(), query, logs: None, current: None, parts: None, peers: None }
    }

    /// The next trail, whatever the query's concern and limit. The caller holds the maintenance lock.
    pub(crate) async fn next_loaded(&mut self) -> Result<Option<LoadedTrail>, Error> {
        loop {
            match self.advance().await? {
                Progress::Trail(_, loaded) => return Ok(Some(*loaded)),
                Progress::StepEnded { .. } => {}
                Progress::End => return Ok(None),
            }
        }
    }

    fn skip_parts(&mut self) {
        let last_given = self.current.as_ref().and_then(|current| current.last_given.as_ref());
        // A call that was dropped may have opened the next trail already.
        self.parts.take_if(|(parts, _)| Some(parts.id()) == last_given);
    }

    /// As [`Scan::advance`], over each log in turn.
    async fn advance(&mut self) -> Result<Progress, Error> {
        loop {
            let Some(current) = self.current.as_mut().filter(|current| current.allowed > 0) else {
                if self.start_next_log().await? {
                    continue;
                }
                return Ok(Progress::End);
            };
            match current.scan.advance(step_size(&self.query, current.step)).await? {
                Progress::End => self.current = None,
                progress @ Progress::StepEnded { .. } => {
                    current.step = LARGEST_STEP.min(4 * current.step);
                    self.peers = None;
                    return Ok(progress);
                }
                progress @ Progress::Trail(..) => return Ok(progress),
            }
        }
    }

    /// Says whether there is one.
    async fn start_next_log(&mut self) -> Result<bool, Error> {
        self.current = None;
        let shared = self.engine.shared();
        if self.logs.is_none() {
            shared.refresh(self.query.tenant.as_ref()).await?;
            self.logs = Some(match &self.query.tenant {
                Some(tenant) => [shared.home(tenant)].into(),
                None => shared.logs().into(),
            });
        }
        let logs = self.logs.get_or_insert_default();
        let Some(log) = logs.front().cloned() else { return Ok(false) };
        let scan = Scan::start(shared, log, self.query.clone(), None).await?;
        logs.pop_front();
        let allowed = self.query.limit.unwrap_or(usize::MAX);
        self.current = Some(CurrentLog { scan, step: FIRST_STEP, allowed, last_given: None });
        Ok(true)
    }

    /// The next part of the very large trail that is open, if there is one.
    async fn next_part(&mut self) -> Result<Option<History>, Error> {
        let Some((parts, last)) = &mut self.parts else { return Ok(None) };
        let Some(number) = parts.next_after(*last, self.query.only_held) else {
            self.parts = None;
            return Ok(None);
        };
        let history = parts.read_unguarded(number).await?;
        *last = number;
        Ok(Some(history))
    }

    /// Returns a trail that is whole, and opens one that has to be read part by part.
    fn open(&mut self, loaded: LoadedTrail) -> Option<History> {
        let scan = &self.current.as_ref()?.scan;
        let peers = self.peers.as_deref().unwrap_or_default();
        if loaded.is_whole() {
            return loaded.into_history(&scan.trust, peers);
        }
        self.parts = Some((TrailParts::new(&self.engine, &scan.log, loaded, &scan.trust, peers), 0));
        None
    }
}

impl Source for TrailReader {
    type Item = History;

    async fn next(&mut self) -> Result<Option<History>, Error> {
        loop {
            let _guard = self.engine.shared().maintenance.clone().read_owned().await;
            if self.peers.is_none() {
                self.peers = Some(registry::statuses(&self.engine).await?);
            }
            let history = match self.next_part().await? {
                Some(part) => Some(part),
                None => match self.advance().await? {
                    Progress::Trail(_, loaded) => self.open(*loaded),
                    Progress::StepEnded { .. } => None,
                    Progress::End => return Ok(None),
                },
            };
            if let (Some(history), Some(current)) = (history, &mut self.current)
                && self.query.is_raised_in(&history, &current.scan.trust)
            {
                if current.last_given.as_ref() != Some(&history.view.id) {
                    current.last_given = Some(history.view.id.clone());
                    current.allowed -= 1;
                }
                return Ok(Some(history));
            }
        }
    }
}

/// How many candidates make about `records` records. For held trails and for terms, a candidate is a whole trail.
fn step_size(query: &Query, records: usize) -> usize {
    let records = records.min(query.scan_limit.unwrap_or(usize::MAX));
    if query.only_held {
        records / RECORDS_PER_TRAIL
    } else if query.terms.is_empty() {
        records
    } else {
        records.min(LARGEST_STEP / RECORDS_PER_TRAIL)
    }
}
