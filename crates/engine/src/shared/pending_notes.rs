//! Notes for the instance's own log that wait in memory while the store is unavailable.

use std::collections::VecDeque;

use hopseal_core::{Event, Submitter};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct PendingNotes(pub(crate) Mutex<VecDeque<(Submitter, Event)>>);

impl PendingNotes {
    /// Gives up, as the instance closes.
    pub(crate) fn abandon(&self) {
        let acts = std::mem::take(&mut *self.0.lock()).len();
        if acts > 0 {
            tracing::error!(acts, "the instance closes with acts unrecorded; keep the warnings that name them");
        }
    }
}
