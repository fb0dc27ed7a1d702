//! Decisions as they become durable. They are read from the log, so a follower that is slow or away misses none.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use foldhash::HashMap;
use futures_util::Stream;
use hopseal_api::deliveries::{self as api, Change};
use hopseal_core::{AgentId, Branch, Decision, Delivery, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Dismissal, Step};

use super::stream::{Source, Streamed};
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::load::Purpose;
use crate::logs::record_log::RecordLog;

const BATCH: u64 = 2048;
/// A batch ends once it has fetched about this much of earlier deliveries, which its later steps are about.
const EARLIER_BYTES: usize = 16 << 20;
const POLL: std::time::Duration = std::time::Duration::from_millis(100);

/// One decision in a tenant's log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decided {
    /// Its record's index in the log.
    pub index: u64,
    /// What happened to the delivery.
    pub change: Change,
    /// The hop's content hash.
    pub hash: Hash,
    /// The hop's trail.
    pub trail: TrailId,
    /// Where it was delivered.
    pub branch: Branch,
    /// Who it says signed it.
    pub author: AgentId,
    /// The decision; for a dismissal, the one that stood.
    pub decision: Decision,
    /// The delivery's number in its trail.
    pub number: u64,
    /// When this was recorded.
    pub observed: Timestamp,
    /// On whose account.
    pub submitter: Submitter,
    /// The delivery itself.
    pub delivery: Delivery,
}

/// A reader of one tenant's decisions, in the order of its log.
///
/// As a [`Stream`] it gives what [`Follow::next`] does, and ends only after an error.
pub struct Follow {
    reader: Streamed<DecisionReader>,
    /// Shared with the reader, so that it can be read while the stream is being polled.
    position: Arc<AtomicU64>,
}

struct DecisionReader {
    engine: Engine,
    tenant: Tenant,
    position: Arc<AtomicU64>,
}

impl Follow {
    pub(crate) fn new(engine: &Engine, tenant: &Tenant, from: Option<u64>) -> Self {
        let from = from.unwrap_or_else(|| engine.shared().tenant_log(tenant).map_or(0, |log| log.raw.size()));
        let position = Arc::new(AtomicU64::new(from));
        let reader = DecisionReader { engine: engine.clone(), tenant: tenant.clone(), position: position.clone() };
        Self { reader: Streamed::new(reader), position }
    }

    /// The index of the first record that hasn't been read.
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    /// Waits for at least one decision. Nothing is lost if the call is dropped.
    pub async fn next(&mut self) -> Result<Vec<Decided>, Error> {
        self.reader.source().wait().await
    }

    /// The decisions among the next records, or `None` at the log's end.
    pub async fn ready(&mut self) -> Result<Option<Vec<Decided>>, Error> {
        self.reader.source().ready().await
    }
}

impl Stream for Follow {
    type Item = Result<Vec<Decided>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.reader.poll_next(context)
    }
}

impl DecisionReader {
    async fn wait(&mut self) -> Result<Vec<Decided>, Error> {
        let shared = self.engine.shared().clone();
        loop {
            let committed = shared.committed.notified();
            shared.running()?;
            match self.ready().await? {
                Some(decided) if decided.is_empty() => {}
                Some(decided) => return Ok(decided),
                // Other processes' commits wake nobody here.
                None if shared.is_shared() => drop(tokio::time::timeout(POLL, committed).await),
                None => committed.await,
            }
        }
    }

    async fn ready(&mut self) -> Result<Option<Vec<Decided>>, Error> {
        let _guard = self.engine.read_guard(Some(&self.tenant)).await?;
        let Ok(log) = self.engine.shared().tenant_log(&self.tenant) else { return Ok(None) };
        let start = self.position.load(Ordering::Relaxed);
        let size = log.raw.size();
        if start >= size {
            return Ok(None);
        }
        let (decided, end) = read(&log, start..size.min(start + BATCH)).await?;
        self.position.store(end, Ordering::Relaxed);
        Ok(Some(decided))
    }
}

impl Source for DecisionReader {
    type Item = Vec<Decided>;

    async fn next(&mut self) -> Result<Option<Vec<Decided>>, Error> {
        self.wait().await.map(Some)
    }
}

impl From<Decided> for api::Decided {
    fn from(decided: Decided) -> Self {
        let Decided { index, change, hash, trail, branch, author, decision, number, observed, submitter, .. } = decided;
        let receipt = api::Receipt {
            hash: Some(hash),
            tenant: Some(trail.tenant),
            trail: Some(trail.root),
            branch: Some(branch),
            author: Some(author),
            number: Some(number),
            ..api::Receipt::new(decision)
        };
        Self { index, change, receipt, observed, submitter }
    }
}

/// The decisions among as many of these records as fit in memory, and the index after the last of those records.
async fn read(log: &RecordLog, range: std::ops::Range<u64>) -> Result<(Vec<Decided>, u64), Error> {
    let (mut records, taken) = log.page(&Vec::from_iter(range.clone())).await?;
    let mut end = range.start + taken as u64;
    let subjects = subjects(log, &records, end).await?;

    let mut wanted = BTreeSet::new();
    let mut bytes = 0;
    for (index, _) in &records {
        if bytes > EARLIER_BYTES {
            end = *index;
            break;
        }
        if let Some(subject) = subjects.get(index).filter(|subject| subject.index < range.start) {
            bytes += subject.bytes;
            wanted.insert(subject.index);
        }
    }
    records.retain(|(index, _)| *index < end);
    let earlier = log.records(&Vec::from_iter(wanted)).await?;
    let delivery_at = |index: u64| {
        let records = if index < range.start { &earlier } else { &records };
        records[records.binary_search_by_key(&index, |(index, _)| *index).ok()?].1.delivery()
    };

    let decided = |(index, record): &(u64, Record)| {
        let Body::Step { trail, number, step, .. } = &record.body else { return None };
        let subject = || subjects.get(index);
        let (change, decision) = match step {
            Step::Delivered { decision, .. } => (Change::Delivered, *decision),
            Step::Redecided { decision, .. } => (Change::Redecided, *decision),
            Step::Dismissed { how: Dismissal::Expired, .. } => (Change::Expired, subject()?.decision),
            Step::Dismissed { .. } => (Change::Discarded, subject()?.decision),
        };
        let delivery = record.delivery().or_else(|| delivery_at(subject()?.index))?;
        Some(Decided {
            index: *index,
            change,
            hash: delivery.hop().hash(),
            trail: trail.clone(),
            branch: delivery.branch().clone(),
            author: delivery.hop().author().clone(),
            decision,
            number: step.delivery_number(*number),
            observed: record.observed,
            submitter: record.submitter.clone(),
            delivery: delivery.clone(),
        })
    };
    Ok((records.iter().filter_map(decided).collect(), end))
}

/// The delivery that a later step is about.
struct Subject {
    /// Where its record is.
    index: u64,
    bytes: usize,
    /// Its decision after that step.
    decision: Decision,
}

/// The subjects of the later steps among `records`, by each step's index. A step names its own only by number.
async fn subjects(log: &RecordLog, records: &[(u64, Record)], end: u64) -> Result<HashMap<u64, Subject>, Error> {
    let later = records.iter().filter(|(_, record)| record.delivery().is_none());
    let ids = Vec::from_iter(later.filter_map(|(_, record)| record.trail().cloned()).collect::<BTreeSet<_>>());
    let start = records.first().map_or(end, |(index, _)| *index);
    let mut subjects = HashMap::default();
    let mut done = 0;
    while done < ids.len() {
        for loaded in log.load_some(&ids[done..], end, Purpose::Showing, &[]).await? {
            done += 1;
            subjects.extend(loaded.steps.iter().filter(|step| step.index >= start).filter_map(|step| {
                let arrival = loaded.steps.get(usize::try_from(step.delivery).ok()?)?;
                let subject = Subject { index: arrival.index, bytes: arrival.bytes as usize, decision: step.decision? };
                Some((step.index, subject))
            }));
        }
    }
    Ok(subjects)
}
