//! A proxy's probes and metrics: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hopseal_net::ConnectionMetrics;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::Sidecar;
use crate::error::refusal;

const KEY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Status {
    sidecar: Sidecar,
    /// Cancelled when the proxy stops taking calls.
    pub(crate) draining: CancellationToken,
    key_was_usable: AtomicBool,
    registry: Registry,
    healthy: Gauge,
    ready: Gauge,
    pub(crate) connections: ConnectionMetrics,
    pub(crate) refusals: Counter,
}

/// Why calls can't be recorded now. The probes are unauthenticated, so only the log gets the details.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the store has failed; the sidecar's log has the cause, and it needs a restart")]
    StoreFailed,
    #[error("the store can't be written at the moment; the sidecar's log has the cause")]
    StoreUnavailable,
    #[error("the trust file doesn't let the agent sign with its key; the sidecar's log has the cause")]
    KeyUnusable,
    #[error("it is shutting down, and takes no new calls")]
    Draining,
}

impl Status {
    pub(crate) fn new(sidecar: Sidecar) -> Self {
        let mut registry = Registry::with_prefix("hopseal_sidecar");
        let healthy = Gauge::default();
        let ready = Gauge::default();
        let refusals = Counter::default();
        registry.register("healthy", "0 if a restart is needed", healthy.clone());
        registry.register("ready", "1 while calls are taken and recorded", ready.clone());
        registry.register("limit_refusals", "Requests refused because too many were in progress", refusals.clone());
        Self {
            sidecar,
            draining: CancellationToken::new(),
            key_was_usable: AtomicBool::new(true),
            connections: ConnectionMetrics::new(&mut registry),
            registry,
            healthy,
            ready,
            refusals,
        }
    }

    pub(crate) fn routes<S>(self: &Arc<Self>) -> Router<S> {
        Router::new()
            .route("/healthz", get(async |status: State<Arc<Self>>| status.health().map(|()| "ok\n")))
            .route("/readyz", get(async |status: State<Arc<Self>>| status.readiness().map(|()| "ready\n")))
            .route("/metrics", get(async |status: State<Arc<Self>>| status.metrics()))
            .with_state(self.clone())
    }

    /// Watches the trust until `shutdown`, and then starts the draining.
    ///
    /// Even with no traffic and no probes, the agent is registered again if it is missing, and an unusable key is
    /// logged.
    pub(crate) async fn watch_until(&self, shutdown: impl Future<Output = ()>) {
        let watch = async {
            loop {
                tokio::time::sleep(KEY_CHECK_INTERVAL).await;
                // This fails only along with the store, which the instance logs and the probes show.
                let _ = self.sidecar.recorder.writer.register_agent().await;
                let _ = self.check_key();
            }
        };
        tokio::select! {
            () = shutdown => {}
            () = watch => {}
        }
        tracing::warn!(
            timeout = ?self.sidecar.recorder.settings.shutdown_timeout,
            "shutting down: requests in progress may finish, and /readyz fails; send new calls to another replica"
        );
        self.draining.cancel();
    }

    /// This logs nothing, because the instance logs its own failures.
    fn check_store(&self) -> Result<(), Failure> {
        let health = self.sidecar.recorder.writer.instance.health();
        health.map_err(|error| if error.is_transient() { Failure::StoreUnavailable } else { Failure::StoreFailed })
    }

    fn check_key(&self) -> Result<(), Failure> {
        let recorder = &self.sidecar.recorder;
        let usable = recorder.writer.check_key(&recorder.tenant);
        let was_usable = self.key_was_usable.swap(usable.is_ok(), Ordering::Relaxed);
        if was_usable && let Err(cause) = &usable {
            tracing::error!(
                cause,
                "the agent's hops won't be accepted, so /readyz fails; \
                 fix the trust with `hopseal trust apply`, or restart with another `key`"
            );
        }
        usable.map_err(|_| Failure::KeyUnusable)
    }

    fn health(&self) -> Result<(), Failure> {
        match self.check_store() {
            Err(Failure::StoreUnavailable) => Ok(()),
            health => health,
        }
    }

    fn readiness(&self) -> Result<(), Failure> {
        if self.draining.is_cancelled() {
            return Err(Failure::Draining);
        }
        self.check_store()?;
        self.check_key()
    }

    fn metrics(&self) -> Response {
        self.healthy.set(self.health().is_ok().into());
        self.ready.set(self.readiness().is_ok().into());
        let mut text = String::new();
        // Writing to a string can't fail.
        let _ = encode_registry(&mut text, &self.registry);
        text.push_str(&self.sidecar.metrics());
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        refusal(StatusCode::SERVICE_UNAVAILABLE, &self.to_string())
    }
}
