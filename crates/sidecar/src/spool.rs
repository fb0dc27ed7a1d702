//! Sends the hops on through an outlet. The sidecar's own log is the spool, with a position for each tenant.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hopseal_core::Tenant;
use hopseal_engine::{Change, Instance, Retention};
use hopseal_net::with_causes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::sidecar::Shared;
use crate::{Error, Outlet};

/// Retention reads it too, and spares what is unsent.
const KEY: &[u8] = Retention::SPOOL_KEY.as_bytes();
/// Hops gather this long, so that a request and a saved position serve many.
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LAST_CHANCE: Duration = Duration::from_secs(3);

/// How far one outlet has taken each log. Sending a hop again is free, so this may lag.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    url: String,
    sent: BTreeMap<Tenant, u64>,
}

pub(crate) struct Spool {
    outlet: Arc<dyn Outlet>,
    progress: Mutex<Progress>,
}

impl Progress {
    pub(crate) async fn saved(instance: &Instance) -> Result<Option<Self>, Error> {
        let bytes = instance.state().get(KEY).await.map_err(Error::store)?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The records that the outlet hasn't taken yet.
    pub(crate) fn backlog(&self, instance: &Instance) -> u64 {
        let behind = |tenant| instance.follow(tenant, None).position().saturating_sub(self.position(tenant));
        instance.tenants().iter().map(behind).sum()
    }

    fn position(&self, tenant: &Tenant) -> u64 {
        self.sent.get(tenant).copied().unwrap_or_default()
    }

    async fn save(progress: Option<&Self>, instance: &Instance) -> Result<(), Error> {
        let (state, new) = (instance.state(), progress.and_then(|progress| serde_json::to_vec(progress).ok()));
        let old = state.get(KEY).await.map_err(Error::store)?;
        state.compare_and_swap(KEY, old.as_deref(), new.as_deref()).await.map(drop).map_err(Error::store)
    }
}

impl Spool {
    pub(crate) async fn open(instance: &Instance, outlet: Option<Arc<dyn Outlet>>) -> Result<Option<Self>, Error> {
        let saved = Progress::saved(instance).await?;
        let Some(outlet) = outlet else {
            if let Some(saved) = saved {
                let (unsent, before) = (saved.backlog(instance), &saved.url);
                tracing::warn!(
                    unsent,
                    before,
                    "hops are no longer sent on, so this folder has the only copy of the rest"
                );
                Progress::save(None, instance).await?;
            }
            return Ok(None);
        };
        // Another outlet has none of it.
        let url = outlet.name();
        let progress = saved.filter(|saved| saved.url == url).unwrap_or(Progress { url, sent: BTreeMap::new() });
        Progress::save(Some(&progress), instance).await?;
        Ok(Some(Self { outlet, progress: progress.into() }))
    }

    pub(crate) fn backlog(&self, instance: &Instance) -> u64 {
        self.progress.lock().backlog(instance)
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
        let mut log = self.instance.follow(tenant, Some(spool.progress.lock().position(tenant)));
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
            Progress::save(Some(&progress), &self.instance).await?;
        }
        Ok(())
    }
}
