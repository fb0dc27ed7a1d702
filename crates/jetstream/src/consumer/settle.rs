//! From messages to durable decisions, and only then to acknowledgements.

use std::sync::Arc;
use std::time::Duration;

use hopseal_core::{Reason, Submitter, Tenants};
use hopseal_engine::{Input, Instance, Pending, Receipt};

use super::Decided;
use super::pull::{Received, Ticket};
use crate::Error;
use crate::broker::Broker;

/// A message that is put off comes back after this long, and twice as long each time.
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(600);

/// Messages that the instance has been offered.
pub(super) struct Offered {
    tickets: Vec<Ticket>,
    /// Why a message isn't even a delivery's line, by its place in the batch.
    causes: Vec<(usize, String)>,
    pending: Result<Pending, hopseal_engine::Error>,
}

pub(super) struct Settler<'a> {
    pub(super) broker: &'a Broker,
    pub(super) instance: &'a Instance,
    pub(super) submitter: &'a Submitter,
    pub(super) tenants: Arc<Tenants>,
}

impl Settler<'_> {
    pub(super) async fn offer(&self, batch: Vec<Received>) -> Offered {
        let mut causes = Vec::new();
        let read = |(at, Received { ticket, message }): (usize, Received)| {
            let line = self.broker.subjects.line(&message.subject, &message.payload).unwrap_or_else(|cause| {
                causes.push((at, cause));
                // No delivery starts so, and the instance records the hash.
                [b"# ", message.subject.as_bytes(), b" ", &message.payload].concat()
            });
            (ticket, Input::from(line).confined_to(&self.tenants))
        };
        let (tickets, inputs): (_, Vec<_>) = batch.into_iter().enumerate().map(read).unzip();
        Offered { tickets, causes, pending: self.instance.enqueue(self.submitter, inputs).await }
    }

    /// Waits for the decisions, and answers the broker for each message.
    pub(super) async fn settle(&self, Offered { tickets, causes, pending }: Offered) -> Result<Vec<Decided>, Error> {
        let mut receipts = match async { pending?.receipts().await }.await {
            Ok(receipts) => receipts,
            Err(error) => {
                for ticket in tickets {
                    self.answer(ticket, Some(FIRST_DELAY)).await;
                }
                return Err(error.into());
            }
        };
        for (at, cause) in causes {
            if let Some(Receipt::Refused(refusal)) = receipts.get_mut(at) {
                refusal.cause = cause;
            }
        }
        let mut decided = Vec::with_capacity(receipts.len());
        for (ticket, receipt) in tickets.into_iter().zip(receipts) {
            let (sequence, is_put_off) = (ticket.sequence, self.may_be_genuine(&receipt));
            let delay = is_put_off.then(|| LONGEST_DELAY.min(FIRST_DELAY * (1 << ticket.attempt.clamp(1, 16)) / 2));
            self.answer(ticket, delay).await;
            decided.push(Decided { sequence, receipt, is_put_off });
        }
        Ok(decided)
    }

    /// Whether it was turned away for the quota alone, and so the broker has the only copy of what may be evidence.
    fn may_be_genuine(&self, receipt: &Receipt) -> bool {
        let Receipt::Refused(refusal) = receipt else { return false };
        refusal.reason == Reason::QuotaExceeded
            && refusal.delivery.clone().is_some_and(|delivery| self.instance.trust().check(delivery).is_ok())
    }

    /// Acknowledges, or asks for it again after a delay. An answer that is lost costs only a redelivery.
    async fn answer(&self, ticket: Ticket, delay: Option<Duration>) {
        let body = delay.map(|delay| format!(r#"-NAK {{"delay":{}}}"#, delay.as_nanos()));
        let _ = self.broker.client.publish(ticket.reply, body.unwrap_or_default().into()).await;
    }
}
