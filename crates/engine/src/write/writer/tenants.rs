//! Giving a tenant its log. Until then its trails wait in the instance's own, so that a stranger can't create logs.

use hopseal_core::{Checked, Event, ForgeryRate, Standing, Submitter, Tenant, TrailId, Verdict};
use hopseal_evidence::Body;
use hopseal_federation::{Outcome, Step};
use hopseal_log::Log;

use super::{OWN, TailId, Writer};
use crate::error::Error;
use crate::logs::load::{LoadedTrail, SWEEP};
use crate::logs::record_log::RecordLog;
use crate::submission::receipt::{Receipt, Refusal};

pub(crate) type OnRedecided<'a> = &'a mut (dyn FnMut(Outcome) + Send);

impl Writer {
    /// Whether this delivery's tenant has no log yet, and either the trust file or a member's signature vouches for it.
    pub(super) fn needs_log(&self, checked: &Checked) -> bool {
        let tenant = checked.delivery().hop().tenant();
        !self.by_tenant.contains_key(tenant) && (self.named.contains(tenant) || checked.standing() == Standing::Good)
    }

    /// The tenant's log. If it is new, the trails that waited for it move in, all in one commit.
    pub(crate) async fn open_log(&mut self, tenant: &Tenant, report: OnRedecided<'_>) -> Result<TailId, Error> {
        if let Some(tail) = self.by_tenant.get(tenant) {
            return Ok(*tail);
        }
        let own = self.log(OWN);
        if self.waiting_at > own.raw.size() {
            self.drain().await?;
        }
        let waiting = own.waiting_for(tenant).await?;

        let log = Log::new(self.shared.storage.store.clone(), RecordLog::log_id(Some(tenant)));
        let tail = self.set_tail(self.shared.open_logs.put(RecordLog::of(log)?));
        for log in [OWN, tail] {
            self.record(log, &Submitter::INSTANCE, Body::LogOpened(tenant.clone()));
        }
        for ids in waiting.chunks(SWEEP) {
            self.load_into_cache(ids.to_vec()).await?;
            for (id, loaded) in ids.iter().zip(own.load(ids, u64::MAX).await?) {
                self.move_in(id, loaded, report);
            }
        }
        Ok(tail)
    }

    /// Adds a note to a tenant's log, and opens that log if the tenant has none.
    pub(crate) async fn record_note(
        &mut self,
        submitter: &Submitter,
        tenant: &Tenant,
        note: Event,
    ) -> Result<(), Error> {
        let tail = self.open_log(tenant, &mut |_| {}).await?;
        self.record(tail, submitter, Body::Note(note));
        Ok(())
    }

    /// Decides a waiting trail's deliveries again in its tenant's log, with their first submitters and times.
    fn move_in(&mut self, id: &TrailId, loaded: LoadedTrail, report: OnRedecided<'_>) {
        self.record_own(&Submitter::INSTANCE, Body::Moved(id.clone()));
        let view = loaded.trail.view(&self.trust);
        let mut standing: Vec<_> = view.branches.iter().flat_map(|branch| branch.deliveries()).collect();
        standing.retain(|delivery| delivery.dismissed.is_none() || delivery.decision.signature_checked);
        standing.sort_by_key(|delivery| delivery.number);
        let arrivals = standing.into_iter().filter_map(|before| {
            let (_, record) = loaded.records.get(before.number as usize)?;
            let Body::Step { step: Step::Delivered { delivery, .. }, .. } = &record.body else { return None };
            Some(((before, &record.submitter), delivery.clone()))
        });
        let (arrivals, deliveries): (Vec<_>, Vec<_>) = arrivals.unzip();
        for ((before, submitter), checked) in
            arrivals.into_iter().zip(self.trust.check_all(deliveries, ForgeryRate::default()))
        {
            match checked {
                Ok(checked) => {
                    let Receipt::Decided { outcome, redecided } = self.admit(submitter, checked, before.first_seen)
                    else {
                        continue;
                    };
                    let has_moved =
                        before.decision.verdict() == Verdict::Quarantine && outcome.decision != before.decision;
                    if has_moved {
                        report(outcome);
                    }
                    for outcome in redecided {
                        report(outcome);
                    }
                }
                Err(forged) => self.record_refusal(submitter, &Refusal::forged(forged)),
            }
        }
    }
}
