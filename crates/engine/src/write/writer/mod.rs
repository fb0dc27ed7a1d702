//! The middle stage, and the only one that changes trails. It decides in order, and hands records to the committer.

mod cache;
mod ingest;
mod key_rotation;
mod ownership;
mod quarantine;
mod quota;
mod removal;
mod tenants;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use hopseal_core::{AgentId, Submitter, Tenant, Timestamp, TrailId, Trust};
use hopseal_evidence::{Body, Record};
use hopseal_federation::Step;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use self::cache::Cache;
use self::quota::Quota;
use super::committer::{Acknowledge, Commit};
use super::intake::CheckedBatch;
use crate::error::Error;
use crate::logs::record_log::RecordLog;
use crate::shared::Shared;

/// How often an idle writer looks at the clock.
const TICK: Duration = Duration::from_secs(10);

/// Anything but ingest. It runs alone, with all earlier work durable.
pub(crate) type Task = Box<dyn for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, ()> + Send>;

pub(crate) enum Work {
    Batch(oneshot::Receiver<CheckedBatch>),
    Task(Task),
}

/// A log, by its position in [`Writer::tails`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TailId(usize);

const OWN: TailId = TailId(0);

/// The end of a log, with the records that aren't durable yet.
struct Tail {
    log: Arc<RecordLog>,
    size: u64,
    pending: Option<Vec<Record>>,
    /// How many trust records each agent has in this log; read on first use.
    revisions: Option<HashMap<AgentId, u64>>,
}

pub(crate) struct Writer {
    pub(crate) shared: Arc<Shared>,
    /// The observation time of what is being recorded.
    pub(crate) now: Timestamp,
    trust: Arc<Trust>,
    /// The revision of that trust, if another process records it.
    followed: Option<u64>,
    /// The tenants that the trust file names.
    named: foldhash::HashSet<Tenant>,
    tails: Vec<Tail>,
    by_tenant: HashMap<Tenant, TailId>,
    touched: Vec<TailId>,
    /// Once the instance's own log has this size, its index lists every trail that waits there for a tenant's log.
    waiting_at: u64,
    cache: Cache,
    quota: Quota,
    /// No delivery on the quarantine list was first seen before this.
    oldest_listed: Option<Timestamp>,
    last_expiry: Timestamp,
    /// Whether the running task has begun a change that a failure would leave half done. Adding a record sets it.
    /// Code that changes the trust, the keys, the open logs or the store in another way sets it first.
    pub(crate) is_dirty: bool,
    commits: mpsc::UnboundedSender<Commit>,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Shared>, commits: mpsc::UnboundedSender<Commit>) -> Self {
        let trust = shared.trust();
        let mut writer = Self {
            now: shared.clock.observation_time(),
            named: trust::named_tenants(&trust),
            trust,
            followed: None,
            tails: Vec::new(),
            by_tenant: HashMap::default(),
            touched: Vec::new(),
            waiting_at: 0,
            cache: Cache::new(shared.config.cache_bytes),
            quota: Quota::default(),
            oldest_listed: Some(Timestamp::default()),
            last_expiry: Timestamp::default(),
            is_dirty: false,
            commits,
            shared,
        };
        for log in writer.shared.logs() {
            writer.set_tail(log);
        }
        writer
    }

    pub(crate) async fn run(mut self, mut work: mpsc::UnboundedReceiver<Work>) {
        loop {
            match timeout(TICK, work.recv()).await {
                Ok(None) => return,
                Ok(Some(Work::Task(task))) => task(&mut self).await,
                Ok(Some(Work::Batch(batch))) => match batch.await {
                    Ok(batch) => self.ingest(batch).await,
                    Err(_) => {
                        self.shared.halt(Error::Panicked("hopseal-intake"));
                    }
                },
                Err(_idle) => {
                    self.now = self.shared.clock.observation_time();
                    if self.shared.running().is_ok()
                        && let Err(error) = self.expire_if_due().await
                    {
                        self.shared.stop(error);
                    }
                }
            }
        }
    }

    /// Runs a task with all earlier work durable, and stops the instance if the task fails halfway through a change.
    pub(crate) async fn run_task<T>(
        &mut self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>>,
    ) -> Result<T, Error> {
        self.drain().await.map_err(|error| self.shared.stop(error))?;
        self.now = self.shared.clock.observation_time();
        self.is_dirty = false;
        match task(self).await {
            Ok(value) => self.drain().await.map(|()| value).map_err(|error| self.shared.stop(error)),
            Err(error) if self.is_dirty => Err(self.shared.stop(error)),
            Err(error) => Err(error),
        }
    }

    /// Rebuilds the index of every log that this process writes.
    pub(crate) async fn reindex(&mut self) -> Result<(), Error> {
        self.is_dirty = true;
        let mut appender = self.shared.appender.lock().await;
        for log in self.shared.logs().into_iter().filter(|log| log.is_writable()) {
            log.reindex(&mut appender).await?;
        }
        Ok(())
    }

    /// Adds a record to the instance's own log.
    pub(crate) fn record_own(&mut self, submitter: &Submitter, body: Body) {
        self.record(OWN, submitter, body);
    }

    /// Adds a record to a log. It is durable after the next [`Writer::drain`].
    pub(crate) fn record(&mut self, tail: TailId, submitter: &Submitter, body: Body) {
        let record = Record { observed: self.now, submitter: submitter.clone(), body };
        self.touch(tail).push(record);
        self.tails[tail.0].size += 1;
    }

    /// Has every log's checkpoint signed anew with the next commit.
    pub(crate) fn touch_every_log(&mut self) {
        for tail in self.tail_ids() {
            self.touch(tail);
        }
    }

    /// Waits until everything recorded so far is durable.
    pub(crate) async fn drain(&mut self) -> Result<(), Error> {
        let (done, durable) = oneshot::channel();
        self.hand_over(vec![Box::new(|result| drop(done.send(result)))]);
        durable.await.map_err(|_| Error::Closed)??;
        self.trim_cache();
        Ok(())
    }

    fn record_steps(
        &mut self,
        tail: TailId,
        trail: &TrailId,
        submitter: &Submitter,
        steps: &mut Vec<(u64, Step)>,
        remark: &str,
    ) {
        for (number, step) in steps.drain(..) {
            self.note_listed(&step);
            self.record(tail, submitter, Body::Step { trail: trail.clone(), number, step, remark: remark.to_owned() });
            if tail == OWN {
                self.waiting_at = self.tails[OWN.0].size;
            }
        }
    }

    fn hand_over(&mut self, acknowledge: Vec<Acknowledge>) {
        if !self.touched.is_empty() {
            self.shared.clock.note_recorded(self.now);
        }
        let take = |tail: TailId| {
            let tail = &mut self.tails[tail.0];
            (tail.log.clone(), tail.pending.take().unwrap_or_default())
        };
        let records = self.touched.drain(..).map(take).collect();
        // If the committer is gone, dropping the acknowledgements tells those who wait.
        let _ = self.commits.send(Commit { records, acknowledge });
    }

    fn touch(&mut self, tail: TailId) -> &mut Vec<Record> {
        self.tails[tail.0].pending.get_or_insert_with(|| {
            self.is_dirty = true;
            self.touched.push(tail);
            Vec::new()
        })
    }

    /// Makes the writer append to this log, in place of any earlier handle to it.
    fn set_tail(&mut self, log: Arc<RecordLog>) -> TailId {
        let next = TailId(self.tails.len());
        let id = log.tenant.clone().map_or(OWN, |tenant| *self.by_tenant.entry(tenant).or_insert(next));
        let tail = Tail { size: log.raw.size(), log, pending: None, revisions: None };
        if id == next {
            self.tails.push(tail)
        } else {
            self.tails[id.0] = tail
        }
        id
    }

    /// The logs that this process writes.
    fn tail_ids(&self) -> Vec<TailId> {
        (0..self.tails.len()).map(TailId).filter(|tail| self.is_writable(*tail)).collect()
    }

    fn is_writable(&self, tail: TailId) -> bool {
        self.tails[tail.0].log.is_writable()
    }

    fn log(&self, tail: TailId) -> Arc<RecordLog> {
        self.tails[tail.0].log.clone()
    }

    /// The log where this tenant's trails are.
    fn home(&self, tenant: &Tenant) -> TailId {
        self.by_tenant.get(tenant).copied().unwrap_or(OWN)
    }
}
