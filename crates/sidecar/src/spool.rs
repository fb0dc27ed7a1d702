//! Sends the hops on to a sink. The spool is the sidecar's own log, with a position for each tenant that says how much
//! is sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hopseal_core::Tenant;
use hopseal_engine::{Change, ExportPosition};
use hopseal_net::with_causes;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::writer::HopWriter;
use crate::{Error, HopSink};

/// Hops accumulate this long between sends, so that one request and one saved position cover many of them.
const SEND_INTERVAL: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// The time for the final send at shutdown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Spool {
    writer: Arc<HopWriter>,
    sink: Arc<dyn HopSink>,
    /// Sending a hop twice is harmless, so this may lag.
    progress: Mutex<ExportPosition>,
    failures: Counter,
}

impl Spool {
    /// With no sink there is no spool, and any progress from an earlier run is deleted.
    pub(crate) async fn open(
        writer: &Arc<HopWriter>,
        sink: Option<Arc<dyn HopSink>>,
        failures: Counter,
    ) -> Result<Option<Self>, Error> {
        let instance = &writer.instance;
        let saved = instance.export_position().await?;
        let Some(sink) = sink else {
            if let Some(saved) = saved {
                tracing::warn!(
                    unsent = saved.backlog(instance, &instance.tenants()),
                    before = saved.destination,
                    "no server or broker is set any more, so this folder has the only copy of the unsent hops"
                );
                instance.set_export_position(None).await?;
            }
            return Ok(None);
        };
        let destination = sink.name();
        let progress = match saved {
            Some(saved) if saved.destination == destination => saved,
            // A new sink has none of the hops, so start from the beginning.
            _ => ExportPosition { destination, sent: BTreeMap::new() },
        };
        instance.set_export_position(Some(progress.clone())).await?;
        Ok(Some(Self { writer: writer.clone(), sink, progress: Mutex::new(progress), failures }))
    }

    pub(crate) fn backlog(&self) -> u64 {
        self.progress.lock().backlog(&self.writer.instance, &self.writer.instance.tenants())
    }

    /// Sends hops as they are stored, for ever.
    pub(crate) async fn run(&self) {
        let retry_delays = ExponentialBuilder::new()
            .with_min_delay(SEND_INTERVAL)
            .with_max_delay(MAX_RETRY_DELAY)
            .with_jitter()
            .without_max_times();
        let mut backoff = None;
        loop {
            match self.send_backlog().await {
                Ok(()) => backoff = None,
                Err(error) => {
                    self.failures.inc();
                    if backoff.is_none() {
                        tracing::warn!(cause = with_causes(&*error), "hops wait in the spool, and will be sent later");
                        backoff = Some(retry_delays.build());
                    }
                }
            }
            sleep(backoff.as_mut().and_then(Iterator::next).unwrap_or(SEND_INTERVAL)).await;
        }
    }

    /// Makes one last attempt to send the backlog.
    pub(crate) async fn flush(&self) {
        if !matches!(timeout(FLUSH_TIMEOUT, self.send_backlog()).await, Ok(Ok(()))) {
            tracing::warn!("hops remain in the spool, and will be sent after the next start");
        }
    }

    /// Tries every tenant, so that one which the server refuses doesn't block the others. Returns the first error.
    async fn send_backlog(&self) -> Result<(), BoxError> {
        let mut outcome = Ok(());
        for tenant in self.writer.instance.tenants() {
            let sent = self.send_tenant(&tenant).await;
            outcome = outcome.and(sent);
        }
        outcome
    }

    async fn send_tenant(&self, tenant: &Tenant) -> Result<(), BoxError> {
        let instance = &self.writer.instance;
        let mut log = instance.follow(tenant, Some(self.progress.lock().first_unsent(tenant)));
        let end = instance.follow(tenant, None).position();
        while log.position() < end
            && let Some(mut decided) = log.ready().await?
        {
            decided.retain(|one| one.change == Change::Delivered && one.submitter == self.writer.submitter);
            let hops: Vec<_> = decided.into_iter().map(|one| one.delivery).collect();
            if !hops.is_empty() {
                self.sink.send(&hops).await?;
            }
            let progress = {
                let mut progress = self.progress.lock();
                progress.sent.insert(tenant.clone(), log.position());
                progress.clone()
            };
            instance.set_export_position(Some(progress)).await?;
        }
        Ok(())
    }
}
