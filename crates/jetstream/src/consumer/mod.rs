//! Deciding what the broker delivers. One loop pulls batches and submits them to the instance, while another waits
//! for their decisions and acknowledges them.

mod connection;
mod durable;
mod outage;
mod pull;
mod rescue;
mod run;
mod settings;
mod settle;
mod status;
mod stored;
mod target;

use std::ops::ControlFlow;

use async_nats::jetstream::consumer::Info;
use backon::Retryable;
use hopseal_api::deliveries::Receipt;
use hopseal_client::Client;
use hopseal_core::Submitter;
use hopseal_engine::Instance;
use tokio::sync::mpsc;
use tokio::time::timeout;

use self::connection::Connection;
use self::run::Run;
pub use self::settings::ConsumerSettings;
use self::status::Monitor;
pub use self::status::Status;
use self::target::Target;
use crate::broker::{Broker, CALL_TIMEOUT, PAUSES};
use crate::subject::check_name;
use crate::{Error, Settings};

/// How many batches may wait for their decisions. The instance bounds their bytes.
const QUEUED_BATCHES: usize = 16;

/// Feeds an [`Instance`] from a durable pull consumer, and acknowledges each message once its decision is durable.
pub struct Consumer {
    connection: Connection,
    settings: ConsumerSettings,
    monitor: Monitor,
}

/// When a consumer ends, unless it is stopped sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Never. It waits for a broker that is away, refuses the login, or has been given unsafe settings.
    Stopped,
    /// When the broker has nothing left but what is deferred or with another consumer.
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
    /// It may be genuine, but is past the quota or outside the prefix. It stays with the broker and will come again.
    pub is_deferred: bool,
}

impl Consumer {
    /// Connects, and makes the stream and the consumer or checks that they lose nothing.
    pub async fn connect(broker: &Settings, settings: ConsumerSettings) -> Result<Self, Error> {
        let monitor = Monitor::new(settings.listener.clone());
        let connection = open(broker, &settings, &monitor).await?;
        Ok(Self { connection, settings, monitor })
    }

    /// As [`Consumer::connect`], but waits for a broker that is away.
    pub async fn connect_when_available(broker: &Settings, settings: ConsumerSettings) -> Result<Self, Error> {
        let monitor = Monitor::new(settings.listener.clone());
        let attempt = || open(broker, &settings, &monitor);
        let attempts = attempt.retry(PAUSES).when(Error::is_transient).notify(|error, _| monitor.paused(error));
        let connection = attempts.await?;
        Ok(Self { connection, settings, monitor })
    }

    /// Consumes until `until`, until `stop` ends, or until `report` breaks. It then settles what it has in hand.
    ///
    /// `report` sees each batch once it is durable. Dropping the call loses nothing. If the store fails and may
    /// recover, it leaves the messages with the broker, pauses and goes on. Otherwise it ends with the error.
    pub async fn run(
        &self,
        instance: &Instance,
        submitter: &Submitter,
        until: Until,
        stop: impl Future<Output = ()>,
        report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.run_on(Target::Instance(instance, submitter), until, stop, report).await
    }

    /// As [`Consumer::run`], but a server decides. Every message that is past the quota stays with the broker.
    ///
    /// The client's token must cover every tenant that the settings allow.
    pub async fn run_on_server(
        &self,
        server: &Client,
        until: Until,
        stop: impl Future<Output = ()>,
        report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        target::check_token(server, &self.settings.tenants).await?;
        self.run_on(Target::Server(server), until, stop, report).await
    }

    async fn run_on(
        &self,
        target: Target<'_>,
        until: Until,
        stop: impl Future<Output = ()>,
        report: impl FnMut(&[Decided]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let run = Run::new(self, target, until);
        let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
        let mut settling = std::pin::pin!(run.settle_all(receiver, report));
        let pulled = tokio::select! {
            pulled = run.pull_all(sender) => pulled,
            () = stop => Ok(()),
            () = run.report_ended() => Ok(()),
            settled = &mut settling => return settled,
        };
        let finish = async {
            settling.await?;
            // Once this is answered, the broker has read the acknowledgements before it.
            let _ = self.state().await;
            Ok(())
        };
        pulled.and(timeout(CALL_TIMEOUT, finish).await.unwrap_or(Ok(())))
    }

    /// How many messages the broker holds for this consumer that aren't acknowledged.
    pub async fn backlog(&self) -> Result<u64, Error> {
        self.state().await.map(|state| backlog(&state))
    }

    async fn state(&self) -> Result<Info, Error> {
        let broker = self.connection.live().await?;
        let state = durable::find(&broker, &self.settings).await?;
        state.ok_or_else(|| broker.unavailable("the consumer has been deleted"))
    }
}

async fn open(broker: &Settings, settings: &ConsumerSettings, monitor: &Monitor) -> Result<Connection, Error> {
    check_name("the consumer's name", &settings.name)?;
    let broker = Broker::connect(broker).await?;
    let state = durable::safe(&broker, settings).await?;
    monitor.set_backlog(backlog(&state));
    monitor.broker_answered();
    Ok(Connection::new(broker))
}

fn backlog(state: &Info) -> u64 {
    state.num_pending.saturating_add(state.num_ack_pending as u64)
}
