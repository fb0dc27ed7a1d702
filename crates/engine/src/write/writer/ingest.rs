//! Deciding a batch of submissions.

use std::sync::Arc;

use hopseal_core::{Checked, ForgeryRate, Reason, Standing, Submitter, Timestamp};
use hopseal_evidence::Body;
use hopseal_federation::Outcome;

use super::{OWN, TailId, Writer};
use crate::error::Error;
use crate::logs::index;
use crate::submission::is_peer;
use crate::submission::receipt::{Receipt, Refusal};
use crate::write::committer::Acknowledge;
use crate::write::intake::{Answer, CheckResult, CheckedBatch, NotDecided, Submission, check_result};

impl Writer {
    pub(super) async fn ingest(&mut self, mut batch: CheckedBatch) {
        self.now = self.shared.clock.observation_time();
        if !Arc::ptr_eq(&batch.trust, &self.trust) {
            for submission in &mut batch.submissions {
                self.check_again(&mut submission.items);
            }
        }
        if self.shared.is_shared() {
            for item in batch.submissions.iter_mut().flat_map(|submission| &mut submission.items) {
                self.redirect_if_not_ours(item);
            }
        }
        let mut moved = self.prepare(&batch.submissions).await.map_err(|error| self.shared.stop(error));
        let mut acknowledge: Vec<Acknowledge> = Vec::new();
        for Submission { submitter, items, reply } in batch.submissions {
            // Once the instance has stopped, the committer answers with the cause.
            let mut answer = Answer { receipts: Vec::with_capacity(items.len()), elsewhere: Vec::new() };
            if let Ok(moved) = &mut moved {
                for (at, item) in items.into_iter().enumerate() {
                    match item.map_err(|not_decided| *not_decided) {
                        Ok(checked) => answer.receipts.push(self.decide(&submitter, checked).after(moved)),
                        Err(NotDecided::Refused(refusal)) => answer.receipts.push(self.refuse(&submitter, refusal)),
                        Err(NotDecided::Elsewhere(log_name)) => answer.elsewhere.push((at, log_name)),
                    }
                }
            }
            acknowledge.push(Box::new(move |durable| reply.send(durable.map(|()| answer))));
        }
        self.hand_over(acknowledge);
        self.trim_cache();
    }

    /// Marks an item for forwarding if it belongs in a log that another process writes.
    fn redirect_if_not_ours(&self, item: &mut CheckResult) {
        let tenant = match item.as_ref().map_err(Box::as_ref) {
            Ok(checked) if self.is_writable(self.home(checked.delivery().hop().tenant())) => return,
            Ok(checked) => Some(checked.delivery().hop().tenant()),
            Err(NotDecided::Refused(refusal)) if !self.is_writable(self.log_for(refusal)) => refusal.tenant(),
            Err(_) => return,
        };
        *item = Err(NotDecided::Elsewhere(tenant.cloned()).into());
    }

    /// Where a refusal is recorded: in the instance's own log if this process writes that, or else in the tenant's.
    fn log_for(&self, refusal: &Refusal) -> TailId {
        refusal.tenant().filter(|_| !self.is_writable(OWN)).map_or(OWN, |tenant| self.home(tenant))
    }

    /// Checks signatures again, because the trust changed after intake had checked them.
    fn check_again(&self, items: &mut [CheckResult]) {
        let delivery = |item: &CheckResult| match item.as_ref().map_err(Box::as_ref) {
            Ok(checked) => Some(checked.delivery().clone()),
            Err(NotDecided::Refused(refusal)) => refusal.delivery.clone(),
            Err(NotDecided::Elsewhere(_)) => None,
        };
        let results = self.trust.check_all(items.iter().filter_map(delivery), ForgeryRate::default());
        for (item, result) in items.iter_mut().filter(|item| delivery(item).is_some()).zip(results) {
            *item = check_result(result);
        }
    }

    /// Does all the reading that the batch needs, so that deciding it can't fail halfway.
    ///
    /// Returns the new decisions on held deliveries that moved into a tenant's new log.
    async fn prepare(&mut self, submissions: &[Submission<CheckResult>]) -> Result<Vec<Outcome>, Error> {
        self.shared.running()?;
        self.expire_if_due().await?;
        let all_checked = || submissions.iter().flat_map(|submission| submission.items.iter().flatten());
        let mut moved = Vec::new();
        for checked in all_checked() {
            if self.needs_log(checked) {
                self.open_log(checked.delivery().hop().tenant(), &mut |outcome| moved.push(outcome)).await?;
            }
        }
        self.load_into_cache(all_checked().map(|checked| checked.delivery().hop().trail()).collect::<Vec<_>>()).await?;
        self.recall_rejections(&mut all_checked().map(Checked::delivery)).await?;
        for submission in submissions {
            if submission.items.iter().any(|item| self.may_count(item)) {
                self.read_quota(&submission.submitter).await?;
            }
        }
        Ok(moved)
    }

    fn may_count(&self, item: &CheckResult) -> bool {
        match item {
            Ok(checked) => checked.standing() == Standing::UnknownKey || self.is_sealed(checked),
            Err(not_decided) => matches!(**not_decided, NotDecided::Refused(_)),
        }
    }

    fn is_sealed(&self, checked: &Checked) -> bool {
        !self.cache.sealed.is_empty() && self.cache.sealed.contains(&checked.delivery().hop().trail())
    }

    fn decide(&mut self, submitter: &Submitter, checked: Checked) -> Receipt {
        if self.is_sealed(&checked) {
            let cause = format!(
                "retention has removed trail {}, and it can't be written again",
                checked.delivery().hop().trail()
            );
            return self.refuse(submitter, Refusal::of(checked.delivery().clone(), Reason::TrailRemoved, cause));
        }
        if checked.standing() == Standing::UnknownKey
            && let Some(cached) = self.cache.peek(&checked.delivery().hop().trail())
        {
            let refusal =
                |cause: &str| Refusal::of(checked.delivery().clone(), Reason::UnknownSigner, cause.to_owned());
            // Refuse a peer's copy of an expired delivery. Otherwise two peers would keep sending it to each other.
            if is_peer(submitter) && cached.trail.has_dropped(checked.delivery()) {
                return Receipt::Refused(refusal(
                    "it has already left quarantine here, and a peer's copy doesn't bring it back",
                ));
            }
            let units = index::quota_units(checked.delivery());
            if !cached.trail.is_repeat(&checked) && !self.spend_quota(submitter, units) {
                let size = if units > 1 { format!(", and at its size it counts as {units}") } else { String::new() };
                return self.over_quota(submitter, refusal(&format!("its key isn't known{size}")));
            }
        }
        self.admit(submitter, checked, self.now)
    }

    /// Decides a delivery whose trail is cached. It first records the author's keys in the log, if they aren't there.
    pub(super) fn admit(&mut self, submitter: &Submitter, checked: Checked, first_seen: Timestamp) -> Receipt {
        let hop = checked.delivery().hop();
        let id = hop.trail();
        self.record_author(self.home(&id.tenant), hop.author());
        let (outcome, redecided) =
            self.change(&id, (submitter, ""), |trail, trust, changes| trail.admit(checked, first_seen, trust, changes));
        self.note_fork(&outcome);
        Receipt::Decided { outcome, redecided }
    }

    fn refuse(&mut self, submitter: &Submitter, refusal: Refusal) -> Receipt {
        if !self.has_refused(submitter, &refusal) {
            if !self.spend_quota(submitter, 1) {
                return self.over_quota(submitter, refusal);
            }
            self.record_refusal(submitter, &refusal);
        }
        Receipt::Refused(refusal)
    }

    pub(super) fn record_refusal(&mut self, submitter: &Submitter, refusal: &Refusal) {
        self.note_refused(submitter, refusal);
        self.record(self.log_for(refusal), submitter, Body::Refusal { digest: refusal.digest, reason: refusal.reason });
    }

    fn over_quota(&self, submitter: &Submitter, refusal: Refusal) -> Receipt {
        let cause = refusal.cause;
        let quota = self.shared.config.quota;
        let cause = format!(
            "{cause}; it wasn't stored, since {submitter} is past today's {quota} deliveries that can't be verified"
        );
        Receipt::Refused(Refusal { reason: Reason::QuotaExceeded, cause, ..refusal })
    }
}
