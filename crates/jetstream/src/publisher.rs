//! Sending hops to the broker.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use backon::BackoffBuilder;
use hopseal_core::Delivery;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::broker::{self, Broker, PAUSES};
use crate::stream::Role;
use crate::subject::Subjects;
use crate::{Error, Settings};

/// How many messages may wait for the broker's acknowledgement, and roughly how many bytes.
const WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;
/// While nothing is stored, the pauses between retries add up to this, which outlasts a broker's restart.
const RETRY_FOR: Duration = Duration::from_secs(10);

/// Publishes deliveries, each on its branch's subject. Clones share the connection.
///
/// It sets no `Nats-Msg-Id`: a repeat costs the consumer nothing, and a copy on another subject is evidence.
#[derive(Clone)]
pub struct Publisher {
    settings: Arc<Settings>,
    subjects: Arc<Subjects>,
    /// It is made anew after a failure, which reads the credentials and checks the stream again.
    broker: Arc<Mutex<Option<Arc<Broker>>>>,
}

/// A delivery on its way to the broker.
struct Outgoing {
    subject: String,
    body: String,
    is_stored: bool,
}

impl Publisher {
    /// Checks the settings. It connects on first use.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let (subjects, ..) = broker::prepare(settings)?;
        Ok(Self { settings: settings.clone().into(), subjects: subjects.into(), broker: Arc::default() })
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
            let window = self.window(deliveries);
            deliveries = &deliveries[window.len()..];
            self.store(window).await?;
        }
        Ok(())
    }

    /// As many from the start as may be in flight at once.
    fn window(&self, deliveries: &[Delivery]) -> Vec<Outgoing> {
        let mut window = Vec::new();
        let mut bytes = 0;
        for delivery in deliveries.iter().take(WINDOW) {
            let (subject, body) = self.subjects.message(delivery);
            bytes += body.len();
            window.push(Outgoing { subject, body, is_stored: false });
            if bytes >= WINDOW_BYTES {
                break;
            }
        }
        window
    }

    /// Sends again only what isn't stored. A busy broker takes part of a window, and might never take it whole.
    async fn store(&self, mut window: Vec<Outgoing>) -> Result<(), Error> {
        let retries = PAUSES.with_total_delay(Some(RETRY_FOR));
        let mut pauses = retries.build();
        while let Err(error) = self.send(&mut window).await {
            if window.iter().any(|message| message.is_stored) {
                window.retain(|message| !message.is_stored);
                pauses = retries.build();
            }
            match pauses.next() {
                Some(pause) if error.is_transient() => sleep(pause).await,
                _ => return Err(error),
            }
        }
        Ok(())
    }

    async fn send(&self, window: &mut [Outgoing]) -> Result<(), Error> {
        let broker = self.broker().await?;
        let sent = broker.send(window).await;
        if sent.is_err() {
            self.broker.lock().await.take_if(|current| Arc::ptr_eq(current, &broker));
        }
        sent
    }

    async fn broker(&self) -> Result<Arc<Broker>, Error> {
        let mut current = self.broker.lock().await;
        if let Some(broker) = current.as_ref().filter(|broker| broker.is_connected()) {
            return Ok(broker.clone());
        }
        *current = None;
        let broker = Broker::connect(&self.settings).await?;
        broker.safe_stream(Role::Publisher).await?;
        Ok(current.insert(broker.into()).clone())
    }
}

impl std::fmt::Debug for Publisher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Publisher").field(&self.settings).finish()
    }
}

impl Broker {
    /// Sends each message once, and marks those that are stored.
    async fn send(&self, window: &mut [Outgoing]) -> Result<(), Error> {
        let mut answers = Vec::with_capacity(window.len());
        for Outgoing { subject, body, .. } in &*window {
            let queued = self.with_timeout(self.jetstream.publish(subject.clone(), body.clone().into())).await?;
            answers.push(queued.map_err(|error| self.failed(&error))?);
        }
        let mut outcome = Ok(());
        for (message, answer) in window.iter_mut().zip(answers) {
            match answer.await {
                Ok(stored) => {
                    self.check_place(&stored)?;
                    message.is_stored = true;
                }
                // The broker has answered for this one, and may have stored those behind it.
                Err(error) if api_error_in(&error).is_some() => outcome = outcome.and(Err(self.failed(&error))),
                Err(error) => return outcome.and(Err(self.failed(&error))),
            }
        }
        outcome
    }

    fn check_place(&self, stored: &PublishAck) -> Result<(), Error> {
        if stored.stream != self.settings.stream {
            return Err(self.refused(format!("the subject now belongs to stream {}", stored.stream)));
        }
        // A subject has no domain, so streams on both sides of a leaf node can take the same message.
        match &self.settings.domain {
            Some(domain) if *domain != stored.domain => Err(self.refused(format!(
                "a stream {} outside domain {domain} takes the same subjects; remove it, or use another prefix",
                stored.stream
            ))),
            _ => Ok(()),
        }
    }

    fn failed(&self, error: &PublishError) -> Error {
        if let Some(error) = api_error_in(error) {
            return self.api_error(error);
        }
        match error.kind() {
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe | PublishErrorKind::StreamNotFound => {
                self.unavailable(error)
            }
            _ => self.refused(error),
        }
    }
}

fn api_error_in(error: &PublishError) -> Option<&async_nats::jetstream::Error> {
    error.source()?.downcast_ref()
}
