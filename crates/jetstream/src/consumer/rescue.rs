//! Messages that the broker stores and the client can't receive.
//!
//! The client drops its connection over a subject or a header that it can't parse, and would again at each
//! redelivery, with every message behind it. JetStream's API hands out the same message as JSON, which it can.

use async_nats::jetstream::consumer::Info;
use async_nats::{HeaderName, Message};
use serde::Deserialize;
use serde_json::json;

use super::pull::{Received, Ticket};
use crate::Error;
use crate::broker::Broker;

#[derive(Deserialize)]
struct Answer {
    message: Stored,
}

#[derive(Deserialize)]
struct Stored {
    subject: String,
    seq: u64,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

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
            let request = json!({"seq": self.from, "next_by_subj": self.broker.subjects.all()});
            let answer: Option<Answer> = self.broker.ask(format!("STREAM.MSG.GET.{stream}"), &request).await?;
            let Some(Answer { message: Stored { subject, seq, hdrs, data } }) = answer else { break };
            self.from = seq + 1;
            let decode = |text| base64_simd::STANDARD.decode_to_vec(text).map_err(|error| self.broker.refused(error));
            if seq <= delivered.stream_sequence && !is_receivable(&subject, &decode(hdrs)?) {
                let (subject, payload) = (subject.into(), decode(data)?.into());
                let message = Message {
                    subject,
                    payload,
                    reply: None,
                    headers: None,
                    status: None,
                    description: None,
                    length: 0,
                };
                // The broker finds a delivery by its sequence in the stream.
                let ticket = Ticket::read(format!("$JS.ACK.{stream}.{name}.2.{seq}.0.0.0").into());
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
