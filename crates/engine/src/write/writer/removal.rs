//! Removing trails: they go whole, their leaf hashes stay, and the removal is itself a record.

use hopseal_api::retention::{Expired, ExpiredTrail};
use hopseal_core::{Submitter, Tenant, TrailId};
use hopseal_evidence::{Body, Record};

use super::{OWN, TailId, Writer};
use crate::error::Error;
use crate::logs::load::{Purpose, SWEEP};
use crate::logs::record_log::PAGE;
use crate::logs::retention::{early_copies, retention_policy};

impl Writer {
    pub(crate) async fn remove(&mut self, submitter: Submitter, expired: Expired) -> Result<Vec<ExpiredTrail>, Error> {
        let tail = self.home(&expired.tenant);
        let log = self.log(tail);
        let mut removed = Vec::new();
        let retention = retention_policy(&expired.tenant, &log).await?;
        let mut rest = &expired.trails[..];
        while !rest.is_empty() {
            let ids: Vec<_> = rest.iter().take(2 * SWEEP).map(|expired| expired.trail.clone()).collect();
            let all = log.load_some(&ids, u64::MAX, Purpose::Summarising, &[]).await?;
            let trails;
            (trails, rest) = rest.split_at(all.len());
            for (expired, loaded) in trails.iter().zip(all) {
                let is_due = loaded.steps.iter().all(|step| retention.has_expired(step.observed, self.now));
                if !is_due || loaded.steps.len() as u64 != expired.records || retention.has_hold_on(&expired.trail) {
                    continue;
                }
                let indexes: Vec<_> = loaded.steps.iter().map(|step| step.index).collect();
                // A trail with nothing placed isn't sealed. It had only held copies, which mustn't block the real
                // trail.
                self.announce_removal(tail, &submitter, &expired.trail, loaded.trail.has_placed(), &indexes);
                self.forget(&expired.trail);
                removed.push(expired.clone());
            }
            self.drain().await?;
        }
        self.finish_removal(tail).await.map(|()| removed)
    }

    pub(crate) async fn remove_early_copies(&mut self, submitter: Submitter, tenant: Tenant) -> Result<(), Error> {
        // First what an interrupted run has announced, so that nothing is announced twice.
        self.finish_removal(OWN).await?;
        for (trail, indexes) in
            early_copies(&self.shared.own_log(), &*self.shared.tenant_log(&tenant)?, &tenant).await?
        {
            self.announce_removal(OWN, &submitter, &trail, false, &indexes);
        }
        self.drain().await?;
        self.finish_removal(OWN).await?;
        self.settle_if_alone(&submitter).await
    }

    fn announce_removal(&mut self, tail: TailId, submitter: &Submitter, trail: &TrailId, sealed: bool, all: &[u64]) {
        for indexes in all.chunks(Record::MAX_REMOVED) {
            self.record(tail, submitter, Body::Removal { trail: trail.clone(), sealed, indexes: indexes.to_vec() });
        }
    }

    /// Takes out of the blocks what the log's removal records list. It is safe to repeat after a crash.
    pub(super) async fn finish_removal(&mut self, tail: TailId) -> Result<(), Error> {
        let shared = self.shared.clone();
        let log = self.log(tail);
        if !log.is_unsettled().await? {
            return Ok(());
        }
        let mut to_remove = log.to_remove().await?.into_iter().peekable();
        if to_remove.peek().is_some() {
            if let Err(cause) = shared.storage.repack.check_right().await {
                tracing::warn!(log = %log.raw.id(), %cause, "an interrupted retention run has to be started again");
                return Ok(());
            }
            self.is_dirty = true;
            let mut appender = shared.appender.lock().await;
            while to_remove.peek().is_some() {
                let indexes: Vec<_> = to_remove.by_ref().take(PAGE as usize).collect();
                appender.remove(&*shared.storage.repack, &log.raw, &indexes).await?;
            }
            // The index still holds the removed trails' search terms.
            log.reindex(&mut appender).await?;
            shared.storage.repack.reclaim().await?;
        }
        // The instance's own log is settled only once the trust is too.
        if tail != OWN {
            self.record(tail, &Submitter::INSTANCE, Body::Settled);
        }
        self.drain().await
    }
}
