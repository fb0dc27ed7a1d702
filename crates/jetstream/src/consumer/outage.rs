//! Waiting between the attempts of one outage.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff};
use tokio::time::{Instant, sleep};

use super::Until;
use crate::Error;
use crate::broker::{CALL_TIMEOUT, PAUSES};

/// A run that is meant to end gives up after this long.
const LONGEST: Duration = Duration::from_secs(60);

/// Failures in a row.
#[derive(Default)]
pub(super) struct Outage {
    pub(super) failures: u64,
    retries: Option<(Instant, ExponentialBackoff)>,
}

impl Outage {
    /// Waits for the next attempt, or returns the error if there is to be none.
    pub(super) async fn pause(&mut self, error: Error, until: Until) -> Result<(), Error> {
        self.failures += 1;
        let (since, pauses) = self.retries.get_or_insert_with(|| (Instant::now(), PAUSES.build()));
        if until == Until::Drained && since.elapsed() >= LONGEST {
            return Err(error);
        }
        sleep(pauses.next().unwrap_or(CALL_TIMEOUT)).await;
        Ok(())
    }
}
