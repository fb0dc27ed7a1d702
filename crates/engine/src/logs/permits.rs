//! Limits how many large trails queries load at once. The limits protect memory, so they apply to the whole process.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::Error;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A trail of over 8 MiB needs one of two permits. One of over 64 MiB also needs the single permit of the next tier.
static TIERS: [Tier; 2] = [Tier::new(8, 2), Tier::new(64, 1)];

struct Tier {
    above_mib: usize,
    at_once: usize,
    permits: Semaphore,
}

impl Tier {
    const fn new(above_mib: usize, at_once: usize) -> Self {
        Self { above_mib, at_once, permits: Semaphore::const_new(at_once) }
    }

    fn applies_to(&self, bytes: usize) -> bool {
        bytes > self.above_mib << 20
    }

    async fn take(&self) -> Result<SemaphorePermit<'_>, Error> {
        if let Ok(permit) = self.permits.try_acquire() {
            return Ok(permit);
        }
        let Self { above_mib, at_once, permits } = self;
        let permit = tokio::time::timeout(TIMEOUT, permits.acquire()).await.ok().and_then(Result::ok);
        permit.ok_or_else(|| {
            Error::Unavailable(format!("other queries are reading trails of over {above_mib} MiB (limit: {at_once})"))
        })
    }
}

/// The permits that a query has. They are released when their last owner is dropped.
#[derive(Default)]
pub(crate) struct Permits(Vec<Arc<SemaphorePermit<'static>>>);

impl Permits {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits for the further permits that a trail of this size needs.
    pub(super) async fn acquire_for(&mut self, bytes: usize) -> Result<(), Error> {
        while let Some(tier) = TIERS.get(self.0.len()).filter(|tier| tier.applies_to(bytes)) {
            self.0.push(Arc::new(tier.take().await?));
        }
        Ok(())
    }

    /// A share in those of the permits that a trail of this size needs.
    pub(super) fn share(&self, bytes: usize) -> Self {
        let needed = self.0.iter().zip(&TIERS).filter(|(_, tier)| tier.applies_to(bytes));
        Self(needed.map(|(permit, _)| permit.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::Permits;

    #[test]
    fn one_huge_and_one_large_trail_are_read_at_a_time() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _inside = runtime.enter();
        let at_once = |mib: usize| {
            let mut permits = Permits::default();
            permits.acquire_for(mib << 20).now_or_never().map(|_| permits)
        };
        let huge = at_once(100).unwrap();
        assert!(at_once(100).is_none());
        let _large = at_once(10).unwrap();
        assert!(at_once(10).is_none());
        assert!(at_once(1).is_some());
        drop(huge);
        assert!(at_once(100).is_some());
    }
}
