//! Opening an instance, and submitting to it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hopseal_core::{Event, Submitter, Tenant, Timestamp, TrailId};
use hopseal_evidence::Record;
use hopseal_store::{State, Storage};
use parking_lot::Mutex;
use tokio::sync::OwnedRwLockReadGuard;

use crate::cluster::{self, Logs, Membership};
use crate::intake::Answer;
use crate::pipeline::{self, Awaited, Pipeline, blocking};
use crate::shared::Shared;
use crate::supervisor::Supervisor;
use crate::writer::Writer;
use crate::{Config, Error, Input, Receipt, index};

const MAX_REMARK_BYTES: usize = 512;

/// A running instance. Clones share it, and any number of tasks may submit at once.
///
/// Its calls need a tokio runtime. While the disk is full or the database is away it answers [`Error::Unavailable`],
/// and it recovers by itself. After damage, or a failure of a store that can't recover, it answers [`Error::Stopped`]
/// until it is reopened.
#[derive(Clone)]
pub struct Instance {
    running: Arc<Running>,
    /// `None` in the supervisor's handle, which mustn't keep the instance open.
    owner: Option<Arc<Owner>>,
    is_lent: bool,
}

struct Running {
    pipeline: Arc<Pipeline>,
    membership: Option<Membership>,
}

/// Shuts the instance down when the last handle is dropped.
struct Owner {
    running: Arc<Running>,
    supervisor: Mutex<Option<Supervisor>>,
}

/// Deliveries that are queued, and will be decided whether or not anyone waits.
#[must_use = "a delivery is acknowledged only by its receipt"]
pub struct Pending(Vec<Awaited<Answer>>);

impl Instance {
    /// Opens a store, or starts a new one with a new key. It finishes whatever a crash interrupted.
    pub async fn open(storage: impl Into<Storage>, config: Config) -> Result<Self, Error> {
        let shared = Arc::new(Shared::load(storage.into(), config).await?);
        let pipeline = Arc::new(Pipeline::start(shared.clone())?);
        let membership = shared.is_shared().then(|| Membership::start(&pipeline)).transpose()?;
        let running = Arc::new(Running { pipeline, membership });
        let owner = Arc::new(Owner { running: running.clone(), supervisor: Mutex::default() });
        let instance = Self { running, owner: Some(owner.clone()), is_lent: false };
        match instance.membership() {
            Some(membership) => instance.join(membership).await?,
            None => instance.with_writer(|writer| Box::pin(writer.start())).await?,
        }
        *owner.supervisor.lock() = Some(Supervisor::start(Self { owner: None, ..instance.clone() })?);
        Ok(instance)
    }

    /// As [`Instance::open`], after throwing away every index, so that they are rebuilt from the logs.
    pub async fn open_reindexed(storage: impl Into<Storage>, config: Config) -> Result<Self, Error> {
        let storage = storage.into();
        if cluster::has_members(&storage).await? {
            let instance = Self::open(storage, config).await?;
            return instance.reindex().await.map(|()| instance);
        }
        let logs: Vec<_> = storage.store.logs().await?.into_iter().map(|head| head.log).collect();
        for (log, epoch) in logs.iter().zip(storage.store.claim(&logs).await?) {
            storage.store.index_clear(log, epoch).await?;
        }
        Self::open(storage, config).await
    }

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

    /// Queues deliveries behind all that were queued before, and waits only for room. A stream that keeps several
    /// thousand queued keeps every core busy.
    pub async fn enqueue(
        &self,
        submitter: &Submitter,
        deliveries: impl IntoIterator<Item = impl Into<Input>>,
    ) -> Result<Pending, Error> {
        let mut pending = Vec::new();
        for items in pipeline::chunks(deliveries.into_iter().map(Into::into).collect()) {
            pending.push(match self.membership() {
                Some(membership) => membership.route(submitter, items).await?,
                None => self.pipeline().pass(submitter, items).await?,
            });
        }
        Ok(Pending(pending))
    }

    /// Takes a held delivery off the quarantine list, and records why. If its signature was checked, its doubt stays.
    pub async fn discard(
        &self,
        submitter: &Submitter,
        trail: &TrailId,
        number: u64,
        reason: &str,
    ) -> Result<(), Error> {
        let (submitter, trail, reason) = (submitter.clone(), trail.clone(), remark(reason)?.to_owned());
        let home = Logs::HomeOf(trail.tenant.clone());
        self.writing(home, move |writer| Box::pin(writer.discard(submitter, trail, number, reason))).await
    }

    /// Every act of administration in a tenant's log, such as holds and erasures, oldest first.
    pub async fn notes(&self, tenant: &Tenant) -> Result<Vec<Record>, Error> {
        let _reading = self.reading(Some(tenant)).await?;
        Ok(self.shared().book(tenant)?.listed(index::NOTES).await?.into_iter().map(|(_, record)| record).collect())
    }

    /// The tenants that have a log, in order.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.shared().books().iter().filter_map(|book| book.tenant.clone()).collect()
    }

    /// Finishes what is queued and stores the index, so that the next opening is quick. Dropping the last clone
    /// does the same, but blocks and can't report a failure. The store stays locked until then.
    ///
    /// It fails with [`Error::TrustUnrecorded`] if changes of trust were still waiting for the store. It doesn't wait
    /// for a shared database that has stopped answering.
    pub async fn close(self) -> Result<(), Error> {
        if let Some(owner) = self.owner.clone().filter(|_| !self.is_lent) {
            blocking(move || owner.shut_down()).await??;
        }
        match self.shared().running() {
            // An instance whose store was away just then has acknowledged nothing that isn't stored.
            Err(error) if error.is_transient() || matches!(error, Error::Closed) => Ok(()),
            outcome => outcome,
        }
    }

    /// A clone whose [`Instance::close`] leaves the instance open.
    #[must_use]
    pub fn lend(&self) -> Self {
        Self { is_lent: true, ..self.clone() }
    }

    /// The settings that it was opened with.
    pub fn config(&self) -> &Config {
        &self.shared().config
    }

    /// The store's mutable values, which aren't evidence. Each user keeps to a key prefix of its own.
    pub fn state(&self) -> Arc<dyn State> {
        self.shared().storage.state.clone()
    }

    /// Rebuilds every index from the logs. Submissions and queries wait meanwhile.
    pub async fn reindex(&self) -> Result<(), Error> {
        self.writing_alone(Logs::All, |writer| Box::pin(writer.reindex())).await
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.pipeline().shared
    }

    pub(crate) fn pipeline(&self) -> &Pipeline {
        &self.running.pipeline
    }

    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.running.membership.as_ref()
    }

    /// What a query of one tenant, or of all, starts with. It keeps maintenance out until it is dropped.
    pub(crate) async fn reading(&self, tenant: Option<&Tenant>) -> Result<OwnedRwLockReadGuard<()>, Error> {
        let reading = self.shared().maintenance.clone().read_owned().await;
        self.shared().refresh(tenant).await.map(|()| reading)
    }

    /// What the instance's clock reads. If that was set back, new records get a later time.
    pub fn now(&self) -> Timestamp {
        self.shared().now()
    }

    /// Durably records an act of administration in a tenant's log.
    pub(crate) async fn note(&self, submitter: &Submitter, tenant: &Tenant, event: Event) -> Result<(), Error> {
        let (submitter, tenant) = (submitter.clone(), tenant.clone());
        self.writing(Logs::HomeOf(tenant.clone()), move |writer| {
            Box::pin(async move { writer.record_note(&submitter, &tenant, event).await })
        })
        .await
    }

    /// As [`Pipeline::with_writer`], for a task that records nothing.
    pub(crate) async fn with_writer<T: Send + 'static>(
        &self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.pipeline().with_writer(task).await
    }

    /// As [`Pipeline::with_writer`], for a task that writes these logs. They are borrowed if another process has them.
    pub(crate) async fn writing<T: Send + 'static>(
        &self,
        logs: Logs,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let loan = self.borrow(&logs).await?;
        let outcome = self.with_writer(move |writer| {
            Box::pin(async move {
                let _loan = loan;
                if writer.holds(&logs) { task(writer).await.map(Some) } else { Ok(None) }
            })
        });
        outcome.await?.ok_or_else(|| Error::Unavailable("another server took the log over".to_owned()))
    }

    /// As [`Instance::writing`], with queries shut out until the task ends, even if the caller stops waiting.
    pub(crate) async fn writing_alone<T: Send + 'static>(
        &self,
        logs: Logs,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let alone = self.shared().maintenance.clone().write_owned().await;
        self.writing(logs, move |writer| {
            Box::pin(async move {
                let _alone = alone;
                task(writer).await
            })
        })
        .await
    }
}

impl Pending {
    /// Waits until the decisions are on disk, and returns a receipt for each delivery, in order.
    pub async fn receipts(self) -> Result<Vec<Receipt>, Error> {
        let mut all = Vec::new();
        for answer in self.0 {
            let mut receipts = answer.await.map_err(|_| Error::Closed)??.receipts;
            if all.is_empty() { all = receipts } else { all.append(&mut receipts) }
        }
        Ok(all)
    }
}

impl Owner {
    fn shut_down(&self) -> Result<(), Error> {
        // Held to the end, so that a second caller waits for the first.
        let mut supervisor = self.supervisor.lock();
        self.running.pipeline.shared.begin_closing();
        if let Some(supervisor) = supervisor.take() {
            supervisor.stop();
        }
        let Running { pipeline, membership } = &*self.running;
        if let Some(membership) = membership {
            membership.leave();
        }
        pipeline.shut_down();

        pipeline.shared.pending_notes.abandon();
        // A lasting failure says more than that the instance is closed.
        match pipeline.shared.running() {
            Err(Error::Stopped(_)) => pipeline.shared.committed.notify_waiters(),
            _ => drop(pipeline.shared.halt(Error::Closed)),
        }
        pipeline.shared.pending_trust.abandon()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // What was lost has been logged.
        let _ = self.shut_down();
    }
}

/// An operator's words go into a log that can't be redacted, so they pass the same test as an event's values.
pub(crate) fn remark(text: &str) -> Result<&str, Error> {
    if text.trim().is_empty() || !Event::admits(text) {
        return Err(Error::Invalid(format!(
            "a reason must have 1 to {MAX_REMARK_BYTES} bytes, and hold no credential"
        )));
    }
    Ok(text)
}
