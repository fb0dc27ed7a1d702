//! Deciding what the broker delivers. One loop pulls batches and offers them to the instance, while another waits
//! for their decisions and acknowledges them.

mod durable;
mod pull;
mod rescue;
mod settle;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_nats::jetstream::consumer::Info;
use backon::{BackoffBuilder, Retryable};
use hopseal_core::Submitter;
use hopseal_engine::{Instance, Receipt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};

pub use self::durable::ConsumerSettings;
use self::pull::{Puller, Received};
use self::rescue::Rescue;
use self::settle::{Offered, Settler};
use crate::broker::{Broker, PATIENCE, PAUSES};
use crate::subject::check_name;
use crate::{Error, Settings};

/// How many batches may wait for their decisions. The instance bounds their bytes.
const OFFERED: usize = 16;

/// Feeds an [`Instance`] from a durable pull consumer, and acknowledges each message once its decision is durable.
pub struct Consumer {
    broker: Broker,
    settings: ConsumerSettings,
}

/// When a consumer ends, unless it is stopped sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Never. It waits for a broker that is away.
    Stopped,
    /// When the broker has nothing left but what is put off or with another consumer.
    Drained,
}

/// What became of one message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decided {
    /// Its number in the stream.
    pub sequence: u64,
    /// The decision.
    pub receipt: Receipt,
    /// It is past the quota and may be genuine, so it stays with the broker and will come again.
    pub is_put_off: bool,
}

/// One call of [`Consumer::run`].
struct Run<'a> {
    consumer: &'a Consumer,
    settler: Settler<'a>,
    until: Until,
    /// How many messages this run has left with the broker, if it drains.
    put_off: AtomicUsize,
    unwanted: Notify,
}

impl Consumer {
    /// Connects, and makes the stream and the consumer or checks that they lose nothing.
    pub async fn connect(broker: &Settings, settings: ConsumerSettings) -> Result<Self, Error> {
        check_name("the consumer's name", &settings.name)?;
        let broker = Broker::connect(broker).await?;
        durable::safe(&broker, &settings).await?;
        Ok(Self { broker, settings })
    }

    /// As [`Consumer::connect`], but waits for a broker that is away.
    pub async fn connect_when_available(broker: &Settings, settings: ConsumerSettings) -> Result<Self, Error> {
        let mut outage = Outage::default();
        let connect = || Self::connect(broker, settings.clone());
        connect.retry(PAUSES).when(Error::is_transient).notify(|error, _| outage.note(error)).await
    }

    /// Consumes until `until`, until `stop` ends, or until `report` breaks. It then settles what it has in hand.
    ///
    /// `report` sees each batch once it is durable. Dropping the call loses nothing. If the store fails, it ends with
    /// the error, unless the store is shared: then it leaves the messages with the broker, pauses and goes on.
    pub async fn run(
        &self,
        instance: &Instance,
        submitter: &Submitter,
        until: Until,
        stop: impl Future<Output = ()>,
        report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let settler =
            Settler { broker: &self.broker, instance, submitter, tenants: Arc::new(self.settings.tenants.clone()) };
        let run = Run { consumer: self, settler, until, put_off: 0.into(), unwanted: Notify::new() };
        let (offers, offered) = mpsc::channel(OFFERED);
        let mut settling = std::pin::pin!(run.settle_all(offered, report));
        let pulled = tokio::select! {
            pulled = run.pull_all(offers) => pulled,
            () = stop => Ok(()),
            () = run.unwanted.notified() => Ok(()),
            settled = &mut settling => return settled,
        };
        let finish = async {
            settling.await?;
            // Once this is answered, the broker has read the acknowledgements before it.
            let _ = self.state().await;
            Ok(())
        };
        pulled.and(timeout(PATIENCE, finish).await.unwrap_or(Ok(())))
    }

    /// How many messages the broker holds for this consumer that aren't acknowledged.
    pub async fn backlog(&self) -> Result<u64, Error> {
        self.state().await.map(|state| state.num_pending + state.num_ack_pending as u64)
    }

    async fn state(&self) -> Result<Info, Error> {
        let subject = format!("CONSUMER.INFO.{}", durable::path(&self.broker, &self.settings));
        let state = self.broker.ask(subject, &serde_json::json!({})).await?;
        state.ok_or_else(|| self.broker.unavailable("the consumer has been deleted"))
    }
}

impl Run<'_> {
    async fn pull_all(&self, offers: mpsc::Sender<Offered>) -> Result<(), Error> {
        let Consumer { broker, settings } = self.consumer;
        let (mut outage, mut searched) = (Outage::default(), broker.connections());
        loop {
            let session = async {
                let (connections, consumer) = (broker.connections(), durable::safe(broker, settings).await?);
                if connections != searched {
                    let mut rescue = Rescue::new(broker, consumer.clone());
                    while let Some(received) = rescue.next().await? {
                        self.offer(vec![received], &offers).await;
                    }
                    searched = connections;
                }
                self.pull(Puller::new(broker, connections, &consumer, self.until).await?, &offers, &mut outage).await
            };
            match session.await {
                Err(error) if error.is_transient() => outage.pause(error, self.until).await?,
                ended => return ended,
            }
        }
    }

    async fn pull(
        &self,
        mut puller: Puller<'_>,
        offers: &mpsc::Sender<Offered>,
        outage: &mut Outage,
    ) -> Result<(), Error> {
        let mut heard = Instant::now();
        loop {
            let batch = puller.batch().await?;
            *outage = Outage::default();
            if !batch.is_empty() {
                self.offer(batch, offers).await;
                heard = Instant::now();
            } else if self.until == Until::Drained {
                let state = self.consumer.state().await?;
                // What a consumer that died had in hand comes back within `ack_wait`.
                let is_quiet = heard.elapsed() > state.config.ack_wait + PATIENCE;
                let is_settled = state.num_ack_pending <= self.put_off.load(Ordering::Relaxed);
                if state.num_pending == 0 && (is_settled || is_quiet) {
                    return Ok(());
                }
            }
        }
    }

    async fn offer(&self, batch: Vec<Received>, offers: &mpsc::Sender<Offered>) {
        if let Ok(room) = offers.reserve().await {
            room.send(self.settler.offer(batch).await);
        }
    }

    async fn settle_all(
        &self,
        mut offered: mpsc::Receiver<Offered>,
        mut report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (mut outage, mut put_off) = (Outage::default(), HashSet::new());
        while let Some(batch) = offered.recv().await {
            let decided = match self.settler.settle(batch).await {
                Ok(decided) => decided,
                Err(error) if self.may_recover(&error) => {
                    outage.pause(error, self.until).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            outage = Outage::default();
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

    fn may_recover(&self, error: &Error) -> bool {
        let is_final =
            |error: &hopseal_engine::Error| error.is_damage() || matches!(error, hopseal_engine::Error::Closed);
        self.settler.instance.is_shared() && !matches!(error, Error::Instance(error) if is_final(error))
    }
}

/// Failures in a row.
#[derive(Default)]
struct Outage(Option<(Instant, backon::ExponentialBackoff)>);

impl Outage {
    /// A run that is meant to end gives up after this long.
    const LONGEST: std::time::Duration = std::time::Duration::from_secs(60);

    fn note(&mut self, error: &Error) {
        self.0.get_or_insert_with(|| {
            tracing::warn!(%error, "consuming pauses, and will go on");
            (Instant::now(), PAUSES.build())
        });
    }

    async fn pause(&mut self, error: Error, until: Until) -> Result<(), Error> {
        self.note(&error);
        match &mut self.0 {
            Some((since, pauses)) if until == Until::Stopped || since.elapsed() < Self::LONGEST => {
                sleep(pauses.next().unwrap_or(PATIENCE)).await;
                Ok(())
            }
            _ => Err(error),
        }
    }
}
