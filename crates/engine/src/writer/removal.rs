//! Removing trails: they go whole, their leaf hashes stay, and the removal is itself a record.

use std::collections::BTreeMap;

use hopseal_core::{Submitter, Tenant, TrailId};
use hopseal_evidence::{Body, Record};
use roaring::RoaringTreemap;

use super::{OWN, SWEEP, TailId, Writer};
use crate::book::{Book, PAGE};
use crate::cluster::Logs;
use crate::history::Purpose;
use crate::shared::Shared;
use crate::{Error, Expired, ExpiredTrail, Instance, index};

impl Instance {
    /// Fails if [`Instance::remove`] would, because this process has no right to change stored records.
    pub async fn check_right_to_remove(&self) -> Result<(), Error> {
        Ok(self.shared().storage.repack.check_right().await?)
    }

    /// Removes the expired trails, and returns those that went: one that has since gained a record or a hold stays.
    /// Ingest and queries wait meanwhile. It also finishes a removal that was interrupted.
    pub async fn remove(&self, submitter: &Submitter, expired: Expired) -> Result<Vec<ExpiredTrail>, Error> {
        self.retention(&expired.tenant).await?;
        self.check_right_to_remove().await?;
        let (by, tenant) = (submitter.clone(), expired.tenant.clone());
        let home = Logs::HomeOf(tenant.clone());
        let removed = self.writing_alone(home, move |writer| Box::pin(writer.remove(by, expired))).await?;

        let (by, shared) = (submitter.clone(), self.shared());
        shared.refresh_log(None).await?;
        if !shared.early_copies(&tenant).await?.is_empty() || shared.own().is_half_removed().await? {
            self.writing_alone(Logs::Own, move |writer| Box::pin(writer.remove_early_copies(by, tenant))).await?;
            self.trust_settled().await?;
        }
        Ok(removed)
    }
}

impl Shared {
    /// What the instance's own log still has of a tenant's removed trails, from when they waited for its log.
    async fn early_copies(&self, tenant: &Tenant) -> Result<BTreeMap<TrailId, Vec<u64>>, Error> {
        let (own, book, mut copies) = (self.own(), self.book(tenant)?, BTreeMap::<_, Vec<_>>::new());
        let waiting = own.waiting_for(tenant).await?;
        let mut rest = &waiting[..];
        while !rest.is_empty() {
            let loaded = book.load_some(&rest[..rest.len().min(SWEEP)], u64::MAX, Purpose::Summarising, &[]).await?;
            rest = &rest[loaded.len()..];
            let removed = loaded.iter().filter(|loaded| !loaded.removals.is_empty());
            let removed: Vec<_> = removed.map(|loaded| loaded.trail.id().clone()).collect();
            let note = |index, record: Record| {
                if let Body::Step { trail, .. } = record.body {
                    copies.entry(trail).or_default().push(index);
                }
            };
            own.each_record_of(&removed, u64::MAX, note).await?;
        }
        Ok(copies)
    }
}

impl Book {
    /// Whether it still has a record whose removal it announces.
    pub(crate) async fn is_half_removed(&self) -> Result<bool, Error> {
        // They are taken out in order, so the last tells.
        Ok(!self.records(self.doomed().await?.max().as_slice()).await?.is_empty())
    }

    /// The records that are listed by removals since the log was last settled.
    async fn doomed(&self) -> Result<RoaringTreemap, Error> {
        let mut lists = self.log.lists(&[index::REMOVALS.to_vec(), index::SETTLED.to_vec()]).await?;
        let (settled, mut doomed) = (lists[1].pop(), RoaringTreemap::new());
        lists[0].retain(|index| Some(*index) > settled);
        for indexes in lists[0].chunks(PAGE as usize) {
            for (_, record) in self.records(indexes).await? {
                if let Body::Removal { indexes, .. } = record.body {
                    doomed.extend(indexes);
                }
            }
        }
        Ok(doomed)
    }
}

impl Writer {
    async fn remove(&mut self, submitter: Submitter, expired: Expired) -> Result<Vec<ExpiredTrail>, Error> {
        let tail = self.home(&expired.tenant);
        let (book, mut removed) = (self.book(tail), Vec::new());
        let retention = crate::retention::policy(&expired.tenant, &book).await?;
        let mut rest = &expired.trails[..];
        while !rest.is_empty() {
            let ids: Vec<_> = rest.iter().take(2 * SWEEP).map(|expired| expired.trail.clone()).collect();
            let all = book.load_some(&ids, u64::MAX, Purpose::Summarising, &[]).await?;
            let trails;
            (trails, rest) = rest.split_at(all.len());
            for (expired, loaded) in trails.iter().zip(all) {
                let is_due = loaded.marks.iter().all(|mark| retention.has_expired(mark.observed, self.now));
                if !is_due || loaded.marks.len() as u64 != expired.records || retention.has_hold_on(&expired.trail) {
                    continue;
                }
                let indexes: Vec<_> = loaded.marks.iter().map(|mark| mark.index).collect();
                // With nothing placed, only held copies were here, and they mustn't shut out the real trail.
                self.announce_removal(tail, &submitter, &expired.trail, loaded.trail.has_placed(), &indexes);
                self.forget(&expired.trail);
                removed.push(expired.clone());
            }
            self.drain().await?;
        }
        self.finish_removal(tail).await.map(|()| removed)
    }

    async fn remove_early_copies(&mut self, submitter: Submitter, tenant: Tenant) -> Result<(), Error> {
        // First what an interrupted run has announced, so that nothing is announced twice.
        self.finish_removal(OWN).await?;
        for (trail, indexes) in self.shared.early_copies(&tenant).await? {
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
        let (shared, book) = (self.shared.clone(), self.book(tail));
        if !book.is_unsettled().await? {
            return Ok(());
        }
        let mut doomed = book.doomed().await?.into_iter().peekable();
        if doomed.peek().is_some() {
            if let Err(cause) = shared.storage.repack.check_right().await {
                tracing::warn!(log = %book.log.id(), %cause, "an interrupted retention run has to be started again");
                return Ok(());
            }
            self.is_dirty = true;
            let mut appender = shared.appender.lock().await;
            while doomed.peek().is_some() {
                let indexes: Vec<_> = doomed.by_ref().take(PAGE as usize).collect();
                appender.remove(&*shared.storage.repack, &book.log, &indexes).await?;
            }
            // The index still holds the removed trails' search terms.
            book.reindex(&mut appender).await?;
            shared.storage.repack.reclaim().await?;
        }
        // The instance's own log is settled only once the trust is too.
        if tail != OWN {
            self.record(tail, &Submitter::INSTANCE, Body::Settled);
        }
        self.drain().await
    }
}
