//! Limited resources that callers share. Each pool has a fixed size, and no caller can take all of it.

use std::time::Duration;

use axum::body::Bytes;
use hopseal_core::Submitter;
use hopseal_net::{LogThrottle, Shares};
use prometheus_client::metrics::counter::Counter;
use tokio::time::timeout;

use crate::Limits;
use crate::auth::limiter::current_caller;
use crate::metrics::Metrics;
use crate::problem::Problem;

const BODY_BYTES: usize = 128 << 20;
const DECIDING_BYTES: usize = 128 << 20;
const UNREAD_BYTES: usize = 64 << 20;
/// The receipts of about three million deliveries.
const BACKLOG_BYTES: usize = 1 << 30;

pub(crate) type Share = hopseal_net::Share<Submitter>;

pub(crate) struct Pools {
    pub(crate) streams: Pool,
    pub(crate) queries: Pool,
    pub(crate) bundles: Pool,
    pub(crate) followers: Pool,
    /// Bytes of memory for request bodies that are read whole.
    pub(crate) bodies: Pool,
    /// Bytes of memory for deliveries that are being decided, and for their receipts.
    pub(crate) deciding: Pool,
    /// Bytes of memory for what the clients of streams and followers haven't read.
    pub(crate) unread: Pool,
    /// Bytes on disk for receipts that clients haven't read.
    pub(crate) backlog: Pool,
}

pub(crate) struct Pool {
    pub(crate) shares: Shares<Submitter>,
    queue_timeout: Duration,
    refusals: Refusals,
}

/// Counts and logs the requests that one limit refuses.
pub(crate) struct Refusals {
    limit: &'static str,
    remedy: &'static str,
    count: Counter,
    log: LogThrottle,
}

impl Pools {
    pub(crate) fn new(limits: &Limits, metrics: &Metrics) -> Self {
        let pool = |name, size, remedy| Pool {
            shares: Shares::new(size),
            queue_timeout: limits.queue_timeout,
            refusals: Refusals::new(name, remedy, metrics),
        };
        let slow_down = "have the caller send fewer requests at once, and read its answers";
        Self {
            streams: pool("streams", limits.streams, "raise `limits.streams`, or have the caller open fewer"),
            queries: pool("queries", limits.queries, "raise `limits.queries`, or have the caller send fewer at once"),
            bundles: pool("bundles", limits.bundles, "raise `limits.bundles`, or have the caller fetch fewer at once"),
            followers: pool("followers", limits.followers, "raise `limits.followers`, or have the caller open fewer"),
            bodies: pool("bodies", BODY_BYTES, slow_down),
            deciding: pool("deciding", DECIDING_BYTES, slow_down),
            unread: pool("unread", UNREAD_BYTES, slow_down),
            backlog: pool("backlog", BACKLOG_BYTES, slow_down),
        }
    }
}

impl Pool {
    /// Takes `units` for the caller of the current request, and waits no longer than a request may queue.
    pub(crate) async fn take(&self, units: usize) -> Result<Share, Problem> {
        let caller = current_caller();
        timeout(self.queue_timeout, self.shares.take(&caller, units)).await.map_err(|_| {
            self.refusals.record(&caller);
            let limit = self.refusals.limit;
            Problem::unavailable(format!(
                "the server is overloaded, or this caller has its full share ({limit}); send the request again"
            ))
        })
    }
}

impl Refusals {
    pub(crate) fn new(limit: &'static str, remedy: &'static str, metrics: &Metrics) -> Self {
        let count = metrics.refusals.get_or_create(&[("limit", limit)]).clone();
        Self { limit, remedy, count, log: LogThrottle::default() }
    }

    pub(crate) fn record(&self, caller: &Submitter) {
        self.count.inc();
        if self.log.is_due() {
            tracing::warn!(limit = self.limit, %caller, "a limit is reached, so requests are refused; {}", self.remedy);
        }
    }
}

/// Ties `share` to the bytes, so that it is released when the last reference is dropped, such as after they are sent.
pub(crate) fn counted(mut bytes: Vec<u8>, mut share: Share) -> Bytes {
    struct Counted {
        bytes: Vec<u8>,
        _share: Share,
    }
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    bytes.shrink_to_fit();
    share.shrink_to(bytes.len());
    Bytes::from_owner(Counted { bytes, _share: share })
}
