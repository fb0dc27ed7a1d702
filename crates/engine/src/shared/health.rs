//! What is wrong with a running instance, and whether it needs a restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hopseal_log::LogError;
use hopseal_store::StoreError;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Shared;
use crate::error::Error;

/// A commit that takes this long counts as a store that doesn't answer.
const STALLED_COMMIT: Duration = Duration::from_secs(10);
/// How often a closing instance checks that its database still answers.
const CLOSING_POLL: Duration = Duration::from_millis(50);

/// What the stages report of themselves.
#[derive(Default)]
pub(crate) struct Health {
    /// Stops the instance until it has started again from the store.
    failure: RwLock<Option<Arc<Error>>>,
    /// Stops it for good.
    halt: RwLock<Option<Arc<Error>>>,
    /// When the commit in progress began.
    pub(crate) committing_since: Mutex<Option<Instant>>,
    /// Why deliveries can't be passed to another server.
    pub(crate) unreachable: RwLock<Option<String>>,
    is_closing: watch::Sender<bool>,
    /// Set once closing has given up on the database, so that every thread comes to the same conclusion.
    has_given_up: AtomicBool,
}

impl Shared {
    /// Stops the instance until it recovers, and returns what everyone is told meanwhile.
    pub(crate) fn stop(&self, cause: Error) -> Error {
        let cause = self.health.failure.write().get_or_insert_with(|| Arc::new(cause)).clone();
        self.not_halted().err().unwrap_or_else(|| self.reported_as(&cause))
    }

    /// As [`Shared::stop`], but `cause` replaces any earlier one.
    pub(crate) fn replace_failure(&self, cause: Error) {
        let cause = match cause {
            Error::Stopped(cause) => cause,
            cause => cause.into(),
        };
        *self.health.failure.write() = Some(cause);
    }

    /// Ends a [stop](Shared::stop).
    pub(crate) fn resume(&self) {
        *self.health.failure.write() = None;
    }

    /// Stops the instance for good, and returns what everyone is told from now on.
    pub(crate) fn halt(&self, cause: Error) -> Error {
        let cause = self.health.halt.write().get_or_insert_with(|| Arc::new(cause)).clone();
        self.committed.notify_waiters();
        self.reported_as(&cause)
    }

    pub(crate) fn not_halted(&self) -> Result<(), Error> {
        self.health.halt.read().as_ref().map_or(Ok(()), |cause| Err(self.reported_as(cause)))
    }

    /// Fails if the instance is stopped or halted.
    pub(crate) fn running(&self) -> Result<(), Error> {
        self.not_halted()?;
        self.health.failure.read().as_ref().map_or(Ok(()), |cause| Err(self.reported_as(cause)))
    }

    /// As [`Shared::running`], but it also fails for a store that hangs without an error.
    pub(crate) fn store_answers(&self) -> Result<(), Error> {
        self.running()?;
        self.check_not_stalled()
    }

    pub(crate) fn begin_closing(&self) {
        self.health.is_closing.send_replace(true);
    }

    /// Returns once the instance is closing and its shared database has stopped answering.
    ///
    /// The instance's threads then drop their work, or each would wait out a timeout of its own. That is as safe as a
    /// crash: what they drop hasn't been acknowledged.
    pub(crate) async fn closing_without_database(&self) {
        if !self.is_shared() {
            return std::future::pending().await;
        }
        // The sender is in `self`, so this can't fail.
        let _ = self.health.is_closing.subscribe().wait_for(|is_closing| *is_closing).await;
        while !self.health.has_given_up.load(Ordering::Relaxed) && !self.is_database_away() {
            tokio::time::sleep(CLOSING_POLL).await;
        }
        if !self.health.has_given_up.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the database doesn't answer, so this process leaves without a handover; its logs are taken when its \
                 lease ends"
            );
        }
    }

    fn is_database_away(&self) -> bool {
        let has_failed = matches!(
            self.health.failure.read().as_deref(),
            Some(Error::Log(LogError::Store(StoreError::Unavailable { .. })))
        );
        has_failed || self.check_not_stalled().is_err()
    }

    fn check_not_stalled(&self) -> Result<(), Error> {
        if let Some(lease) = &self.lease {
            lease.check()?;
        }
        match *self.health.committing_since.lock() {
            Some(since) if since.elapsed() > STALLED_COMMIT => {
                Err(Error::Unavailable(format!("a commit has waited over {STALLED_COMMIT:?} for the store")))
            }
            _ => Ok(()),
        }
    }

    fn reported_as(&self, cause: &Arc<Error>) -> Error {
        match &**cause {
            Error::Closed => Error::Closed,
            Error::Log(LogError::Store(StoreError::Fenced(log) | StoreError::Length { log, .. }))
                if self.is_shared() =>
            {
                Error::Unavailable(format!("another process has taken log {log}"))
            }
            // The coordinator keeps reloading from the store, so this passes once the database is repaired.
            Error::Log(LogError::Store(_)) if self.is_shared() && !cause.is_damage() => {
                Error::Unavailable(cause.cause())
            }
            _ if cause.is_transient() => Error::Unavailable(cause.cause()),
            _ => Error::Stopped(cause.clone()),
        }
    }
}
