//! Recording trust where it is used, and deciding held deliveries again when it changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use hopseal_core::{Agent, AgentId, Standing, Submitter, Tenant, Tenants, TrailId, Trust};
use hopseal_evidence::Body;

use super::tenants::OnRedecided;
use super::{OWN, TailId, Writer};
use crate::error::Error;
use crate::logs::index;
use crate::logs::load::SWEEP;
use crate::trust::change::{Plan, TrustChange};
use crate::trust::differing;

pub(super) fn named_tenants(trust: &Trust) -> HashSet<Tenant> {
    let named = trust.agents().into_iter().filter_map(|agent| match agent.tenants() {
        Tenants::Only(tenants) => Some(tenants),
        Tenants::All => None,
    });
    named.flatten().cloned().collect()
}

impl Writer {
    /// Records a new trust. The instance itself stays a member.
    pub(crate) async fn change_trust(
        &mut self,
        submitter: Submitter,
        trust: Trust,
        report: OnRedecided<'_>,
    ) -> Result<(), Error> {
        let trust = self.with_instance(trust)?;
        if self.adopt(&submitter, trust, report).await? {
            self.settle_if_alone(&submitter).await?;
        }
        Ok(())
    }

    /// Works out what a change makes of the trust in force, and records nothing.
    pub(crate) async fn plan(&mut self, change: &TrustChange) -> Result<Plan, Error> {
        let instance = self.shared.identity().member(&self.trust)?;
        change.plan(&self.trust, instance, &self.shared.own_log()).await
    }

    /// Applies the trust that the instance's own log now has, whoever wrote it, and returns its revision.
    pub(crate) async fn follow_trust(&mut self) -> Result<u64, Error> {
        self.shared.refresh_log(None).await?;
        let own = self.shared.own_log();
        let size = own.raw.size();
        let revision = own.trust_revision(size).await?;
        if self.followed != Some(revision) && !own.is_writable() {
            self.adopt(&Submitter::INSTANCE, own.trust_at(size).await?, &mut |_| {}).await?;
        }
        self.followed = Some(revision);
        Ok(revision)
    }

    /// Records that this revision of the trust has been applied to every log, unless there is a later one.
    pub(crate) async fn settle(&mut self, revision: u64) -> Result<(), Error> {
        if self.is_writable(OWN) && self.follow_trust().await? == revision && !self.log(OWN).is_half_removed().await? {
            self.record_own(&Submitter::INSTANCE, Body::Settled);
        }
        Ok(())
    }

    /// Gives these logs the trust records and the new decisions that an interrupted change may have left them without.
    pub(super) async fn finish_trust_change(&mut self, tails: &[TailId]) -> Result<(), Error> {
        for &tail in tails.iter().filter(|tail| **tail != OWN) {
            self.read_revisions(tail).await?;
            let recorded = self.log(tail).trust_at(u64::MAX).await?;
            let ids: BTreeSet<_> = self.tails[tail.0].revisions.iter().flatten().map(|(id, _)| id.clone()).collect();
            for id in &ids {
                if recorded.agent(id) != self.as_seen_by(tail, &self.trust, id).as_ref() {
                    self.record_trust(tail, &Submitter::INSTANCE, id);
                }
            }
        }
        self.drain().await?;
        self.reconsider_held(tails, &Submitter::INSTANCE, None, &mut |_| {}).await?;
        self.settle_if_alone(&Submitter::INSTANCE).await
    }

    fn with_instance(&self, mut trust: Trust) -> Result<Trust, Error> {
        trust.insert(self.shared.identity().member(&self.trust)?);
        Ok(trust)
    }

    /// Records that a change of trust is finished. On a shared store [`Writer::settle`] does that, once every member is
    /// done.
    pub(super) async fn settle_if_alone(&mut self, submitter: &Submitter) -> Result<(), Error> {
        if !self.shared.is_shared() {
            self.record_own(submitter, Body::Settled);
        }
        self.drain().await
    }

    /// Applies `new` to the logs that this process writes, and says whether it differs from the trust in force.
    async fn adopt(&mut self, submitter: &Submitter, new: Trust, report: OnRedecided<'_>) -> Result<bool, Error> {
        let old = self.trust.clone();
        let new = Arc::new(new);
        let changed = differing(&old, &new);
        if changed.is_empty() {
            return Ok(false);
        }
        tracing::info!(agents = changed.len(), "the trust changes");
        for tail in self.tail_ids() {
            self.read_revisions(tail).await?;
        }
        self.is_dirty = true;
        self.named = named_tenants(&new);
        self.trust = new.clone();
        self.shared.set_trust(new.clone());
        // One commit holds every log's share, so a crash can interrupt only the re-decisions.
        for tail in self.tail_ids() {
            for id in &changed {
                if tail == OWN
                    || (self.has_recorded(tail, id)
                        && self.as_seen_by(tail, &old, id) != self.as_seen_by(tail, &new, id))
                {
                    self.record_trust(tail, submitter, id);
                }
            }
        }
        self.drain().await?;
        let authors = changed.into_iter().map(index::author_mark).collect();
        self.reconsider_held(&self.tail_ids(), submitter, Some(authors), report).await.map(|()| true)
    }

    /// Decides again what is held from these authors, or from anyone.
    async fn reconsider_held(
        &mut self,
        tails: &[TailId],
        submitter: &Submitter,
        authors: Option<HashSet<u64>>,
        report: OnRedecided<'_>,
    ) -> Result<(), Error> {
        for &tail in tails {
            let is_affected = |held: &index::HeldEntry| {
                authors.as_ref().zip(held.listed).is_none_or(|(authors, (_, author))| authors.contains(&author))
            };
            for ids in self.trails_holding(tail, is_affected).await?.chunks(SWEEP) {
                if tail == OWN {
                    self.open_vouched_logs(ids, report).await?;
                }
                self.load_into_cache(ids.to_vec()).await?;
                for id in ids {
                    self.reconsider(submitter, id, report);
                }
                self.drain().await?;
            }
        }
        Ok(())
    }

    fn reconsider(&mut self, submitter: &Submitter, id: &TrailId, report: OnRedecided<'_>) {
        let authors = self.cache.peek(id).into_iter().flat_map(|cached| cached.trail.held_authors());
        for author in authors.cloned().collect::<BTreeSet<_>>() {
            self.record_author(self.home(&id.tenant), &author);
        }
        let ((), redecided) =
            self.change(id, (submitter, ""), |trail, trust, changes| trail.reconsider(trust, changes));
        for outcome in redecided {
            report(outcome);
        }
    }

    /// Nothing may be placed in the instance's own log, so tenants that the new trust vouches for get theirs first.
    async fn open_vouched_logs(&mut self, ids: &[TrailId], report: OnRedecided<'_>) -> Result<(), Error> {
        let mut candidates = Vec::new();
        let is_candidate = |delivery: &&hopseal_core::Delivery| {
            self.named.contains(delivery.hop().tenant()) || self.trust.standing(delivery.hop()) == Standing::Good
        };
        let note =
            |_, record: hopseal_evidence::Record| candidates.extend(record.delivery().filter(is_candidate).cloned());
        self.log(OWN).each_record_of(ids, u64::MAX, note).await?;
        for delivery in candidates {
            let tenant = delivery.hop().tenant().clone();
            if !self.by_tenant.contains_key(&tenant)
                && self.trust.check(delivery).is_ok_and(|checked| self.needs_log(&checked))
            {
                self.open_log(&tenant, report).await?;
            }
        }
        Ok(())
    }

    /// Gives a log an agent's entry before the first decision there that consults it.
    pub(super) fn record_author(&mut self, tail: TailId, author: &AgentId) {
        if !self.has_recorded(tail, author) && self.trust.agent(author).is_some() {
            self.record_trust(tail, &Submitter::INSTANCE, author);
        }
    }

    pub(super) async fn read_revisions(&mut self, tail: TailId) -> Result<(), Error> {
        if self.tails[tail.0].revisions.is_none() {
            let records = self.log(tail).trust_records(u64::MAX).await?;
            self.tails[tail.0].revisions = Some(records.into_iter().map(|(id, count, _)| (id, count)).collect());
        }
        Ok(())
    }

    fn has_recorded(&self, tail: TailId, id: &AgentId) -> bool {
        self.tails[tail.0].revisions.as_ref().is_some_and(|revisions| revisions.contains_key(id))
    }

    fn record_trust(&mut self, tail: TailId, submitter: &Submitter, id: &AgentId) {
        let agent = self.as_seen_by(tail, &self.trust, id);
        let count = self.tails[tail.0].revisions.get_or_insert_default().entry(id.clone()).or_default();
        let revision = std::mem::replace(count, *count + 1);
        self.record(tail, submitter, Body::Trust { id: id.clone(), revision, agent });
    }

    fn as_seen_by(&self, tail: TailId, trust: &Trust, id: &AgentId) -> Option<Arc<Agent>> {
        let agent = trust.agent(id)?;
        match &self.tails[tail.0].log.tenant {
            Some(tenant) => Some(Arc::new(agent.within(tenant))),
            None => Some(agent.clone()),
        }
    }
}
