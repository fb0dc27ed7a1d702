//! Taking deliveries off the quarantine list, by time or by hand.

use std::collections::BTreeSet;
use std::time::Duration;

use hopseal_core::{Submitter, Timestamp, TrailId, Verdict};
use hopseal_federation::{Dismissal, Step};

use super::{TailId, Writer};
use crate::error::Error;
use crate::logs::index::HeldEntry;
use crate::logs::load::SWEEP;

/// A steady trickle of expiries would otherwise have each batch scan the quarantine.
const EXPIRY_PAUSE: Duration = Duration::from_secs(60);

impl Writer {
    pub(super) async fn expire_if_due(&mut self) -> Result<(), Error> {
        let window = self.shared.config.observation_window;
        let now = self.shared.clock.without_jumps(self.now);
        let is_due = self.oldest_listed.is_some_and(|oldest| oldest.after(window) < now);
        if !is_due || now < self.last_expiry.after(EXPIRY_PAUSE.min(window)) {
            return Ok(());
        }
        self.drain().await?;
        let cutoff = Timestamp::from_millis(now.millis().saturating_sub(window.as_millis() as u64));
        let mut oldest = None;
        for tail in self.tail_ids() {
            let is_expired = |held: &HeldEntry| match held.listed {
                Some((first_seen, _)) if first_seen >= cutoff => {
                    oldest = Some(oldest.map_or(first_seen, |oldest: Timestamp| oldest.min(first_seen)));
                    false
                }
                listed => listed.is_some(),
            };
            for ids in self.trails_holding(tail, is_expired).await?.chunks(SWEEP) {
                self.load_into_cache(ids.to_vec()).await?;
                for id in ids {
                    self.change(id, (&Submitter::INSTANCE, ""), |trail, _, changes| trail.expire(cutoff, changes));
                }
                self.drain().await?;
            }
        }
        self.oldest_listed = oldest;
        self.last_expiry = now;
        Ok(())
    }

    pub(crate) async fn discard(
        &mut self,
        submitter: Submitter,
        id: TrailId,
        number: u64,
        remark: String,
    ) -> Result<(), Error> {
        self.load_into_cache([id.clone()]).await?;
        let (result, _) = self.change(&id, (&submitter, &remark), |trail, _, changes| {
            trail.dismiss(number, Dismissal::Discarded, changes)
        });
        result.map_err(|error| Error::Invalid(format!("nothing was discarded from trail {id}: {error}")))
    }

    pub(super) fn note_listed(&mut self, step: &Step) {
        if let Step::Delivered { decision, first_seen, .. } = step
            && decision.verdict() == Verdict::Quarantine
        {
            self.oldest_listed = Some(self.oldest_listed.map_or(*first_seen, |oldest| oldest.min(*first_seen)));
        }
    }

    /// The trails of a log with a durably held delivery that `which` picks.
    pub(super) async fn trails_holding(
        &self,
        tail: TailId,
        mut which: impl FnMut(&HeldEntry) -> bool,
    ) -> Result<Vec<TrailId>, Error> {
        let mut ids = BTreeSet::new();
        // The instance's own index goes on listing what has since moved to a tenant's log.
        let pick = |held: HeldEntry| {
            if self.home(&held.trail.tenant) == tail && which(&held) {
                ids.insert(held.trail);
            }
        };
        self.log(tail).each_held(pick).await?;
        Ok(Vec::from_iter(ids))
    }
}
