//! The changes of trust that couldn't be recorded while the store was away.

use std::collections::VecDeque;

use hopseal_core::Submitter;
use parking_lot::RwLock;

use super::TrustChange;
use crate::Error;

/// Past this many, a failed change is left to its caller to repeat.
const MAX_PENDING: usize = 1024;

#[derive(Default)]
pub(crate) struct PendingTrust {
    /// Taken to record a change, so that changes are recorded in order.
    pub(super) turn: tokio::sync::Mutex<()>,
    changes: RwLock<VecDeque<(Submitter, TrustChange)>>,
}

/// A change that is being made. If it is dropped before its end, as when its caller hangs up, it is retried.
pub(super) struct Attempt<'a> {
    pending: &'a PendingTrust,
    unrecorded: Option<(Submitter, TrustChange)>,
}

impl Attempt<'_> {
    /// Keeps the change if a retry may succeed, and returns what its caller is told.
    pub(super) fn end<T>(mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        match outcome {
            Ok(_) | Err(Error::Request(_) | Error::Stopped(_) | Error::Closed) => {
                self.unrecorded = None;
                outcome
            }
            Err(error) => Err(Error::Unavailable(format!("the change of trust isn't recorded yet: {}", error.cause()))),
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Some(unrecorded) = self.unrecorded.take() else { return };
        let mut changes = self.pending.changes.write();
        if changes.len() < MAX_PENDING && changes.back() != Some(&unrecorded) {
            changes.push_back(unrecorded);
        }
    }
}

impl PendingTrust {
    /// Fails while a change waits.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.changes.read().is_empty() {
            true => Ok(()),
            false => Err(Error::Unavailable("a change of trust has yet to be recorded".to_owned())),
        }
    }

    pub(super) fn attempt(&self, submitter: &Submitter, change: TrustChange) -> Attempt<'_> {
        Attempt { pending: self, unrecorded: change.for_retry().map(|change| (submitter.clone(), change)) }
    }

    pub(super) fn oldest(&self) -> Option<(Submitter, TrustChange)> {
        self.changes.read().front().cloned()
    }

    pub(super) fn drop_oldest(&self) {
        self.changes.write().pop_front();
    }

    /// Gives up, as the instance closes.
    pub(crate) fn abandon(&self) {
        let changes = std::mem::take(&mut *self.changes.write()).len();
        if changes > 0 {
            tracing::error!(changes, "the instance closes with changes of trust unrecorded; make them again");
        }
    }
}
