//! The changes of trust that couldn't be recorded while the store was unavailable.

use std::collections::VecDeque;
use std::sync::Arc;

use hopseal_core::{Submitter, Timestamp, Trust};
use hopseal_log::LogError;
use hopseal_store::StoreError;
use parking_lot::RwLock;

use super::change::TrustChange;
use crate::error::Error;

/// Past this many, a failed change is left to its caller to repeat.
const MAX_PENDING: usize = 1024;

#[derive(Default)]
pub(crate) struct PendingTrust {
    /// Locked while a change is recorded, so that changes are recorded in order.
    pub(crate) order: tokio::sync::Mutex<()>,
    changes: RwLock<VecDeque<PendingChange>>,
}

#[derive(Clone)]
pub(crate) struct PendingChange {
    pub(crate) submitter: Submitter,
    pub(crate) change: TrustChange,
    pub(crate) requested_at: Timestamp,
    /// The trust that was in force at that time.
    pub(crate) before: Arc<Trust>,
}

/// A change that is being made. If this is dropped early, as when the caller hangs up, the change is retried.
pub(crate) struct TrustAttempt<'a> {
    pending: &'a PendingTrust,
    unrecorded: Option<PendingChange>,
}

impl TrustAttempt<'_> {
    /// Keeps the change unless it was recorded or refused, and returns what its caller is told.
    pub(crate) fn end<T>(mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        // The operator of a database can correct its settings while this process runs.
        let is_misconfigured =
            |error: &Error| matches!(error, Error::Log(LogError::Store(StoreError::Misconfigured { .. })));
        match outcome {
            Err(error) if error.is_transient() || is_misconfigured(&error) => {
                Err(Error::Unavailable(format!("the change of trust isn't recorded yet: {}", error.cause())))
            }
            // The instance goes on after this, and mustn't go by the old trust.
            Err(error) if !error.is_refusal() && !matches!(error, Error::Stopped(_) | Error::Closed) => Err(error),
            outcome => {
                self.unrecorded = None;
                outcome
            }
        }
    }
}

impl Drop for TrustAttempt<'_> {
    fn drop(&mut self) {
        let Some(new) = self.unrecorded.take() else { return };
        let mut changes = self.pending.changes.write();
        let is_repeat = changes.back().is_some_and(|last| last.submitter == new.submitter && last.change == new.change);
        if changes.len() < MAX_PENDING && !is_repeat {
            changes.push_back(new);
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

    pub(crate) fn attempt(&self, request: PendingChange) -> TrustAttempt<'_> {
        let unrecorded = request.change.for_retry().map(|change| PendingChange { change, ..request });
        TrustAttempt { pending: self, unrecorded }
    }

    pub(crate) fn oldest(&self) -> Option<PendingChange> {
        self.changes.read().front().cloned()
    }

    pub(crate) fn drop_oldest(&self) {
        self.changes.write().pop_front();
    }

    /// Gives up, because the instance closes. It logs each change that is lost, and fails if there is one.
    pub(crate) fn abandon(&self) -> Result<(), Error> {
        let mut lost = Vec::new();
        for PendingChange { submitter, change, requested_at, before } in std::mem::take(&mut *self.changes.write()) {
            let change = change.describe(&before);
            tracing::error!(
                change, %submitter, %requested_at,
                "the instance closes with a change of trust unrecorded; make it again"
            );
            lost.push(change);
        }
        if lost.is_empty() { Ok(()) } else { Err(Error::TrustUnrecorded(lost)) }
    }
}
