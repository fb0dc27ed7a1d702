//! Keeps one caller from taking all of the server.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use hopseal_core::Submitter;
use parking_lot::Mutex;

use crate::problem::Problem;

type Counts = Arc<Mutex<HashMap<Submitter, usize>>>;

/// How many requests each caller has in progress.
pub(crate) struct Turns {
    limit: usize,
    counts: Counts,
}

/// One request in progress, until it is dropped.
pub(crate) struct Turn {
    name: Submitter,
    counts: Counts,
}

impl Turns {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, counts: Counts::default() }
    }

    pub(crate) fn take(&self, name: &Submitter) -> Result<Turn, Problem> {
        let mut counts = self.counts.lock();
        let count = counts.entry(name.clone()).or_default();
        if *count >= self.limit {
            let detail = format!("{name} has {count} requests in progress, which is the limit; wait for one to end");
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        *count += 1;
        Ok(Turn { name: name.clone(), counts: self.counts.clone() })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&self.name) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.name)),
        }
    }
}
