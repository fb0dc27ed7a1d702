//! This process's lease on a shared store.

use std::time::Instant;

use parking_lot::Mutex;

use crate::error::Error;

/// The time until which the other members can't have evicted this process.
#[derive(Default)]
pub(crate) struct Lease(Mutex<Option<Instant>>);

impl Lease {
    pub(crate) fn extend(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_current = self.0.lock().is_some_and(|until| Instant::now() < until);
        if is_current {
            return Ok(());
        }
        Err(Error::Unavailable("the database hasn't answered this process's heartbeat for a whole lease".into()))
    }
}
