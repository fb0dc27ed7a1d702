//! The two loops of a running consumer, and what each does after a failure.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::jetstream::consumer::Info;
use hopseal_core::Submitter;
use hopseal_engine::Instance;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

use super::outage::Outage;
use super::pull::{Puller, Received};
use super::rescue::Rescue;
use super::settle::{Offered, Settler};
use super::{Consumer, Decided, Until, backlog, durable};
use crate::Error;
use crate::broker::{Broker, PATIENCE};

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
    put_off: AtomicUsize,
    unwanted: Notify,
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
    pub(super) fn new(consumer: &'a Consumer, instance: &'a Instance, submitter: &'a Submitter, until: Until) -> Self {
        let tenants = Arc::new(consumer.settings.tenants.clone());
        let settler = Settler { connection: &consumer.connection, instance, submitter, tenants };
        Self { consumer, settler, until, put_off: 0.into(), unwanted: Notify::new() }
    }

    /// Ends when `report` has broken.
    pub(super) async fn unwanted(&self) {
        self.unwanted.notified().await;
    }

    pub(super) async fn pull_all(&self, offers: mpsc::Sender<Offered>) -> Result<(), Error> {
        let Consumer { connection, monitor, .. } = self.consumer;
        let mut session = Session::new(connection.current());
        let mut outage = Outage::default();
        while let Err(error) = self.attempt(&mut session, &offers, &mut outage).await {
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
        offers: &mpsc::Sender<Offered>,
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
                self.offer(vec![received], offers).await;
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
                self.offer(batch, offers).await;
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
        let is_quiet = heard.elapsed() > state.config.ack_wait + PATIENCE;
        let is_settled = state.num_ack_pending <= self.put_off.load(Ordering::Relaxed);
        Ok(state.num_pending == 0 && (is_settled || is_quiet))
    }

    async fn offer(&self, batch: Vec<Received>, offers: &mpsc::Sender<Offered>) {
        if let Ok(room) = offers.reserve().await {
            room.send(self.settler.offer(batch).await);
        }
    }

    pub(super) async fn settle_all(
        &self,
        mut offered: mpsc::Receiver<Offered>,
        mut report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let monitor = &self.consumer.monitor;
        let mut outage = Outage::default();
        let mut put_off = HashSet::new();
        while let Some(batch) = self.next_batch(&mut offered).await {
            let decided = match self.settler.settle(batch).await {
                Ok(decided) => decided,
                Err(error) if matches!(&error, Error::Instance(cause) if cause.is_transient()) => {
                    monitor.paused(&error);
                    outage.pause(error, self.until).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            outage = Outage::default();
            monitor.store_answered();
            if self.until == Until::Drained {
                for Decided { sequence, is_put_off, .. } in &decided {
                    let _ = if *is_put_off { put_off.insert(*sequence) } else { put_off.remove(sequence) };
                }
                self.put_off.store(put_off.len(), Ordering::Relaxed);
            }
            if report(&decided).is_break() {
                self.unwanted.notify_one();
            }
        }
        Ok(())
    }

    /// Another server may take the messages that failed here, and then no batch comes to show the recovery.
    async fn next_batch(&self, offered: &mut mpsc::Receiver<Offered>) -> Option<Offered> {
        loop {
            if let Ok(batch) = timeout(IDLE, offered.recv()).await {
                return batch;
            }
            if self.settler.instance.health().is_ok() {
                self.consumer.monitor.store_answered();
            }
        }
    }
}
