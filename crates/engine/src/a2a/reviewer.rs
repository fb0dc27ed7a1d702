//! Reviews a tenant's log for findings in one pass, which a later call takes up where it ended.

use foldhash::HashMap;
use hopseal_a2a::findings::{Finding, Review, Thresholds};
use hopseal_a2a::replay::{Recorded, TaskHistory};
use hopseal_core::{BranchStatus, Delivery, Tenant, Timestamp, TrailId, Verdict};
use hopseal_evidence::{Body, Record};
use hopseal_federation::Step;
use rayon::prelude::*;

use crate::book::{Book, PAGE};
use crate::{Error, Instance};

/// One tenant's findings, for a caller that asks again and again. Each call reads only the records that are new.
///
/// It keeps under a hundred bytes for each task. Use it with one store only.
pub struct Reviewer {
    tenant: Tenant,
    review: Review,
    next: u64,
    /// The log's size when the pass began. A removal after that may have taken events that the review has seen.
    began_at: Option<u64>,
    /// Where each delivery that is still held is, by its trail and number.
    held: HashMap<(TrailId, u64), u64>,
    /// The findings of the tasks that have had no event since they were replayed.
    replayed: HashMap<String, Vec<Finding>>,
}

impl Instance {
    /// Reads every accepted event of a tenant, or of each, and gives its findings, oldest first.
    ///
    /// To ask more than once, keep a [`Reviewer`].
    pub async fn findings(&self, tenant: Option<&Tenant>, thresholds: &Thresholds) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        for tenant in self.tenants_among(tenant).await? {
            findings.extend(Reviewer::new(tenant).findings(self, thresholds).await?);
        }
        findings.sort();
        Ok(findings)
    }
}

impl Reviewer {
    /// One that has read nothing yet.
    pub fn new(tenant: Tenant) -> Self {
        let (review, held, replayed) = Default::default();
        Self { tenant, review, next: 0, began_at: None, held, replayed }
    }

    /// The tenant's findings as of now, oldest first. A call that is cancelled keeps what it has read.
    pub async fn findings(&mut self, instance: &Instance, thresholds: &Thresholds) -> Result<Vec<Finding>, Error> {
        let mut goal = None;
        loop {
            let _reading = instance.reading(Some(&self.tenant)).await?;
            let Ok(book) = instance.shared().book(&self.tenant) else { return Ok(Vec::new()) };
            if self.next >= *goal.get_or_insert(book.log.size()) {
                break;
            }
            self.read_page(&book).await?;
        }
        let mut of_suspects = Vec::new();
        for id in self.review.suspects() {
            if !self.replayed.contains_key(id) {
                let histories = instance.histories(&self.tenant, id).await?;
                self.replayed.insert(id.to_owned(), histories.iter().flat_map(TaskHistory::findings).collect());
            }
            of_suspects.extend_from_slice(&self.replayed[id]);
        }
        Ok(self.review.finish(of_suspects, thresholds))
    }

    async fn read_page(&mut self, book: &Book) -> Result<(), Error> {
        let size = book.log.size();
        let began_at = *self.began_at.get_or_insert(size);
        let (page, taken) = book.page(&Vec::from_iter(self.next..size.min(self.next + PAGE))).await?;
        let end = self.next + taken as u64;
        // Another server's removal may have been under way at the start, and then only its end is new.
        let is_removal = |record: &Record| matches!(record.body, Body::Removal { .. } | Body::Settled);
        if page.iter().any(|(index, record)| *index >= began_at && is_removal(record)) {
            *self = Self::new(self.tenant.clone());
            return Ok(());
        }
        let released = page.iter().filter_map(|(_, record)| match &record.body {
            Body::Step { trail, step: Step::Redecided { of, decision }, .. } if decision.reason.is_none() => {
                self.held.get(&(trail.clone(), *of)).copied()
            }
            _ => None,
        });
        let mut released = Vec::from_iter(released);
        released.sort_unstable();
        let earlier = book.records(&released).await?;

        // Nothing is awaited from here on, so a page is taken whole or not at all.
        let at = |index: u64| {
            let records = if index < self.next { &earlier } else { &page };
            Some(&records[records.binary_search_by_key(&index, |(index, _)| *index).ok()?].1)
        };
        let accepted = page.iter().filter_map(|(index, record)| accepted_by(*index, record, &mut self.held));
        let accepted = Vec::from_iter(accepted.filter_map(at).filter_map(arrival));
        // The review doesn't look at the branch's status.
        let read = |(delivery, first_seen)| Recorded::of(delivery, BranchStatus::Confirmed, first_seen);
        let events: Vec<_> = accepted.into_par_iter().map(read).collect();
        for event in &events {
            self.review.see(event);
            event.event.task_id.as_deref().map(|id| self.replayed.remove(id));
        }
        events.into_par_iter().for_each(drop);
        page.into_par_iter().for_each(drop);
        self.next = end;
        Ok(())
    }
}

/// Where the delivery is that this record accepts, if it accepts one. It keeps `held` up to date.
fn accepted_by(index: u64, record: &Record, held: &mut HashMap<(TrailId, u64), u64>) -> Option<u64> {
    let Body::Step { trail, number, step, .. } = &record.body else { return None };
    match step {
        Step::Delivered { decision, .. } if decision.verdict() == Verdict::Quarantine => {
            held.insert((trail.clone(), *number), index);
            None
        }
        Step::Delivered { decision, .. } => decision.reason.is_none().then_some(index),
        Step::Redecided { of, decision } if decision.verdict() != Verdict::Quarantine => {
            held.remove(&(trail.clone(), *of)).filter(|_| decision.reason.is_none())
        }
        Step::Dismissed { of, counts: false, .. } => {
            held.remove(&(trail.clone(), *of));
            None
        }
        Step::Redecided { .. } | Step::Dismissed { .. } => None,
    }
}

fn arrival(record: &Record) -> Option<(&Delivery, Timestamp)> {
    let Body::Step { step: Step::Delivered { delivery, first_seen, .. }, .. } = &record.body else { return None };
    Some((delivery, *first_seen))
}
