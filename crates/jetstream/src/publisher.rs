//! Sending hops to the broker.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use backon::Retryable;
use hopseal_core::Delivery;
use tokio::sync::Mutex;

use crate::broker::{self, Broker, PAUSES};
use crate::{Error, Settings};

/// How many messages may wait for the broker's acknowledgement, and roughly how many bytes.
const WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;
/// The pauses of one call's retries add up to this, which outlasts a broker's restart.
const RETRY_FOR: Duration = Duration::from_secs(10);

/// Publishes deliveries, each on its branch's subject. Clones share the connection.
///
/// It sets no `Nats-Msg-Id`: a repeat costs the consumer nothing, and a copy on another subject is evidence.
#[derive(Clone)]
pub struct Publisher {
    settings: Arc<Settings>,
    /// It is made anew after a failure, which reads the credentials and checks the stream again.
    broker: Arc<Mutex<Option<Arc<Broker>>>>,
}

impl Publisher {
    /// Checks the settings. It connects on first use.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        broker::prepare(settings)?;
        Ok(Self { settings: settings.clone().into(), broker: Arc::default() })
    }

    /// Connects unless it has, and then makes the stream or checks that it drops nothing.
    pub async fn connect(&self) -> Result<(), Error> {
        self.broker().await.map(drop)
    }

    /// Returns once the broker has stored it. That isn't yet a decision.
    pub async fn publish(&self, delivery: &Delivery) -> Result<(), Error> {
        self.publish_all(std::slice::from_ref(delivery)).await
    }

    /// Publishes in order without waiting for each, and returns once the broker has stored them all.
    ///
    /// After an error some may be stored. Publishing them all again is safe, since repeats are free.
    pub async fn publish_all(&self, mut deliveries: &[Delivery]) -> Result<(), Error> {
        while !deliveries.is_empty() {
            let send = || async {
                let broker = self.broker().await?;
                let sent = broker.send_some(deliveries).await;
                if sent.is_err() {
                    self.broker.lock().await.take_if(|current| Arc::ptr_eq(current, &broker));
                }
                sent
            };
            let sent = send.retry(PAUSES.with_total_delay(Some(RETRY_FOR))).when(Error::is_transient).await?;
            deliveries = &deliveries[sent..];
        }
        Ok(())
    }

    async fn broker(&self) -> Result<Arc<Broker>, Error> {
        let mut current = self.broker.lock().await;
        if let Some(broker) = current.as_ref().filter(|broker| broker.is_connected()) {
            return Ok(broker.clone());
        }
        *current = None;
        let broker = Broker::connect(&self.settings).await?;
        broker.safe_stream().await?;
        Ok(current.insert(broker.into()).clone())
    }
}

impl std::fmt::Debug for Publisher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Publisher").field(&self.settings).finish()
    }
}

impl Broker {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Returns how many from the start are stored.
    async fn send_some(&self, deliveries: &[Delivery]) -> Result<usize, Error> {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for delivery in deliveries.iter().take(WINDOW) {
            let (subject, body) = self.subjects.message(delivery);
            bytes += body.len();
            answers.push(self.jetstream.publish(subject, body.into()).await.map_err(|error| self.failed(&error))?);
            if bytes >= WINDOW_BYTES {
                break;
            }
        }
        let sent = answers.len();
        for answer in answers {
            let stored = answer.await.map_err(|error| self.failed(&error))?;
            if stored.stream != self.settings.stream {
                return Err(self.refused(format!("the subject now belongs to stream {}", stored.stream)));
            }
        }
        Ok(sent)
    }

    fn failed(&self, error: &PublishError) -> Error {
        match error.kind() {
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe | PublishErrorKind::StreamNotFound => {
                self.unavailable(error)
            }
            _ => self.refused(error),
        }
    }
}
