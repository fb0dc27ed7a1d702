//! The two loops of a running consumer, and what each does after a failure.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::jetstream::consumer::Info;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

use super::outage::Outage;
use super::pull::{Puller, Received};
use super::rescue::Rescue;
use super::settle::{Settler, Submitted};
use super::target::Target;
use super::{Consumer, Decided, Until, backlog, durable};
use crate::Error;
use crate::broker::{Broker, CALL_TIMEOUT};

/// How often the stream and the consumer are checked again, since either can be edited at any time.
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// After this long with nothing to store, the instance's own health says whether the store has recovered.
const IDLE: Duration = Duration::from_secs(5);

/// One call of [`Consumer::run`].
pub(super) struct Run<'a> {
    consumer: &'a Consumer,
    settler: Settler<'a>,
    until: Until,
    /// How many messages this run has left with the broker, if it drains.
    deferred: AtomicUsize,
    report_ended: Notify,
}

/// One connection of one client.
struct Session {
    broker: Arc<Broker>,
    connection: u64,
}

impl Session {
    fn new(broker: Arc<Broker>) -> Self {
        Self { connection: broker.connections(), broker }
    }

    fn is_on(&self, broker: &Arc<Broker>) -> bool {
        Arc::ptr_eq(&self.broker, broker) && !self.is_lost()
    }

    fn is_lost(&self) -> bool {
        self.broker.has_lost(self.connection)
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(consumer: &'a Consumer, target: Target<'a>, until: Until) -> Self {
        let tenants = Arc::new(consumer.settings.tenants.clone());
        let settler = Settler { connection: &consumer.connection, target, settings: &consumer.settings, tenants };
        Self { consumer, settler, until, deferred: 0.into(), report_ended: Notify::new() }
    }

    /// Returns once `report` has asked to stop.
    pub(super) async fn report_ended(&self) {
        self.report_ended.notified().await;
    }

    pub(super) async fn pull_all(&self, queue: mpsc::Sender<Submitted>) -> Result<(), Error> {
        let Consumer { connection, monitor, .. } = self.consumer;
        let mut session = Session::new(connection.current());
        let mut outage = Outage::default();
        while let Err(error) = self.attempt(&mut session, &queue, &mut outage).await {
            if self.until == Until::Drained && matches!(error, Error::Unsafe { .. } | Error::WrongPrefix { .. }) {
                return Err(error);
            }
            // A dropped connection is often back at once. If it isn't, the next attempt learns why.
            if outage.failures == 0 && session.is_lost() {
                monitor.count_failure();
            } else {
                monitor.paused(&error);
            }
            outage.pause(error, self.until).await?;
        }
        Ok(())
    }

    /// Connects if need be, and pulls until the run ends or something fails.
    async fn attempt(
        &self,
        session: &mut Session,
        queue: &mpsc::Sender<Submitted>,
        outage: &mut Outage,
    ) -> Result<(), Error> {
        let connection = &self.consumer.connection;
        // A login that has lost its rights stays connected, so repeated failures also call for a new client.
        let broker = if outage.failures > 1 { connection.renew().await? } else { connection.live().await? };
        let state = self.check(&broker).await?;
        if !session.is_on(&broker) {
            let next = Session::new(broker.clone());
            let mut rescue = Rescue::new(&broker, state.clone());
            while let Some(received) = rescue.next().await? {
                self.submit(vec![received], queue).await;
            }
            *session = next;
        }

        let mut puller = Puller::new(&broker, session.connection, &state, self.until).await?;
        let mut heard = Instant::now();
        let mut checked = Instant::now();
        loop {
            let batch = puller.batch().await?;
            if puller.is_answered() {
                *outage = Outage::default();
                self.consumer.monitor.broker_answered();
            }
            if !batch.is_empty() {
                self.submit(batch, queue).await;
                heard = Instant::now();
            } else if self.until == Until::Drained && self.is_drained(heard).await? {
                return Ok(());
            }
            if checked.elapsed() >= CHECK_EVERY {
                self.check(&broker).await?;
                checked = Instant::now();
            }
        }
    }

    /// Fails unless the consumer can be used safely, and notes its backlog.
    async fn check(&self, broker: &Broker) -> Result<Info, Error> {
        let state = durable::safe(broker, &self.consumer.settings).await?;
        self.consumer.monitor.set_backlog(backlog(&state));
        if state.paused {
            // Its pulls would expire as if the stream were empty.
            return Err(broker.refused(format!("consumer {} is paused; resume it on the broker", state.name)));
        }
        Ok(state)
    }

    async fn is_drained(&self, heard: Instant) -> Result<bool, Error> {
        let state = self.consumer.state().await?;
        // What a consumer that died had in hand comes back within `ack_wait`.
        let is_quiet = heard.elapsed() > state.config.ack_wait + CALL_TIMEOUT;
        let is_settled = state.num_ack_pending <= self.deferred.load(Ordering::Relaxed);
        Ok(state.num_pending == 0 && (is_settled || is_quiet))
    }

    async fn submit(&self, batch: Vec<Received>, queue: &mpsc::Sender<Submitted>) {
        if let Ok(room) = queue.reserve().await {
            room.send(self.settler.submit(batch).await);
        }
    }

    pub(super) async fn settle_all(
        &self,
        mut queue: mpsc::Receiver<Submitted>,
        mut report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let monitor = &self.consumer.monitor;
        let mut outage = Outage::default();
        let mut deferred = HashSet::new();
        while let Some(batch) = self.next_batch(&mut queue).await {
            let decided = match self.settler.settle(batch).await {
                Ok(decided) => decided,
                Err(error) if is_transient(&error) => {
                    monitor.paused(&error);
                    outage.pause(error, self.until).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            outage = Outage::default();
            monitor.store_answered();
            if self.until == Until::Drained {
                for Decided { sequence, is_deferred, .. } in &decided {
                    if *is_deferred {
                        deferred.insert(*sequence);
                    } else {
                        deferred.remove(sequence);
                    }
                }
                self.deferred.store(deferred.len(), Ordering::Relaxed);
            }
            if report(&decided).is_break() {
                self.report_ended.notify_one();
            }
        }
        Ok(())
    }

    /// Another server may take the messages that failed here, and then no batch comes to show the recovery.
    async fn next_batch(&self, queue: &mut mpsc::Receiver<Submitted>) -> Option<Submitted> {
        loop {
            if let Ok(batch) = timeout(IDLE, queue.recv()).await {
                return batch;
            }
            if self.settler.target.is_healthy().await {
                self.consumer.monitor.store_answered();
            }
        }
    }
}

/// Whether a failure to decide a batch may end by itself.
fn is_transient(error: &Error) -> bool {
    match error {
        Error::Instance(cause) => cause.is_transient(),
        Error::Server(cause) => cause.kind().is_transient(),
        _ => false,
    }
}
