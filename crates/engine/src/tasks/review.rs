//! Reviews a tenant's log for findings in one pass, which a later call takes up where it ended.

use foldhash::HashMap;
use hopseal_a2a::findings::{Finding, Review, Thresholds};
use hopseal_a2a::replay::{Recorded, TaskHistory};
use hopseal_core::{BranchStatus, Delivery, Tenant, Timestamp, TrailId, Verdict};
use hopseal_evidence::{Body, Record};
use hopseal_federation::Step;
use rayon::prelude::*;

use super::{histories, search};
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::record_log::{PAGE, RecordLog};

/// One pass over a tenant's log, as far as it has come.
pub(crate) struct ReviewPass {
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

/// See `Instance::findings`.
pub(crate) async fn find_all(
    engine: &Engine,
    tenant: Option<&Tenant>,
    thresholds: &Thresholds,
) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for tenant in search::tenants_among(engine, tenant).await? {
        findings.extend(ReviewPass::new(tenant).findings(engine, thresholds).await?);
    }
    findings.sort();
    Ok(findings)
}

impl ReviewPass {
    /// One that has read nothing yet.
    pub(crate) fn new(tenant: Tenant) -> Self {
        Self {
            tenant,
            review: Review::default(),
            next: 0,
            began_at: None,
            held: HashMap::default(),
            replayed: HashMap::default(),
        }
    }

    /// Reads the records that are new, and returns all findings.
    pub(crate) async fn findings(&mut self, engine: &Engine, thresholds: &Thresholds) -> Result<Vec<Finding>, Error> {
        let mut goal = None;
        loop {
            let _guard = engine.read_guard(Some(&self.tenant)).await?;
            let Ok(log) = engine.shared().tenant_log(&self.tenant) else { return Ok(Vec::new()) };
            if self.next >= *goal.get_or_insert(log.raw.size()) {
                break;
            }
            self.read_page(&log).await?;
        }
        let mut of_suspects = Vec::new();
        for id in self.review.suspects() {
            if !self.replayed.contains_key(id) {
                let histories = histories::with_stored_id(engine, &self.tenant, id).await?;
                self.replayed.insert(id.to_owned(), histories.iter().flat_map(TaskHistory::findings).collect());
            }
            of_suspects.extend_from_slice(&self.replayed[id]);
        }
        Ok(self.review.finish(of_suspects, thresholds))
    }

    async fn read_page(&mut self, log: &RecordLog) -> Result<(), Error> {
        let size = log.raw.size();
        let began_at = *self.began_at.get_or_insert(size);
        let (page, taken) = log.page(&Vec::from_iter(self.next..size.min(self.next + PAGE))).await?;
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
        let earlier = log.records(&released).await?;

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
            if let Some(id) = event.event.task_id.as_deref() {
                self.replayed.remove(id);
            }
        }
        // Freeing a page is slow enough to be worth sharing among the cores.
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
