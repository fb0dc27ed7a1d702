//! Opening an instance, and submitting to it.

use std::sync::Arc;
use std::thread::JoinHandle;

use futures_util::future::BoxFuture;
use hopseal_core::{Event, Submitter, Tenant, Timestamp, TrailId, Trust};
use hopseal_evidence::{Body, Record};
use hopseal_federation::Outcome;
use hopseal_store::{State, Storage};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::intake::{BATCH, Intake, Job, Reply, Submission};
use crate::shared::{Shared, Snapshot};
use crate::writer::Writer;
use crate::{Config, Error, Input, Receipt, committer, index};

/// For each core, the bound on submissions between the caller and the disk. Past it, submitting waits.
const IN_FLIGHT_BYTES: usize = 8 << 20;
const MAX_REMARK_BYTES: usize = 512;

/// A running instance. Clones share it, and any number of tasks may submit at once.
///
/// Its calls need a tokio runtime. After a failed write it answers [`Error::Stopped`] until it is reopened.
#[derive(Clone)]
pub struct Instance(Arc<Running>, Tenure);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenure {
    Owned,
    Lent,
}

struct Running {
    shared: Arc<Shared>,
    room: Arc<Semaphore>,
    jobs: RwLock<Option<mpsc::UnboundedSender<Job>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Deliveries that are queued, and will be decided whether or not anyone waits.
#[must_use = "a delivery is acknowledged only by its receipt"]
pub struct Pending(Vec<oneshot::Receiver<Result<Vec<Receipt>, Error>>>);

impl Instance {
    /// Opens a store, or starts a new one with a new key. It finishes whatever a crash interrupted.
    pub async fn open(storage: impl Into<Storage>, config: Config) -> Result<Self, Error> {
        let shared = Arc::new(Shared::load(storage.into(), config).await?);
        let (jobs, queued) = mpsc::unbounded_channel();
        let (work, worklist) = mpsc::unbounded_channel();
        let (commits, decided) = mpsc::unbounded_channel();

        let mut threads = vec![
            spawn_async("hopseal-writer", Writer::new(shared.clone(), commits).run(worklist))?,
            spawn_async("hopseal-commit", committer::run(shared.clone(), decided))?,
        ];
        let intake = Arc::new(Intake::new(shared.clone(), queued, work));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..cores {
            let intake = intake.clone();
            threads.push(spawn("hopseal-intake", move || intake.run())?);
        }
        let room = Arc::new(Semaphore::new(IN_FLIGHT_BYTES * cores.max(2)));
        let running = Running { shared, room, jobs: Some(jobs).into(), threads: threads.into() };
        let instance = Self(Arc::new(running), Tenure::Owned);
        instance.with_writer(|writer| Box::pin(writer.start())).await?;
        Ok(instance)
    }

    /// As [`Instance::open`], after throwing away every index, so that they are rebuilt from the logs.
    pub async fn open_reindexed(storage: impl Into<Storage>, config: Config) -> Result<Self, Error> {
        let storage = storage.into();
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
        let mut inputs = deliveries.into_iter().map(Into::into).collect::<Vec<Input>>().into_iter();
        let mut pending = Vec::new();
        while !inputs.as_slice().is_empty() {
            let (mut items, mut weight) = (Vec::with_capacity(inputs.len().min(BATCH)), 0);
            while items.len() < BATCH
                && weight < IN_FLIGHT_BYTES / 2
                && let Some(input) = inputs.next()
            {
                weight += input.weight();
                items.push(input);
            }
            let room = self.0.room.clone().acquire_many_owned(weight.min(IN_FLIGHT_BYTES) as u32);
            let (receipts, answer) = oneshot::channel();
            let reply = Reply { receipts, _room: room.await.map_err(|_| Error::Closed)? };
            self.queue(Job::Submit(Submission { submitter: submitter.clone(), items, reply }))?;
            pending.push(answer);
        }
        Ok(Pending(pending))
    }

    /// The trust in force. The instance lists itself in it; see [`Instance::own_signer`].
    pub fn trust(&self) -> Arc<Trust> {
        self.shared().trust()
    }

    /// Records a new trust file in place of the old, and returns the new decisions on held deliveries.
    pub async fn set_trust(&self, submitter: &Submitter, trust: Trust) -> Result<Vec<Outcome>, Error> {
        let submitter = submitter.clone();
        self.with_writer(move |writer| {
            Box::pin(async move {
                let mut redecided = Vec::new();
                writer.change_trust(submitter, trust, &mut |outcome| redecided.push(outcome)).await?;
                Ok(redecided)
            })
        })
        .await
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
        self.with_writer(move |writer| Box::pin(writer.discard(submitter, trail, number, reason))).await
    }

    /// Every act of administration in a tenant's log, such as holds and erasures, oldest first.
    pub async fn notes(&self, tenant: &Tenant) -> Result<Vec<Record>, Error> {
        let _reading = self.shared().maintenance.read().await;
        self.read_notes(tenant).await
    }

    /// The tenants that have a log, in order.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.shared().books().iter().filter_map(|book| book.tenant.clone()).collect()
    }

    /// Finishes what is queued and stores the index, so that the next opening is quick. Dropping the last clone
    /// does the same, but blocks and can't report a failure. The store stays locked until then.
    pub async fn close(self) -> Result<(), Error> {
        if self.1 == Tenure::Owned {
            let running = self.0.clone();
            blocking(move || running.shut_down()).await?;
        }
        self.shared().running()
    }

    /// A clone whose [`Instance::close`] leaves the instance open.
    #[must_use]
    pub fn lend(&self) -> Self {
        Self(self.0.clone(), Tenure::Lent)
    }

    /// Fails once a write has, since nothing more is acknowledged then.
    pub fn health(&self) -> Result<(), Error> {
        self.shared().running()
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
        self.with_writer_alone(|writer| {
            Box::pin(async move {
                let mut appender = writer.shared.appender.lock().await;
                for book in writer.shared.books() {
                    book.reindex(&mut appender).await?;
                }
                Ok(())
            })
        })
        .await
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// The instance's clock.
    pub fn now(&self) -> Timestamp {
        self.shared().now()
    }

    /// Durably records an act of administration in a tenant's log.
    pub(crate) async fn note(&self, submitter: &Submitter, tenant: &Tenant, event: Event) -> Result<(), Error> {
        let (submitter, tenant) = (submitter.clone(), tenant.clone());
        self.with_writer(move |writer| {
            Box::pin(async move {
                let tail = writer.open_log(&tenant, &mut |_| {}).await?;
                writer.record(tail, &submitter, Body::Note(event));
                Ok(())
            })
        })
        .await
    }

    pub(crate) async fn read_notes(&self, tenant: &Tenant) -> Result<Vec<Record>, Error> {
        Ok(self.shared().book(tenant)?.listed(index::NOTES).await?.into_iter().map(|(_, record)| record).collect())
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot, Error> {
        self.with_writer(|writer| Box::pin(async { Ok(writer.shared.snapshot()) })).await
    }

    /// Runs `task` on the writer with all earlier work durable, and returns once its own is.
    ///
    /// A task refuses with [`Error::Request`] before it changes anything. Any other error stops the instance.
    pub(crate) async fn with_writer<T: Send + 'static>(
        &self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, result) = oneshot::channel();
        self.queue(Job::Task(Box::new(move |writer| {
            Box::pin(async move {
                let run = async {
                    writer.drain().await?;
                    writer.now = writer.shared.now();
                    let value = task(writer).await?;
                    writer.drain().await.map(|()| value)
                };
                let _ = done.send(run.await.map_err(|error| match error {
                    Error::Request(_) => error,
                    _ => writer.shared.stop(error),
                }));
            })
        })))?;
        result.await.map_err(|_| Error::Closed)?
    }

    /// As [`Instance::with_writer`], with queries shut out until the task ends, even if the caller stops waiting.
    pub(crate) async fn with_writer_alone<T: Send + 'static>(
        &self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let alone = self.shared().maintenance.clone().write_owned().await;
        self.with_writer(move |writer| {
            Box::pin(async move {
                let _alone = alone;
                task(writer).await
            })
        })
        .await
    }

    fn queue(&self, job: Job) -> Result<(), Error> {
        self.shared().running()?;
        self.0.jobs.read().as_ref().and_then(|jobs| jobs.send(job).ok()).ok_or(Error::Closed)
    }
}

impl Pending {
    /// Waits until the decisions are on disk, and returns a receipt for each delivery, in order.
    pub async fn receipts(self) -> Result<Vec<Receipt>, Error> {
        let mut all = Vec::new();
        for answer in self.0 {
            let mut receipts = answer.await.map_err(|_| Error::Closed)??;
            if all.is_empty() { all = receipts } else { all.append(&mut receipts) }
        }
        Ok(all)
    }
}

impl Running {
    /// Each stage ends when the one before it has.
    fn shut_down(&self) {
        self.jobs.write().take();
        for thread in self.threads.lock().drain(..) {
            if thread.join().is_err() {
                self.shared.stop(Error::Closed);
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// An operator's words go into a log that can't be redacted, so they pass the same test as an event's values.
pub(crate) fn remark(text: &str) -> Result<&str, Error> {
    if text.trim().is_empty() || !Event::admits(text) {
        return Err(Error::Request(format!(
            "a reason must have 1 to {MAX_REMARK_BYTES} bytes, and hold no credential"
        )));
    }
    Ok(text)
}

/// Runs work that would hold up the caller's runtime.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::Closed,
    })
}

/// Runs a future that computes a lot between its reads.
pub(crate) async fn off_runtime<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    blocking(move || tokio::runtime::Handle::current().block_on(work)).await?
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    std::thread::Builder::new().name(name.to_owned()).spawn(run).map_err(Error::Threads)
}

/// A stage has a runtime of its own, so that it neither holds up the caller's nor ends with it.
fn spawn_async(name: &str, run: impl Future<Output = ()> + Send + 'static) -> Result<JoinHandle<()>, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Threads)?;
    spawn(name, move || runtime.block_on(run))
}
