//! The threads of the three stages, and the queue that leads into them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use futures_util::future::BoxFuture;
use hopseal_core::Submitter;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::committer;
use super::intake::{Answer, BATCH, Intake, Job, Reply, Submission};
use super::writer::Writer;
use crate::error::Error;
use crate::shared::Shared;
use crate::submission::input::Input;

/// For each core, the bound on submissions between the caller and the disk. Past it, submitting waits.
const IN_FLIGHT_BYTES: usize = 8 << 20;
/// A chunk ends once it weighs this much.
pub(crate) const CHUNK_BYTES: usize = IN_FLIGHT_BYTES / 2;

pub(crate) type Awaited<T> = oneshot::Receiver<Result<T, Error>>;

pub(crate) struct Pipeline {
    pub(crate) shared: Arc<Shared>,
    budget: InFlightBudget,
    jobs: RwLock<Option<mpsc::UnboundedSender<Job>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// A bound on the memory of submissions in flight.
pub(crate) struct InFlightBudget(Arc<Semaphore>);

impl Pipeline {
    pub(crate) fn start(shared: Arc<Shared>) -> Result<Self, Error> {
        let (jobs, queued) = mpsc::unbounded_channel();
        let (work, worklist) = mpsc::unbounded_channel();
        let (commits, decided) = mpsc::unbounded_channel();
        let mut threads = vec![
            spawn_async("hopseal-writer", &shared, Writer::new(shared.clone(), commits).run(worklist))?,
            spawn_async("hopseal-commit", &shared, committer::run(shared.clone(), decided))?,
        ];
        let intake = Arc::new(Intake::new(shared.clone(), queued, work));
        for _ in 0..cores() {
            let intake = intake.clone();
            threads.push(spawn("hopseal-intake", &shared, move || intake.run())?);
        }
        Ok(Self { shared, budget: InFlightBudget::new(), jobs: Some(jobs).into(), threads: threads.into() })
    }

    /// Queues a chunk behind all that were queued before. It waits only while the budget for bytes in flight is spent.
    pub(crate) async fn submit(&self, submitter: &Submitter, items: Vec<Input>) -> Result<Awaited<Answer>, Error> {
        let (answer, awaited) = oneshot::channel();
        let reply = Reply { answer, _budget: self.budget.take(&items).await? };
        self.shared.running()?;
        // Nothing may be accepted under a trust that the operator has already withdrawn.
        self.shared.pending_trust.check()?;
        self.queue(Job::Submit(Submission { submitter: submitter.clone(), items, reply }))?;
        Ok(awaited)
    }

    /// Runs `task` on the writer with all earlier work durable, and returns once its own is.
    ///
    /// If the task fails after it has changed something, the instance stops, because memory and the store may now
    /// disagree. If it fails before that, as on a failed read or a bad request, ingest goes on.
    pub(crate) async fn with_writer<T: Send + 'static>(
        &self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.with_writer_even_if_stopped(|writer| Box::pin(writer.run_task(task))).await
    }

    /// Runs `task` on the writer, even if the instance has stopped.
    pub(crate) async fn with_writer_even_if_stopped<T: Send + 'static>(
        &self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, result) = oneshot::channel();
        self.queue(Job::Task(Box::new(move |writer| Box::pin(async move { drop(done.send(task(writer).await)) }))))?;
        result.await.map_err(|_| Error::Closed)?
    }

    /// Closes the queue and waits for the threads. Each stage ends once the one before it has.
    pub(crate) fn shut_down(&self) {
        self.jobs.write().take();
        for thread in self.threads.lock().drain(..) {
            // A panic has already halted the instance.
            let _ = thread.join();
        }
    }

    fn queue(&self, job: Job) -> Result<(), Error> {
        self.jobs.read().as_ref().and_then(|jobs| jobs.send(job).ok()).ok_or(Error::Closed)
    }
}

impl InFlightBudget {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(IN_FLIGHT_BYTES * cores().max(2)).into())
    }

    pub(crate) async fn take(&self, items: &[Input]) -> Result<OwnedSemaphorePermit, Error> {
        let weight = items.iter().map(Input::weight).sum::<usize>().min(IN_FLIGHT_BYTES);
        self.0.clone().acquire_many_owned(weight as u32).await.map_err(|_| Error::Closed)
    }
}

/// Cuts a submission into chunks, each of at most one batch and about [`CHUNK_BYTES`].
pub(crate) fn chunks(inputs: Vec<Input>) -> impl Iterator<Item = Vec<Input>> {
    let mut inputs = inputs.into_iter();
    std::iter::from_fn(move || {
        let mut items = Vec::with_capacity(inputs.len().min(BATCH));
        let mut weight = 0;
        while items.len() < BATCH
            && weight < CHUNK_BYTES
            && let Some(input) = inputs.next()
        {
            weight += input.weight();
            items.push(input);
        }
        (!items.is_empty()).then_some(items)
    })
}

/// A stage has a runtime of its own, so that it neither holds up the caller's nor ends with it.
pub(crate) fn spawn_async(
    name: &'static str,
    shared: &Arc<Shared>,
    run: impl Future<Output = ()> + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Threads)?;
    let watched = shared.clone();
    let run = async move {
        tokio::select! {
            biased;
            () = run => {}
            () = watched.closing_without_database() => {}
        }
    };
    spawn(name, shared, move || runtime.block_on(run))
}

/// If the thread panics, the instance halts.
fn spawn(
    name: &'static str,
    shared: &Arc<Shared>,
    run: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let shared = shared.clone();
    let run = move || {
        if catch_unwind(AssertUnwindSafe(run)).is_err() {
            shared.halt(Error::Panicked(name));
        }
    };
    std::thread::Builder::new().name(name.to_owned()).spawn(run).map_err(Error::Threads)
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
