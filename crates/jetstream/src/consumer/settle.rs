//! From messages to durable decisions, and only then to acknowledgements.

use std::sync::Arc;
use std::time::Duration;

use hopseal_core::Tenants;

use super::ConsumerSettings;
use super::Decided;
use super::connection::Connection;
use super::pull::{Received, Ticket};
use super::target::{Decision, Queued, Target};
use crate::Error;

/// A message that is deferred comes back after this long, and twice as long each time.
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(600);

/// Messages that have been submitted, and wait for their decisions.
pub(super) struct Submitted {
    tickets: Vec<Ticket>,
    /// Why a message isn't even a delivery's line, by its place in the batch.
    causes: Vec<(usize, String)>,
    /// The places of hops whose subject is outside the prefix, in order.
    strays: Vec<usize>,
    pending: Result<Queued, Error>,
}

pub(super) struct Settler<'a> {
    pub(super) connection: &'a Connection,
    pub(super) target: Target<'a>,
    pub(super) settings: &'a ConsumerSettings,
    pub(super) tenants: Arc<Tenants>,
}

impl Settler<'_> {
    pub(super) async fn submit(&self, batch: Vec<Received>) -> Submitted {
        let broker = self.connection.current();
        let mut causes = Vec::new();
        let mut strays = Vec::new();
        let read = |(at, Received { ticket, message }): (usize, Received)| {
            let line = broker.subjects.line(&message.subject, &message.payload).unwrap_or_else(|cause| {
                causes.push((at, cause));
                if broker.subjects.is_stray_hop(&message.subject, &message.payload) {
                    strays.push(at);
                }
                // No delivery starts so, and the instance records the hash.
                [b"# ", message.subject.as_bytes(), b" ", &message.payload].concat()
            });
            (ticket, line)
        };
        let (tickets, lines): (_, Vec<_>) = batch.into_iter().enumerate().map(read).unzip();
        Submitted { tickets, causes, strays, pending: self.target.enqueue(lines, &self.tenants).await }
    }

    /// Waits for the decisions, and answers the broker for each message.
    pub(super) async fn settle(&self, submitted: Submitted) -> Result<Vec<Decided>, Error> {
        let Submitted { tickets, causes, strays, pending } = submitted;
        let mut decisions = match async { pending?.decisions(self.settings).await }.await {
            Ok(decisions) => decisions,
            Err(error) => {
                self.answer(tickets.into_iter().map(|ticket| (ticket, Some(FIRST_DELAY))).collect()).await;
                return Err(error);
            }
        };
        for (at, cause) in causes {
            if let Some(decision) = decisions.get_mut(at) {
                decision.receipt.explanation = Some(cause);
            }
        }
        let mut decided = Vec::with_capacity(decisions.len());
        let mut answers = Vec::with_capacity(decisions.len());
        for (at, (ticket, Decision { receipt, may_be_genuine })) in tickets.into_iter().zip(decisions).enumerate() {
            // The broker may have rewritten a stray hop's subject, and then it has the only copy.
            let is_deferred = strays.binary_search(&at).is_ok() || may_be_genuine;
            let delay = is_deferred.then(|| LONGEST_DELAY.min(FIRST_DELAY * (1 << ticket.attempt.clamp(1, 16)) / 2));
            decided.push(Decided { sequence: ticket.sequence, receipt, is_deferred });
            answers.push((ticket, delay));
        }
        self.answer(answers).await;
        Ok(decided)
    }

    /// Acknowledges each, or asks for it again after its delay. An answer that is lost costs only a redelivery.
    async fn answer(&self, answers: Vec<(Ticket, Option<Duration>)>) {
        let broker = self.connection.current();
        let send_all = async {
            for (ticket, delay) in answers {
                let body = delay.map(|delay| format!(r#"-NAK {{"delay":{}}}"#, delay.as_nanos()));
                let _ = broker.client.publish(ticket.reply, body.unwrap_or_default().into()).await;
            }
        };
        let _ = broker.with_timeout(send_all).await;
    }
}
