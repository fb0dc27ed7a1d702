//! Connection metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Metrics of one or more listeners. Clones share the same counters.
#[derive(Clone, Default)]
pub struct ConnectionMetrics {
    pub(super) open: Gauge,
    pub(super) over_limit: Counter,
    pub(super) evicted: Counter,
    pub(super) accept_failures: Counter,
}

impl ConnectionMetrics {
    /// Adds them to `registry`, under names that begin with `http_`.
    pub fn new(registry: &mut Registry) -> Self {
        let all = Self::default();
        registry.register("http_connections", "Open connections", all.open.clone());
        registry.register(
            "http_connections_over_limit",
            "Connections accepted while at the limit",
            all.over_limit.clone(),
        );
        registry.register("http_connections_evicted", "Connections closed to make room", all.evicted.clone());
        registry.register("http_accept_failures", "Failures to accept a connection", all.accept_failures.clone());
        all
    }
}
