//! Observation times. They follow the configured clock, and survive its being set.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hopseal_core::Timestamp;
use parking_lot::Mutex;

use crate::config::Config;

/// Clocks are corrected by less than this all the time, so that isn't worth a warning.
const TOLERANCE: Duration = Duration::from_secs(5);

pub(crate) struct Clock {
    read: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    window: Duration,
    state: Mutex<State>,
}

struct State {
    last_reading: Timestamp,
    /// The latest time that a record has, or else the time of opening.
    latest: Moment,
    /// Whether the clock was set back, and has yet to catch up with `latest`.
    is_behind: bool,
    /// A reading that is at least one observation window old, or else the first.
    trusted: Moment,
    /// The reading that replaces `trusted` once it is that old.
    candidate: Moment,
}

/// A time, tied to the system's monotonic clock, which nobody sets.
#[derive(Clone, Copy)]
struct Moment {
    time: Timestamp,
    instant: Instant,
}

impl Moment {
    fn new(time: Timestamp) -> Self {
        Self { time, instant: Instant::now() }
    }

    /// The present time, supposing that this time was right when it was read.
    fn extrapolated(self) -> Timestamp {
        self.time.after(self.instant.elapsed())
    }
}

impl Clock {
    pub(crate) fn new(config: &Config) -> Self {
        let start = Moment::new((config.clock)());
        let state =
            State { last_reading: start.time, latest: start, is_behind: false, trusted: start, candidate: start };
        Self { read: config.clock.clone(), window: config.observation_window, state: state.into() }
    }

    /// The time for a new record. After the clock is set back, time runs on from the latest record.
    ///
    /// Calling it often keeps a small step back from going unnoticed.
    pub(crate) fn observation_time(&self) -> Timestamp {
        let mut state = self.state.lock();
        let reading = (self.read)();
        if reading < state.last_reading {
            state.fall_behind(reading);
        }
        state.last_reading = reading;
        if state.is_behind {
            let extrapolated = state.latest.extrapolated();
            if reading < extrapolated {
                return extrapolated;
            }
            state.is_behind = false;
        }
        reading
    }

    /// Takes note of a record's time, whether we write that record or find it in a log.
    pub(crate) fn note_recorded(&self, time: Timestamp) {
        let mut state = self.state.lock();
        let known = if state.is_behind { state.latest.extrapolated() } else { state.latest.time };
        if time > known {
            state.latest = Moment::new(time);
            let reading = (self.read)();
            if reading < time {
                state.fall_behind(reading);
            }
        }
    }

    /// `now`, less any jump forwards that the clock has made within the last observation window.
    pub(crate) fn without_jumps(&self, now: Timestamp) -> Timestamp {
        let mut state = self.state.lock();
        if state.candidate.instant.elapsed() >= self.window {
            state.trusted = state.candidate;
            state.candidate = Moment::new(now);
        }
        now.min(state.trusted.extrapolated())
    }
}

impl State {
    fn fall_behind(&mut self, reading: Timestamp) {
        let latest = self.latest.time;
        if !self.is_behind && reading.after(TOLERANCE) < self.latest.extrapolated() {
            tracing::warn!(
                %reading,
                %latest,
                "the clock is behind a time that was already seen, so observation times run on from that; check the clock"
            );
        }
        self.is_behind = true;
    }
}
