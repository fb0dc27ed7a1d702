//! The daily quota on deliveries that can't be verified. It is counted from the logs, so a restart doesn't reset it.
//! A large delivery counts as several, so the quota bounds bytes too.
//!
//! On a shared store no process sees all of a submitter's, so each adds its part to a count in the store's state.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use hopseal_core::{Hash, Reason, Submitter};
use hopseal_evidence::{Body, Record};

use super::Writer;
use crate::error::Error;
use crate::logs::index;
use crate::submission::receipt::Refusal;

/// A process reports once it has this many, or this long after its last report.
const REPORT_COUNT: u64 = 64;
const REPORT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Quota {
    day: u64,
    spent: HashMap<Submitter, Spent>,
}

#[derive(Default)]
struct Spent {
    count: u64,
    /// What was refused and recorded today, so that a redelivery is free.
    refused: HashSet<(Hash, Reason)>,
    unreported: u64,
    reported: Option<Instant>,
    has_warned: bool,
}

impl Spent {
    fn is_report_due(&self) -> bool {
        self.unreported >= REPORT_COUNT || self.reported.is_none_or(|at| at.elapsed() >= REPORT_PAUSE)
    }
}

impl Writer {
    pub(super) async fn read_quota(&mut self, submitter: &Submitter) -> Result<(), Error> {
        let day = index::day_of(self.now);
        if self.quota.day != day {
            self.quota = Quota { day, spent: HashMap::default() };
        }
        if !self.quota.spent.contains_key(submitter) {
            let mut spent = Spent::default();
            let is_alone = !self.shared.is_shared();
            for log in self.tail_ids().into_iter().map(|tail| self.log(tail)) {
                let mut found = log.raw.search(index::quota_term(submitter, self.now)).await?;
                spent.count += found.len() as u64;
                let mut all_large = HashSet::default();
                for bit in 0..index::QUOTA_BITS {
                    if found.is_empty() {
                        break;
                    }
                    let large = log.raw.search(index::extra_quota_term(submitter, self.now, bit)).await?;
                    spent.count += (large.len() as u64) << bit;
                    all_large.extend(large);
                }
                if log.tenant.is_none() || !is_alone {
                    // A refusal is never large.
                    found.retain(|index| !all_large.contains(index));
                    let note = |_, record: Record| match record.body {
                        Body::Refusal { digest, reason } if record.submitter == *submitter => {
                            spent.refused.insert((digest, reason));
                        }
                        _ => {}
                    };
                    log.each_record(&found, note).await?;
                }
            }
            self.quota.spent.insert(submitter.clone(), spent);
        }
        if self.shared.is_shared() && self.quota.spent[submitter].is_report_due() {
            self.report_quota(submitter).await?;
        }
        Ok(())
    }

    /// Whether today's records have this refusal of this submitter's.
    pub(super) fn has_refused(&self, submitter: &Submitter, refusal: &Refusal) -> bool {
        self.quota.spent.get(submitter).is_some_and(|spent| spent.refused.contains(&(refusal.digest, refusal.reason)))
    }

    pub(super) fn note_refused(&mut self, submitter: &Submitter, refusal: &Refusal) {
        if let Some(spent) = self.quota.spent.get_mut(submitter) {
            spent.refused.insert((refusal.digest, refusal.reason));
        }
    }

    /// Spends `units` of the submitter's quota, unless that many aren't left. Says whether it did.
    pub(super) fn spend_quota(&mut self, submitter: &Submitter, units: u64) -> bool {
        let quota = self.shared.config.quota;
        let spent = self.quota.spent.entry(submitter.clone()).or_default();
        if units > quota.saturating_sub(spent.count) {
            if !spent.has_warned {
                spent.has_warned = true;
                tracing::warn!(%submitter, quota, "unverifiable deliveries are refused for the rest of the day");
            }
            return false;
        }
        spent.count += units;
        spent.unreported += units;
        true
    }

    /// Reports all that the others haven't been told of, as a process does before it leaves.
    pub(crate) async fn report_quotas(&mut self) -> Result<(), Error> {
        let due = self.quota.spent.iter().filter(|(_, spent)| spent.unreported > 0);
        for submitter in Vec::from_iter(due.map(|(submitter, _)| submitter.clone())) {
            self.is_dirty = true;
            self.report_quota(&submitter).await?;
        }
        Ok(())
    }

    async fn report_quota(&mut self, submitter: &Submitter) -> Result<(), Error> {
        let today = self.quota.day;
        let spent = self.quota.spent.entry(submitter.clone()).or_default();
        loop {
            let mut cell = self.shared.cell::<(u64, u64)>(format!("quota/{submitter}")).await?;
            // Around midnight, another server's clock may be a day ahead.
            let (day, count) = cell.value.filter(|(day, _)| *day >= today).unwrap_or((today, 0));
            let count = count + spent.unreported;
            if spent.unreported == 0 || cell.swap(Some((day, count))).await? {
                spent.count = count.max(spent.count);
                spent.unreported = 0;
                spent.reported = Some(Instant::now());
                return Ok(());
            }
        }
    }
}
