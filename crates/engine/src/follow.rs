//! Decisions as they become durable. They are read from the log, so a follower that is slow or away misses none.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hopseal_api::deliveries::{self as api, Change};
use hopseal_core::{AgentId, Branch, Decision, Delivery, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Dismissal, Step};

use crate::book::Book;
use crate::history::Purpose;
use crate::{Error, Instance};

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
pub struct Follow {
    instance: Instance,
    tenant: Tenant,
    position: u64,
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

impl Instance {
    /// Follows a tenant's log from the record at `from`, or from now on. The tenant needn't have a log yet.
    pub fn follow(&self, tenant: &Tenant, from: Option<u64>) -> Follow {
        let position = from.unwrap_or_else(|| self.shared().book(tenant).map_or(0, |book| book.log.size()));
        Follow { instance: self.clone(), tenant: tenant.clone(), position }
    }
}

impl Follow {
    /// The index of the first record that hasn't been read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Waits for at least one decision. Nothing is lost if the call is dropped.
    pub async fn next(&mut self) -> Result<Vec<Decided>, Error> {
        let shared = self.instance.shared().clone();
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

    /// The decisions among the next records, or `None` at the log's end.
    pub async fn ready(&mut self) -> Result<Option<Vec<Decided>>, Error> {
        let (shared, _reading) = (self.instance.shared(), self.instance.reading(Some(&self.tenant)).await?);
        let Some(book) = shared.book(&self.tenant).ok().filter(|book| book.log.size() > self.position) else {
            return Ok(None);
        };
        let end = book.log.size().min(self.position + BATCH);
        let (decided, end) = read(&book, self.position..end).await?;
        self.position = end;
        Ok(Some(decided))
    }
}

/// The decisions among as many of these records as fit in memory, and the index after the last of those records.
async fn read(book: &Book, range: std::ops::Range<u64>) -> Result<(Vec<Decided>, u64), Error> {
    let (mut records, taken) = book.page(&Vec::from_iter(range.clone())).await?;
    let mut end = range.start + taken as u64;
    let subjects = subjects(book, &records, end).await?;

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
    let earlier = book.records(&Vec::from_iter(wanted)).await?;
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
async fn subjects(book: &Book, records: &[(u64, Record)], end: u64) -> Result<HashMap<u64, Subject>, Error> {
    let later = records.iter().filter(|(_, record)| record.delivery().is_none());
    let ids = Vec::from_iter(later.filter_map(|(_, record)| record.trail().cloned()).collect::<BTreeSet<_>>());
    let start = records.first().map_or(end, |(index, _)| *index);
    let mut subjects = HashMap::default();
    let mut done = 0;
    while done < ids.len() {
        for loaded in book.load_some(&ids[done..], end, Purpose::Showing, &[]).await? {
            done += 1;
            subjects.extend(loaded.marks.iter().filter(|mark| mark.index >= start).filter_map(|mark| {
                let arrival = loaded.marks.get(usize::try_from(mark.delivery).ok()?)?;
                let subject = Subject { index: arrival.index, bytes: arrival.bytes as usize, decision: mark.decision? };
                Some((mark.index, subject))
            }));
        }
    }
    Ok(subjects)
}
