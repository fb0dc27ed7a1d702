//! The open connections of one listener, and which to close when there are too many.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;

use super::{Connection, ConnectionMetrics};

/// A connection isn't closed to make room until it has been idle this long, so a new client has time to send its
/// request.
const MIN_IDLE_TIME: Duration = Duration::from_millis(250);
/// One ranking picks 1 in this many idle connections as candidates, so its cost is spread over many evictions.
const RANKED_FRACTION: usize = 32;

pub(super) struct ConnectionTable {
    tasks: JoinSet<()>,
    open: HashMap<Id, (Connection, AbortHandle)>,
    /// The connections to evict, the next one last. Each has its `idle_since` from the ranking, which shows later
    /// activity.
    candidates: Vec<(Id, Instant)>,
    metrics: ConnectionMetrics,
}

impl ConnectionTable {
    pub(super) fn new(metrics: ConnectionMetrics) -> Self {
        Self { tasks: JoinSet::new(), open: HashMap::new(), candidates: Vec::new(), metrics }
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    /// The file descriptors in use. This includes connections that are still closing.
    pub(super) fn descriptors(&self) -> usize {
        self.tasks.len()
    }

    pub(super) fn insert(&mut self, connection: Connection, serve: impl Future<Output = ()> + Send + 'static) {
        let task = self.tasks.spawn(serve);
        self.open.insert(task.id(), (connection, task));
        self.metrics.open.inc();
    }

    /// Waits for a connection to end. `None` if there is none.
    pub(super) async fn next_closed(&mut self) -> Option<()> {
        let ended = self.tasks.join_next_with_id().await?;
        let id = match ended {
            Ok((id, ())) => id,
            Err(error) => error.id(),
        };
        self.close(id);
        Some(())
    }

    pub(super) async fn close_all(&mut self) {
        self.tasks.abort_all();
        while self.next_closed().await.is_some() {}
    }

    /// Closes idle connections until `limit` are left, as far as that can be done now.
    pub(super) fn shrink_to(&mut self, limit: usize) {
        if self.len() <= limit {
            return;
        }
        if self.candidates.is_empty() {
            self.candidates = self.rank();
        }
        while self.len() > limit
            && let Some(&(id, since)) = self.candidates.last()
        {
            let is_still_idle =
                self.open.get(&id).is_some_and(|(connection, _)| connection.idle_since() == Some(since));
            if is_still_idle {
                if since.elapsed() < MIN_IDLE_TIME {
                    return;
                }
                self.close(id);
                self.metrics.evicted.inc();
            }
            self.candidates.pop();
        }
    }

    fn close(&mut self, id: Id) {
        if let Some((_, task)) = self.open.remove(&id) {
            task.abort();
            self.metrics.open.dec();
        }
    }

    /// The client with the most idle connections loses its longest-idle one first.
    fn rank(&self) -> Vec<(Id, Instant)> {
        let idle = |(id, (connection, _)): (&Id, &(Connection, _))| {
            connection.idle_since().map(|since| (*id, since, connection.client()))
        };
        let mut newest_first = Vec::from_iter(self.open.iter().filter_map(idle));
        newest_first.sort_unstable_by_key(|(_, since, _)| Reverse(*since));
        let mut counts = HashMap::<IpAddr, usize>::new();
        let mut ranked = Vec::with_capacity(newest_first.len());
        for (id, since, client) in newest_first {
            let count = counts.entry(client).or_default();
            *count += 1;
            ranked.push((*count, id, since));
        }
        // The sort is stable, so among equal counts the longest-idle stays last.
        ranked.sort_by_key(|(count, ..)| *count);
        let spared = ranked.len() - ranked.len().div_ceil(RANKED_FRACTION);
        ranked.drain(spared..).map(|(_, id, since)| (id, since)).collect()
    }
}
