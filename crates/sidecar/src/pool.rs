//! A shared count of reserved bytes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Pool {
    used: AtomicU64,
    freed: Notify,
}

/// Bytes of a [`Pool`], which go back to it when this is dropped.
pub(crate) struct Reservation {
    pool: Arc<Pool>,
    bytes: u64,
}

impl Pool {
    pub(crate) fn used(&self) -> u64 {
        self.used.load(SeqCst)
    }
}

impl Reservation {
    pub(crate) fn empty(pool: &Arc<Pool>) -> Self {
        Self { pool: pool.clone(), bytes: 0 }
    }

    /// Changes the size to `bytes`, unless growing would take the whole pool's use above `ceiling`.
    #[must_use]
    pub(crate) fn try_resize(&mut self, bytes: u64, ceiling: u64) -> bool {
        if bytes <= self.bytes {
            self.shrink_to(bytes);
            return true;
        }
        let grow = |used: u64| used.checked_add(bytes - self.bytes).filter(|total| *total <= ceiling);
        let has_grown = self.pool.used.fetch_update(SeqCst, SeqCst, grow).is_ok();
        if has_grown {
            self.bytes = bytes;
        }
        has_grown
    }

    /// Waits until [`try_resize`](Self::try_resize) succeeds. Two reservations may wait for each other, so set a
    /// timeout.
    pub(crate) async fn resize(&mut self, bytes: u64, ceiling: u64) {
        let pool = self.pool.clone();
        loop {
            // Made before the attempt, so that a release in between isn't missed.
            let freed = pool.freed.notified();
            if self.try_resize(bytes, ceiling) {
                return;
            }
            freed.await;
        }
    }

    pub(crate) fn shrink_to(&mut self, bytes: u64) {
        if bytes < self.bytes {
            self.pool.used.fetch_sub(self.bytes - bytes, SeqCst);
            self.bytes = bytes;
            self.pool.freed.notify_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
