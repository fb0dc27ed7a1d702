//! Decisions as they become durable. They are read from the log, so a follower that is slow or away misses none.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hopseal_core::{AgentId, Branch, Decision, Delivery, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Dismissal, Step};
use serde::Serialize;

use crate::book::Book;
use crate::{Error, Instance};

const BATCH: u64 = 2048;
const POLL: std::time::Duration = std::time::Duration::from_millis(100);

/// One decision in a tenant's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Decided {
    /// Its record's index in the log.
    pub index: u64,
    /// What happened to the delivery.
    pub change: Change,
    /// The hop's content hash.
    pub hash: Hash,
    /// The hop's trail.
    #[serde(flatten)]
    pub trail: TrailId,
    /// Where it was delivered.
    pub branch: Branch,
    /// Who it says signed it.
    pub author: AgentId,
    /// The decision; for a dismissal, the one that stood.
    #[serde(flatten)]
    pub decision: Decision,
    /// The delivery's number in its trail.
    pub number: u64,
    /// When this was recorded.
    pub observed: Timestamp,
    /// On whose account.
    pub submitter: Submitter,
    /// The delivery itself.
    #[serde(skip)]
    pub delivery: Delivery,
}

/// What a [`Decided`] tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// It arrived.
    Delivered,
    /// It was held, and is decided anew.
    Redecided,
    /// It outlasted the observation window.
    Expired,
    /// An operator took it off the quarantine list.
    Discarded,
}

/// A reader of one tenant's decisions, in the order of its log.
pub struct Follow {
    instance: Instance,
    tenant: Tenant,
    position: u64,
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
        let decided = read(&book, self.position..end).await?;
        self.position = end;
        Ok(Some(decided))
    }
}

async fn read(book: &Book, range: std::ops::Range<u64>) -> Result<Vec<Decided>, Error> {
    let records = book.records(&Vec::from_iter(range.clone())).await?;
    // A later step names its delivery only by number, so its trail is needed.
    let later = records.iter().filter(|(_, record)| record.delivery().is_none());
    let ids = Vec::from_iter(later.filter_map(|(_, record)| record.trail().cloned()).collect::<BTreeSet<_>>());
    let loaded = book.load(&ids, range.end).await?;
    let trails: HashMap<_, _> = ids.iter().zip(loaded.iter().map(|loaded| &loaded.records[..])).collect();

    let decided = |(index, record): &(u64, Record)| {
        let Body::Step { trail, number, step, .. } = &record.body else { return None };
        let earlier = || trails.get(trail)?.get(..usize::try_from(*number).ok()?);
        let (change, of, decision) = match step {
            Step::Delivered { decision, .. } => (Change::Delivered, *number, *decision),
            Step::Redecided { of, decision } => (Change::Redecided, *of, *decision),
            Step::Dismissed { of, how: Dismissal::Expired, .. } => (Change::Expired, *of, standing(earlier()?, *of)?),
            Step::Dismissed { of, .. } => (Change::Discarded, *of, standing(earlier()?, *of)?),
        };
        let delivery = record.delivery().or_else(|| earlier()?.get(usize::try_from(of).ok()?)?.1.delivery())?;
        Some(Decided {
            index: *index,
            change,
            hash: delivery.hop().hash(),
            trail: trail.clone(),
            branch: delivery.branch().clone(),
            author: delivery.hop().author().clone(),
            decision,
            number: of,
            observed: record.observed,
            submitter: record.submitter.clone(),
            delivery: delivery.clone(),
        })
    };
    Ok(records.iter().filter_map(decided).collect())
}

/// The last decision on a delivery among a trail's records.
fn standing(records: &[(u64, Record)], delivery: u64) -> Option<Decision> {
    records.iter().rev().find_map(|(_, record)| match &record.body {
        Body::Step { number: of, step: Step::Delivered { decision, .. }, .. }
        | Body::Step { step: Step::Redecided { of, decision }, .. } => (*of == delivery).then_some(*decision),
        _ => None,
    })
}
