//! Submitting deliveries, and discarding held ones.

use hopseal_core::{Submitter, TrailId};

use super::Instance;
use crate::engine::Pending;
use crate::error::Error;
use crate::submission::input::Input;
use crate::submission::receipt::Receipt;
use crate::text::remark;
use crate::write::WriteScope;

impl Instance {
    /// Decides one delivery, and returns once the decision is on disk.
    pub async fn submit(&self, submitter: &Submitter, delivery: impl Into<Input>) -> Result<Receipt, Error> {
        self.submit_all(submitter, [delivery.into()]).await?.pop().ok_or(Error::Closed)
    }

    /// Decides deliveries in order, and returns a receipt for each once all are on disk.
    ///
    /// After an error some may be stored. Submitting them all again is safe, since repeats are free.
    pub async fn submit_all(
        &self,
        submitter: &Submitter,
        deliveries: impl IntoIterator<Item = impl Into<Input>>,
    ) -> Result<Vec<Receipt>, Error> {
        self.enqueue(submitter, deliveries).await?.receipts().await
    }

    /// Queues deliveries behind all that were queued before, and waits only if the queue is full. Keeping several
    /// thousand queued keeps every core busy.
    pub async fn enqueue(
        &self,
        submitter: &Submitter,
        deliveries: impl IntoIterator<Item = impl Into<Input>>,
    ) -> Result<Pending, Error> {
        self.engine.enqueue(submitter, deliveries).await
    }

    /// Takes a held delivery off the quarantine list, and records why. If its signature was checked, its doubt stays.
    pub async fn discard(
        &self,
        submitter: &Submitter,
        trail: &TrailId,
        number: u64,
        reason: &str,
    ) -> Result<(), Error> {
        let submitter = submitter.clone();
        let trail = trail.clone();
        let reason = remark(reason)?.to_owned();
        let home = WriteScope::HomeOf(trail.tenant.clone());
        self.engine.write_to(home, move |writer| Box::pin(writer.discard(submitter, trail, number, reason))).await
    }
}
