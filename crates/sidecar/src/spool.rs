//! Sends the hops on through an outlet. The sidecar's own log is the spool, with a position for each tenant.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hopseal_core::Tenant;
use hopseal_engine::{Change, ExportPosition, Instance};
use hopseal_net::with_causes;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::sidecar::Shared;
use crate::{Error, Outlet};

/// Hops gather this long, so that a request and a saved position serve many.
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LAST_CHANCE: Duration = Duration::from_secs(3);

pub(crate) struct Spool {
    outlet: Arc<dyn Outlet>,
    /// Sending a hop again is free, so this may lag.
    progress: Mutex<ExportPosition>,
}

impl Spool {
    pub(crate) async fn open(instance: &Instance, outlet: Option<Arc<dyn Outlet>>) -> Result<Option<Self>, Error> {
        let saved = instance.export_position().await?;
        let Some(outlet) = outlet else {
            if let Some(saved) = saved {
                let (unsent, before) = (saved.backlog(instance, &instance.tenants()), &saved.destination);
                tracing::warn!(
                    unsent,
                    before,
                    "hops are no longer sent on, so this folder has the only copy of the rest"
                );
                instance.set_export_position(None).await?;
            }
            return Ok(None);
        };
        // Another outlet has none of it.
        let destination = outlet.name();
        let progress = saved
            .filter(|saved| saved.destination == destination)
            .unwrap_or(ExportPosition { destination, sent: BTreeMap::new() });
        instance.set_export_position(Some(progress.clone())).await?;
        Ok(Some(Self { outlet, progress: progress.into() }))
    }

    pub(crate) fn backlog(&self, instance: &Instance) -> u64 {
        self.progress.lock().backlog(instance, &instance.tenants())
    }
}

impl Shared {
    pub(crate) async fn forward(&self) {
        let pauses = ExponentialBuilder::new().with_min_delay(PAUSE).with_max_delay(LONGEST_PAUSE).with_jitter();
        let mut backoff = None;
        loop {
            match self.forward_once().await {
                Ok(()) => backoff = None,
                Err(error) => {
                    if backoff.is_none() {
                        tracing::warn!(cause = with_causes(&*error), "hops wait in the spool, and will be sent later");
                    }
                    self.metrics.spool_failures.inc();
                    backoff.get_or_insert_with(|| pauses.without_max_times().build());
                }
            }
            sleep(backoff.as_mut().and_then(Iterator::next).unwrap_or(PAUSE)).await;
        }
    }

    pub(crate) async fn forward_the_rest(&self) {
        if !matches!(timeout(LAST_CHANCE, self.forward_once()).await, Ok(Ok(()))) {
            tracing::warn!("hops remain in the spool, and will be sent after the next start");
        }
    }

    /// A tenant that the server refuses doesn't hold up the others.
    async fn forward_once(&self) -> Result<(), BoxError> {
        let Some(spool) = &self.spool else { return Ok(()) };
        let mut outcome = Ok(());
        for tenant in self.instance.tenants() {
            outcome = outcome.and(self.forward_tenant(spool, &tenant).await);
        }
        outcome
    }

    async fn forward_tenant(&self, spool: &Spool, tenant: &Tenant) -> Result<(), BoxError> {
        let mut log = self.instance.follow(tenant, Some(spool.progress.lock().first_unsent(tenant)));
        let end = self.instance.follow(tenant, None).position();
        while log.position() < end
            && let Some(mut decided) = log.ready().await?
        {
            decided.retain(|one| one.change == Change::Delivered && one.submitter == self.submitter);
            let hops: Vec<_> = decided.into_iter().map(|one| one.delivery).collect();
            if !hops.is_empty() {
                spool.outlet.send(&hops).await?;
            }
            let progress = {
                let mut progress = spool.progress.lock();
                progress.sent.insert(tenant.clone(), log.position());
                progress.clone()
            };
            self.instance.set_export_position(Some(progress)).await?;
        }
        Ok(())
    }
}
