//! The daily quota on deliveries that can't be verified. It is counted from the logs, so a restart doesn't reset it.

use foldhash::HashMap;
use hopseal_core::Submitter;

use super::Writer;
use crate::{Error, index};

#[derive(Default)]
pub(super) struct Quota {
    day: u64,
    spent: HashMap<Submitter, u64>,
}

impl Writer {
    pub(super) async fn read_quota(&mut self, submitter: &Submitter) -> Result<(), Error> {
        let day = index::day_of(self.now);
        if self.quota.day != day {
            self.quota = Quota { day, spent: HashMap::default() };
        }
        if !self.quota.spent.contains_key(submitter) {
            let mut spent = 0;
            for book in self.shared.books() {
                spent += book.log.search(index::quota_term(submitter, self.now)).await?.len() as u64;
            }
            self.quota.spent.insert(submitter.clone(), spent);
        }
        Ok(())
    }

    /// Says whether one more may be stored.
    pub(super) fn spend_quota(&mut self, submitter: &Submitter) -> bool {
        let spent = self.quota.spent.entry(submitter.clone()).or_default();
        *spent += 1;
        if *spent == self.shared.config.quota.saturating_add(1) {
            tracing::warn!(%submitter, quota = self.shared.config.quota, "unverifiable deliveries are refused for the rest of the day");
        }
        *spent <= self.shared.config.quota
    }
}
