//! What a consumer reports of itself, for health checks and metrics.

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Error;

/// How a consumer is doing. See [`ConsumerSettings::on_status`](super::ConsumerSettings::on_status).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it can pull from the broker.
    pub is_connected: bool,
    /// Why it can't consume, with the remedy. It keeps trying. The text changes only with the kind of error.
    pub paused_by: Option<String>,
    /// The messages that weren't acknowledged when the broker was last asked, which is about every 5 s.
    pub backlog: u64,
    /// How many attempts to connect, pull or store have failed.
    pub failures: u64,
}

#[derive(Clone)]
pub(super) struct Listener(Arc<dyn Fn(&Status) + Send + Sync>);

impl Listener {
    pub(super) fn new(listener: impl Fn(&Status) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

/// Keeps the status, and passes on each change.
pub(super) struct Monitor {
    listener: Option<Listener>,
    state: Mutex<State>,
}

/// The broker and the store fail and recover independently.
#[derive(Default)]
struct State {
    broker: Option<Cause>,
    store: Option<Cause>,
    status: Status,
}

struct Cause {
    kind: Discriminant<Error>,
    text: String,
}

impl Monitor {
    pub(super) fn new(listener: Option<Listener>) -> Self {
        Self { listener, state: Mutex::default() }
    }

    pub(super) fn paused(&self, error: &Error) {
        self.change(|state| {
            state.status.failures += 1;
            let cause = if matches!(error, Error::Instance(_) | Error::Server(_)) {
                &mut state.store
            } else {
                state.status.is_connected = false;
                &mut state.broker
            };
            // The retries of one outage fail in different words. Only another kind of error needs another remedy.
            let kind = discriminant(error);
            if cause.as_ref().is_none_or(|cause| cause.kind != kind) {
                *cause = Some(Cause { kind, text: error.to_string() });
            }
        });
    }

    /// Counts a failure that doesn't yet pause consuming.
    pub(super) fn count_failure(&self) {
        self.change(|state| state.status.failures += 1);
    }

    pub(super) fn broker_answered(&self) {
        self.change(|state| {
            state.broker = None;
            state.status.is_connected = true;
        });
    }

    pub(super) fn store_answered(&self) {
        self.change(|state| state.store = None);
    }

    pub(super) fn set_backlog(&self, backlog: u64) {
        self.change(|state| state.status.backlog = backlog);
    }

    /// The lock is held while the listener runs, so that it sees the changes in order.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let before = state.status.clone();
        change(state);
        state.status.paused_by = state.broker.as_ref().or(state.store.as_ref()).map(|cause| cause.text.clone());
        match (&before.paused_by, &state.status.paused_by) {
            (Some(old), Some(error)) if old != error => {
                tracing::warn!(%error, "consuming stays paused, for another cause")
            }
            _ if self.listener.is_some() => {}
            (None, Some(error)) => tracing::warn!(%error, "consuming pauses, and will go on"),
            // A warning too, so that a log that shows the pause also shows its end.
            (Some(_), None) => tracing::warn!("consuming has resumed"),
            _ => {}
        }
        if let Some(Listener(listener)) = &self.listener
            && state.status != before
        {
            listener(&state.status);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consuming_is_paused_until_both_the_broker_and_the_store_answer() {
        let monitor = Monitor::new(None);
        let status = || monitor.state.lock().unwrap().status.clone();
        monitor.broker_answered();
        monitor.paused(&hopseal_engine::Error::Unavailable("the disk is full".to_owned()).into());
        assert!(status().is_connected);

        monitor.paused(&Error::Unavailable { url: "nats://broker".to_owned(), cause: "timed out".to_owned() });
        assert!(!status().is_connected);
        monitor.broker_answered();
        assert!(status().paused_by.unwrap().contains("the disk is full"));
        monitor.store_answered();
        assert_eq!(status(), Status { is_connected: true, paused_by: None, backlog: 0, failures: 2 });
    }
}
