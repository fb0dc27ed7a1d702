//! The consumer of `serve --nats`, which reports through the server's health checks and metrics.

use std::ops::ControlFlow;

use anyhow::Result;
use hopseal::Instance;
use hopseal::jetstream::{Consumer, ConsumerSettings, Decided, Settings, Until};
use hopseal_server::{BrokerMetrics, HealthCheck, Server};
use tokio::sync::watch;

use super::options::{self, Consuming};

pub(crate) struct ServerConsumer {
    broker: Settings,
    settings: ConsumerSettings,
    metrics: BrokerMetrics,
    health: HealthCheck,
}

impl ServerConsumer {
    /// `None` without `--nats`.
    pub(crate) fn new(consuming: &Consuming, server: &Server) -> Option<Self> {
        let broker = consuming.broker.settings()?;
        let metrics = server.broker_metrics(&broker.stream);
        let health = server.health_check("broker");
        let mut settings = consuming.consumer();
        settings.on_status({
            let metrics = metrics.clone();
            let health = health.clone();
            move |status| {
                metrics.set_connected(status.is_connected);
                metrics.set_backlog(status.backlog);
                metrics.set_failures(status.failures);
                match &status.paused_by {
                    Some(cause) => health.set_unready(cause),
                    None => health.set_ok(),
                }
            }
        });
        Some(Self { broker, settings, metrics, health })
    }

    /// Consumes until `stopping` changes, and waits for a broker that is away.
    ///
    /// It ends sooner only if the broker turns down the first connection, as it does for wrong settings.
    pub(crate) async fn run(self, instance: &Instance, stopping: watch::Receiver<()>) -> Result<()> {
        let Self { broker, settings, metrics, health } = self;
        let stopped = || {
            let mut stopping = stopping.clone();
            async move { _ = stopping.changed().await }
        };
        let submitter = options::submitter(&broker)?;
        let consumer = tokio::select! {
            consumer = Consumer::connect_when_available(&broker, settings) => consumer?,
            () = stopped() => return Ok(()),
        };
        let count = |decided: &[Decided]| {
            for alike in decided.chunk_by(|a, b| a.receipt.reason() == b.receipt.reason()) {
                metrics.decided(alike[0].receipt.decision(), alike.len());
            }
            ControlFlow::Continue(())
        };
        let consumed = consumer.run(instance, &submitter, Until::Stopped, stopped(), count).await;
        metrics.set_connected(false);
        if let Err(error) = &consumed {
            // The server stays up, as it does for any failed part, so that it can still be read and asked why.
            health.set_failed(format!("consuming has ended: {error}; restart the server"));
            stopped().await;
        }
        Ok(consumed?)
    }
}
