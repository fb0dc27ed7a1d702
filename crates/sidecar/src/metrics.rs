//! Prometheus metrics. A label comes from this crate or from a route, so their number is bounded.

use hopseal_core::AgentId;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) type Labelled<T> = Family<[(&'static str, T); 1], Counter>;

#[derive(Default)]
pub(crate) struct Metrics {
    registry: Registry,
    requests: Labelled<&'static str>,
    unlinked: Labelled<&'static str>,
    without_sidecar: Labelled<String>,
    pub(crate) hops: Counter,
    pub(crate) failures: Counter,
    pub(crate) refused: Counter,
    pub(crate) refused_bodies: Labelled<&'static str>,
    pub(crate) memory: Gauge,
    pub(crate) scratch: Gauge,
    pub(crate) unfinished: Gauge,
    pub(crate) backlog: Gauge,
    pub(crate) spool_failures: Counter,
    pub(crate) spool_rejected: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (all, mut registry) = (Self::default(), Registry::with_prefix("hopseal_sidecar"));
        registry.register("requests", "Requests, calls, webhooks and reports", all.requests.clone());
        registry.register("unlinked", "Calls that couldn't be linked", all.unlinked.clone());
        registry.register("calls_without_sidecar", "Calls that came back with no hop", all.without_sidecar.clone());
        registry.register("hops", "Hops signed and stored", all.hops.clone());
        registry.register("recording_failures", "Times that traffic couldn't be recorded", all.failures.clone());
        registry.register("refused_calls", "Calls with no route, or barred by a card", all.refused.clone());
        registry.register("refused_bodies", "Bodies that were past a limit or a budget", all.refused_bodies.clone());
        registry.register("body_memory_bytes", "Memory that bodies and their records hold", all.memory.clone());
        registry.register("scratch_bytes", "Disk space that scratch files hold", all.scratch.clone());
        registry.register("unfinished_tasks", "Tasks met since the start and not seen to end", all.unfinished.clone());
        registry.register("spool_backlog", "Records that the server or broker hasn't taken", all.backlog.clone());
        registry.register("spool_failures", "Failures to reach the server or broker", all.spool_failures.clone());
        registry.register("spool_rejected", "Hops that the server rejected", all.spool_rejected.clone());
        Self { registry, ..all }
    }

    pub(crate) fn request(&self, kind: &'static str) {
        self.requests.get_or_create(&[("kind", kind)]).inc();
    }

    pub(crate) fn unlinked(&self, cause: &'static str) {
        self.unlinked.get_or_create(&[("cause", cause)]).inc();
    }

    pub(crate) fn without_sidecar(&self, callee: &AgentId) {
        let label = callee.as_str().replace(['"', '\\'], "_");
        self.without_sidecar.get_or_create(&[("callee", label)]).inc();
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string can't fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
