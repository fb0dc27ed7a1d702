//! Sending hops to the broker.

use std::time::Duration;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use backon::Retryable;
use hopseal_core::Delivery;

use crate::broker::{Broker, PAUSES};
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
    broker: Broker,
}

impl Publisher {
    /// Connects, and makes the stream or checks that it drops nothing.
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let broker = Broker::connect(settings).await?;
        broker.safe_stream().await?;
        Ok(Self { broker })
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
            let send = || self.send_some(deliveries);
            let sent = send.retry(PAUSES.with_total_delay(Some(RETRY_FOR))).when(Error::is_transient).await?;
            deliveries = &deliveries[sent..];
        }
        Ok(())
    }

    async fn send_some(&self, deliveries: &[Delivery]) -> Result<usize, Error> {
        // The client would hold them until it is connected again, and each attempt would add a copy.
        if self.broker.client.connection_state() != async_nats::connection::State::Connected {
            return Err(self.broker.unavailable("the connection is lost"));
        }
        let (mut answers, mut bytes) = (Vec::new(), 0);
        while let Some(delivery) =
            deliveries.get(answers.len()).filter(|_| answers.len() < WINDOW && bytes < WINDOW_BYTES)
        {
            let (subject, body) = self.broker.subjects.message(delivery);
            bytes += body.len();
            answers
                .push(self.broker.jetstream.publish(subject, body.into()).await.map_err(|error| self.failed(&error))?);
        }
        let sent = answers.len();
        for answer in answers {
            let stored = answer.await.map_err(|error| self.failed(&error))?;
            if stored.stream != self.broker.settings.stream {
                return Err(self.broker.refused(format!("the subject now belongs to stream {}", stored.stream)));
            }
        }
        Ok(sent)
    }

    fn failed(&self, error: &PublishError) -> Error {
        match error.kind() {
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe | PublishErrorKind::StreamNotFound => {
                self.broker.unavailable(error)
            }
            _ => self.broker.refused(error),
        }
    }
}
