//! Asking the broker for batches of messages.
//!
//! The client's own stream of messages can't tell where a batch ends, nor that the backlog has.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::consumer::Info;
use async_nats::{Message, StatusCode, Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::Until;
use crate::Error;
use crate::broker::{Broker, CALL_TIMEOUT, api_prefix};

/// What the instance checks at once.
const BATCH: usize = 2048;
const BATCH_BYTES: usize = 8 << 20;
/// A pull that finds nothing ends after this long, which shows that the broker and the consumer are still there.
const EXPIRY: Duration = Duration::from_secs(1);
/// A run that drains learns of the backlog's end only then.
const DRAINING_EXPIRY: Duration = Duration::from_millis(50);
/// How long a batch may take to fill while more is on its way.
const LINGER: Duration = Duration::from_millis(50);
/// A busy broker may drop a pull that has expired without saying so. This long after its expiry, another is sent.
const SLACK: Duration = Duration::from_millis(200);

/// What the broker says of one delivery, in the subject that takes its acknowledgement.
pub(super) struct Ticket {
    pub(super) reply: Subject,
    /// 1 the first time.
    pub(super) attempt: u64,
    pub(super) sequence: u64,
    /// How many messages wait behind it.
    behind: u64,
}

pub(super) struct Received {
    pub(super) ticket: Ticket,
    pub(super) message: Message,
}

pub(super) struct Puller<'a> {
    broker: &'a Broker,
    connection: u64,
    inbox: String,
    answers: Subscriber,
    next: String,
    batch: usize,
    bytes: usize,
    expiry: Duration,
    pulls: u64,
    open: Option<Pull>,
    /// Since when pulls have had no answer.
    unanswered: Option<Instant>,
}

struct Pull {
    /// Where its status comes.
    reply: String,
    left: usize,
    deadline: Instant,
}

impl Ticket {
    /// `$JS.ACK.[domain.account.]stream.consumer.attempt.sequence.delivery.time.behind[.more]`
    pub(super) fn read(reply: Subject) -> Option<Self> {
        let parts = reply.strip_prefix("$JS.ACK.")?.split('.');
        let names = if parts.clone().count() == 7 { 2 } else { 4 };
        let mut numbers = parts.skip(names).map(|part| part.parse().ok());
        Some(Self { attempt: numbers.next()??, sequence: numbers.next()??, behind: numbers.nth(2)??, reply })
    }
}

impl<'a> Puller<'a> {
    /// It fails once the broker's count of connections is no longer `connection`.
    pub(super) async fn new(broker: &'a Broker, connection: u64, consumer: &Info, until: Until) -> Result<Self, Error> {
        let inbox = broker.client.new_inbox();
        let config = &consumer.config;
        let subscribed = broker.with_timeout(broker.client.subscribe(format!("{inbox}.*"))).await?;
        let answers = subscribed.map_err(|error| broker.unavailable(error))?;
        let within =
            |limit: i64, wanted: usize| usize::try_from(limit).ok().filter(|l| *l > 0).unwrap_or(wanted).min(wanted);
        let expiry = if until == Until::Drained { DRAINING_EXPIRY } else { EXPIRY };
        Ok(Self {
            next: format!(
                "{}.CONSUMER.MSG.NEXT.{}.{}",
                api_prefix(&broker.settings),
                consumer.stream_name,
                consumer.name
            ),
            batch: within(config.max_batch, BATCH),
            // A message that fitted no pull would block the stream.
            bytes: within(config.max_bytes, BATCH_BYTES + broker.client.max_payload()),
            expiry: if config.max_expires.is_zero() { expiry } else { expiry.min(config.max_expires) },
            pulls: 0,
            open: None,
            unanswered: None,
            broker,
            connection,
            inbox,
            answers,
        })
    }

    /// The next messages, or none once a pull has expired. While a backlog lasts, the batch after is already asked for.
    pub(super) async fn batch(&mut self) -> Result<Vec<Received>, Error> {
        if self.broker.has_lost(self.connection) {
            return Err(self.broker.unavailable("the connection was lost"));
        }
        let mut batch = Vec::<Received>::new();
        let mut until = None;
        self.pull().await?;
        while let Some(pull) = &mut self.open {
            let mut message = match self.answers.next().now_or_never() {
                Some(message) => message,
                None if batch.last().is_some_and(|last| last.ticket.behind == 0) => break,
                None => match timeout_at(until.unwrap_or(pull.deadline), self.answers.next()).await {
                    Ok(message) => message,
                    Err(_) if !batch.is_empty() => break,
                    Err(_) if self.unanswered.get_or_insert_with(Instant::now).elapsed() < CALL_TIMEOUT => {
                        self.open = None;
                        break;
                    }
                    Err(_) => return Err(self.broker.unavailable("a pull wasn't answered")),
                },
            }
            .ok_or_else(|| self.broker.unavailable("the connection is closed"))?;
            self.unanswered = None;

            if let Some(ticket) = message.reply.take().and_then(Ticket::read) {
                until.get_or_insert_with(|| Instant::now() + LINGER);
                batch.push(Received { ticket, message });
                pull.left -= 1;
                self.open.take_if(|pull| pull.left == 0);
            } else if *message.subject == *pull.reply {
                self.open = None;
                if batch.is_empty() && !is_ordinary_end(&message) {
                    let cause = message.description.as_deref().unwrap_or("nothing answers for the consumer");
                    return Err(self.broker.unavailable(cause));
                }
            }
        }
        if batch.last().is_some_and(|last| last.ticket.behind > 0) {
            self.pull().await?;
        }
        Ok(batch)
    }

    /// Whether the broker answered the last pull. An empty batch doesn't tell.
    pub(super) fn is_answered(&self) -> bool {
        self.unanswered.is_none()
    }

    async fn pull(&mut self) -> Result<(), Error> {
        if self.open.is_none() {
            self.pulls += 1;
            let reply = format!("{}.{}", self.inbox, self.pulls);
            let request = json!({"batch": self.batch, "max_bytes": self.bytes, "expires": self.expiry.as_nanos()});
            let sent =
                self.broker.client.publish_with_reply(self.next.clone(), reply.clone(), request.to_string().into());
            self.broker.with_timeout(sent).await?.map_err(|error| self.broker.unavailable(error))?;
            self.open = Some(Pull { reply, left: self.batch, deadline: Instant::now() + self.expiry + SLACK });
        }
        Ok(())
    }
}

impl Broker {
    /// How often it has connected.
    pub(super) fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Whether the connection with that count has ended.
    pub(super) fn has_lost(&self, connection: u64) -> bool {
        !self.is_connected() || self.connections() != connection
    }
}

/// The pull expired, or is full.
fn is_ordinary_end(status: &Message) -> bool {
    let is_full =
        status.description.as_deref().is_some_and(|text| text.contains("Size Exceeds") || text.contains("Completed"));
    is_full || [Some(StatusCode::TIMEOUT), Some(StatusCode::NOT_FOUND)].contains(&status.status)
}
