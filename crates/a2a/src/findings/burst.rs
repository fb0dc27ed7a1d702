//! Many events in a short time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use hopseal_core::Timestamp;

/// The number of events within a time that counts as a burst. Written as `20/1m` or `5/30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    /// At least 1.
    pub count: usize,
    /// The longest time from the first to the last.
    pub within: Duration,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (count, within) = text.split_once('/')?;
            let within = within.parse::<jiff::SignedDuration>().ok()?.try_into().ok()?;
            Some(Self { count: count.parse().ok().filter(|count| *count > 0)?, within })
        };
        read().ok_or("expected a count and a time in hours, minutes or seconds, such as 20/1m or 5/30s")
    }
}

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}s", self.count, self.within.as_secs_f64())
    }
}

/// What counts as a burst by one principal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thresholds {
    /// By default 100 a minute.
    pub creations: Rate,
    /// By default 20 a minute.
    pub cancellations: Rate,
    /// By default 10 a minute.
    pub authentication_failures: Rate,
}

impl Default for Thresholds {
    fn default() -> Self {
        let a_minute = |count| Rate { count, within: Duration::from_secs(60) };
        Self { creations: a_minute(100), cancellations: a_minute(20), authentication_failures: a_minute(10) }
    }
}

/// When something happened, and a hash of the capture that shows it.
pub(super) type Occurrence = (Timestamp, u64);

/// The bursts in `events`: runs in which every event is one of `rate.count` that came within `rate.within`.
pub(super) fn bursts(events: &mut Vec<Occurrence>, rate: Rate) -> Vec<std::ops::Range<usize>> {
    // The stable sort is quick on what an earlier call left sorted.
    events.sort();
    // Captures that overlap show the same instant twice.
    events.dedup_by(|later, first| later.0 == first.0 && later.1 != first.1);
    let count = rate.count.max(1);
    let mut runs: Vec<std::ops::Range<usize>> = Vec::new();
    for (first, window) in events.windows(count).enumerate() {
        if window[count - 1].0 <= window[0].0.after(rate.within) {
            match runs
                .last_mut()
                .filter(|run| first < run.end || window[0].0 <= events[run.end - 1].0.after(rate.within))
            {
                Some(run) => run.end = first + count,
                None => runs.push(first..first + count),
            }
        }
    }
    runs
}
