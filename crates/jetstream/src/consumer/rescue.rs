//! Messages that the broker stores and the client can't receive.
//!
//! The client drops its connection over a subject or a header that it can't parse, and would again at each
//! redelivery, with every message behind it. JetStream's API hands out the same message as JSON, which it can.

use async_nats::jetstream::consumer::Info;
use async_nats::{HeaderName, Message};

use super::pull::{Received, Ticket};
use super::stored::Stored;
use crate::Error;
use crate::broker::Broker;

/// A search through the messages that were delivered and may not be acknowledged.
pub(super) struct Rescue<'a> {
    broker: &'a Broker,
    consumer: Info,
    from: u64,
}

impl<'a> Rescue<'a> {
    pub(super) fn new(broker: &'a Broker, consumer: Info) -> Self {
        Self { broker, from: consumer.ack_floor.stream_sequence + 1, consumer }
    }

    /// The next one that no client of ours can have received, so that acknowledging it takes it from nobody.
    pub(super) async fn next(&mut self) -> Result<Option<Received>, Error> {
        let Info { stream_name: stream, name, delivered, num_ack_pending, .. } = &self.consumer;
        while *num_ack_pending > 0 && self.from <= delivered.stream_sequence {
            let stored = self.broker.next_stored(self.from, &self.broker.subjects.all()).await?;
            let Some(Stored { subject, sequence, headers, body }) = stored else { break };
            self.from = sequence + 1;
            if sequence <= delivered.stream_sequence && !is_receivable(&subject, &headers) {
                let message = Message {
                    subject: subject.into(),
                    payload: body.into(),
                    reply: None,
                    headers: None,
                    status: None,
                    description: None,
                    length: 0,
                };
                // The broker finds a delivery by its sequence in the stream.
                let ticket = Ticket::read(format!("$JS.ACK.{stream}.{name}.2.{sequence}.0.0.0").into());
                return Ok(ticket.map(|ticket| Received { ticket, message }));
            }
        }
        Ok(None)
    }
}

fn is_receivable(subject: &str, headers: &[u8]) -> bool {
    let Ok(mut lines) = str::from_utf8(headers).map(str::lines) else { return false };
    let is_header = |line: &str| line.split_once(':').is_some_and(|(name, _)| name.parse::<HeaderName>().is_ok());
    !subject.contains(|letter: char| letter == char::REPLACEMENT_CHARACTER || letter.is_whitespace())
        && lines.next().is_none_or(|version| version == "NATS/1.0")
        && lines.all(|line| line.is_empty() || is_header(line))
}
