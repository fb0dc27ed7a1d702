//! Prometheus metrics. Every label value is a constant or comes from a route, so the number of series is bounded.

use hopseal_core::AgentId;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) type LabelledCounter<T> = Family<[(&'static str, T); 1], Counter>;

#[derive(Default)]
pub(crate) struct Metrics {
    registry: Registry,
    requests: LabelledCounter<&'static str>,
    unlinked: LabelledCounter<&'static str>,
    without_sidecar: LabelledCounter<String>,
    pub(crate) hops: Counter,
    pub(crate) failures: Counter,
    pub(crate) refused_calls: Counter,
    pub(crate) refused_bodies: LabelledCounter<&'static str>,
    pub(crate) memory: Gauge,
    pub(crate) scratch: Gauge,
    pub(crate) unfinished: Gauge,
    pub(crate) backlog: Gauge,
    pub(crate) spool_failures: Counter,
    pub(crate) spool_rejected: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let all = Self::default();
        let mut registry = Registry::with_prefix("hopseal_sidecar");
        registry.register("requests", "Requests, calls, webhooks and reports", all.requests.clone());
        registry.register("unlinked", "Calls that couldn't be linked", all.unlinked.clone());
        registry.register("calls_without_sidecar", "Calls that came back with no hop", all.without_sidecar.clone());
        registry.register("hops", "Hops signed and stored", all.hops.clone());
        registry.register("recording_failures", "Times that traffic couldn't be recorded", all.failures.clone());
        registry.register("refused_calls", "Calls with no route, or barred by a card", all.refused_calls.clone());
        registry.register("refused_bodies", "Bodies that exceeded a limit or a budget", all.refused_bodies.clone());
        registry.register("body_memory_bytes", "Memory used by bodies and their records", all.memory.clone());
        registry.register("scratch_bytes", "Disk space used by scratch files", all.scratch.clone());
        registry.register("unfinished_tasks", "Tasks seen since the start that haven't ended", all.unfinished.clone());
        registry.register("spool_backlog", "Records not yet sent to the server or broker", all.backlog.clone());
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
