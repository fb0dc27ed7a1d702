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

impl PendingTrust {
    /// Fails while a change waits.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.changes.read().is_empty() {
            true => Ok(()),
            false => Err(Error::Unavailable("a change of trust has yet to be recorded".to_owned())),
        }
    }

    /// Keeps a change for later if a retry may succeed, and returns what its caller is told.
    pub(super) fn keep(&self, submitter: &Submitter, change: TrustChange, error: Error) -> Error {
        let mut changes = self.changes.write();
        let Some(change) = change.for_retry().filter(|_| error.is_passing() && changes.len() < MAX_PENDING) else {
            return error;
        };
        if changes.back().is_none_or(|(_, last)| *last != change) {
            changes.push_back((submitter.clone(), change));
        }
        Error::Unavailable(format!("the change of trust isn't recorded yet: {}", error.cause()))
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
