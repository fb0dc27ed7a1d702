//! Prometheus metrics. No label names a tenant, an agent or a caller, so the number of series is bounded.

use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::StatusCode;
use hopseal_core::{Decision, Reason, Verdict};
use hopseal_engine::{Member, PeerStatus};
use hopseal_net::ConnectionMetrics;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub(crate) type Labelled<const N: usize, M> = Family<[(&'static str, &'static str); N], M>;

type PerStream<M> = Family<[(&'static str, String); 1], M>;
type PerPeer = Family<[(&'static str, String); 1], Gauge>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    route: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<RequestLabels, Counter>,
    latency: Labelled<1, Histogram>,
    decisions: Labelled<2, Counter>,
    pub(crate) connections: ConnectionMetrics,
    pub(crate) refusals: Labelled<1, Counter>,
    pub(crate) records: Gauge,
    pub(crate) tenants: Gauge,
    pub(crate) ready: Gauge,
    pub(crate) failing: Labelled<1, Gauge>,
    pub(crate) alerts: Labelled<1, Counter>,
    pub(crate) alert_failures: Counter,
    pub(crate) alerts_refused: Gauge,
    pub(crate) alerts_dropped: Counter,
    servers: Gauge,
    logs_written: Gauge,
    peer_behind: PerPeer,
    peer_last_heard: PerPeer,
    peer_caught: PerPeer,
    pub(crate) reloads: Labelled<2, Counter>,
    broker_connected: PerStream<Gauge>,
    broker_backlog: PerStream<Gauge>,
    broker_failures: PerStream<Counter>,
}

/// Lets a broker's consumer that runs beside a server report in its `/metrics`. Clones share the values.
#[derive(Clone, Debug)]
pub struct BrokerMetrics {
    decisions: Labelled<2, Counter>,
    connected: Gauge,
    backlog: Gauge,
    failures: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("hopseal");
        let to = &mut registry;
        let seconds: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 2.0, 15));
        let metrics = Self {
            requests: add(to, "http_requests", "Requests, by route and status", Family::default()),
            latency: add(
                to,
                "http_request_seconds",
                "Time to an answer's headers",
                Family::new_with_constructor(seconds),
            ),
            decisions: add(
                to,
                "receipts",
                "Deliveries over HTTP and from a broker, by verdict and reason",
                Family::default(),
            ),
            connections: ConnectionMetrics::new(to),
            refusals: add(to, "limit_refusals", "Requests refused at a limit", Family::default()),
            records: add(to, "records", "Records in all logs", Gauge::default()),
            tenants: add(to, "tenants", "Tenants that have a log", Gauge::default()),
            ready: add(to, "ready", "1 while /readyz gives 200", Gauge::default()),
            failing: add(to, "failing", "1 while this check fails", Family::default()),
            alerts: add(to, "alerts", "Alerts that the webhook has taken", Family::default()),
            alert_failures: add(to, "alert_failures", "Posts to the webhook that failed", Counter::default()),
            alerts_refused: add(to, "alerts_refused", "Refused alerts that are offered again", Gauge::default()),
            alerts_dropped: add(to, "alerts_dropped", "Refused alerts that were given up", Counter::default()),
            reloads: add(to, "reloads", "Reloads of the trust file and the certificate", Family::default()),
            servers: add(to, "cluster_servers", "Servers on the database, standbys included", Gauge::default()),
            logs_written: add(to, "cluster_logs", "Logs of the database that this server writes", Gauge::default()),
            peer_behind: add(
                to,
                "peer_behind_records",
                "Records of a peer's that are yet to be read",
                Family::default(),
            ),
            peer_last_heard: add(
                to,
                "peer_last_heard_seconds",
                "When a peer's logs were last read, since 1970",
                Family::default(),
            ),
            peer_caught: add(to, "peer_caught_logs", "Logs that a peer was caught rewriting", Family::default()),
            broker_connected: add(to, "broker_connected", "1 while the broker can be pulled from", Family::default()),
            broker_backlog: add(to, "broker_backlog", "Messages that the broker holds undecided", Family::default()),
            broker_failures: add(to, "broker_failures", "Failed attempts to connect, pull or store", Family::default()),
            registry,
        };
        metrics.start_at_zero();
        metrics
    }

    /// A series that first appears at 1 shows no increase, so an alert on it would miss the first event.
    fn start_at_zero(&self) {
        count_decisions(&self.decisions, None, 0);
        for &reason in Reason::ALL {
            count_decisions(&self.decisions, Some(reason), 0);
        }
        let rejections = Reason::ALL.iter().filter(|reason| reason.verdict() == Verdict::Reject);
        for kind in rejections.map(|reason| reason.as_str()).chain(["held", "defect"]) {
            self.alerts.get_or_create(&[("kind", kind)]).inc_by(0);
        }
        for file in ["trust", "certificate"] {
            for result in ["ok", "failed"] {
                self.reloads.get_or_create(&[("file", file), ("result", result)]).inc_by(0);
            }
        }
    }

    pub(crate) fn broker(&self, stream: &str) -> BrokerMetrics {
        let labels = [("stream", stream.to_owned())];
        BrokerMetrics {
            decisions: self.decisions.clone(),
            connected: self.broker_connected.get_or_create_owned(&labels),
            backlog: self.broker_backlog.get_or_create_owned(&labels),
            failures: self.broker_failures.get_or_create_owned(&labels),
        }
    }

    pub(crate) fn answered(&self, route: &'static str, status: StatusCode, took: Duration) {
        self.requests.get_or_create(&RequestLabels { route, status: status.as_u16() }).inc();
        self.latency.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }

    pub(crate) fn decided(&self, decision: Decision, count: usize) {
        count_decisions(&self.decisions, decision.reason, count);
    }

    pub(crate) fn set_members(&self, members: &[Member]) {
        let servers = members.iter().filter(|member| member.offer.is_some()).count();
        self.servers.set(servers as i64);
        // The leader also writes the instance's own log.
        let here = members.iter().filter(|member| member.is_here);
        let logs: usize = here.map(|member| member.tenants.len() + usize::from(member.leads)).sum();
        self.logs_written.set(logs as i64);
    }

    pub(crate) fn set_peers(&self, peers: &[PeerStatus]) {
        set_per_peer(&self.peer_behind, peers, PeerStatus::behind);
        set_per_peer(&self.peer_last_heard, peers, |status| status.last_heard.unwrap_or_default().seconds());
        set_per_peer(&self.peer_caught, peers, |status| status.caught.len() as u64);
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string can't fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

impl BrokerMetrics {
    /// Counts deliveries that got this decision, together with those that came over HTTP.
    pub fn decided(&self, decision: Decision, count: usize) {
        count_decisions(&self.decisions, decision.reason, count);
    }

    /// Sets whether the consumer can pull from the broker.
    pub fn set_connected(&self, is_connected: bool) {
        self.connected.set(is_connected.into());
    }

    /// Sets how many messages the broker holds that aren't acknowledged.
    pub fn set_backlog(&self, messages: u64) {
        self.backlog.set(messages.try_into().unwrap_or(i64::MAX));
    }

    /// Sets how many attempts have failed since the consumer started. The count never falls.
    pub fn set_failures(&self, total: u64) {
        self.failures.inner().fetch_max(total, Ordering::Relaxed);
    }
}

/// Replaces all the series of a gauge, so that a removed peer's series goes too.
fn set_per_peer(gauges: &PerPeer, peers: &[PeerStatus], value: fn(&PeerStatus) -> u64) {
    gauges.clear();
    for status in peers {
        let labels = [("peer", status.peer.name.clone())];
        gauges.get_or_create(&labels).set(value(status).try_into().unwrap_or(i64::MAX));
    }
}

fn count_decisions(decisions: &Labelled<2, Counter>, reason: Option<Reason>, count: usize) {
    let verdict = reason.map_or(Verdict::Accept, Reason::verdict);
    let labels = [("verdict", verdict.as_str()), ("reason", reason.map_or("", Reason::as_str))];
    decisions.get_or_create(&labels).inc_by(count as u64);
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
