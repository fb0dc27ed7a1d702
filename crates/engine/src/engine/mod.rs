//! The running instance as its parts see it: a handle to the pipeline, and to the membership of a shared store.
//!
//! [`Instance`](crate::Instance) wraps this handle, and the parts above take it as their first argument.

pub(crate) mod notes;
pub(crate) mod snapshot;

use std::convert::Infallible;
use std::sync::Arc;
use std::thread::JoinHandle;

use futures_util::future::BoxFuture;
use hopseal_api::instance::Member;
use hopseal_core::{Submitter, Tenant};
use hopseal_store::Storage;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, oneshot};

use crate::blocking::blocking;
use crate::cluster::Membership;
use crate::config::Config;
use crate::error::Error;
use crate::shared::Shared;
use crate::submission::input::Input;
use crate::submission::receipt::Receipt;
use crate::write::WriteScope;
use crate::write::intake::Answer;
use crate::write::pipeline::{Awaited, Pipeline, chunks, spawn_async};
use crate::write::writer::Writer;

/// Keeps the instance running. Clones share it, and dropping the last one shuts it down.
#[derive(Clone)]
pub(crate) struct Engine {
    running: Arc<Running>,
    /// `None` in the supervisor's handle, which mustn't keep the instance open.
    owner: Option<Arc<Owner>>,
}

struct Running {
    pipeline: Arc<Pipeline>,
    /// Present on a shared store.
    membership: Option<Membership>,
}

/// Shuts the instance down when the last handle is dropped.
struct Owner {
    running: Arc<Running>,
    supervisor: Mutex<Option<Supervisor>>,
}

struct Supervisor {
    /// Dropping it ends the thread.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// Deliveries that are queued, and will be decided whether or not anyone waits.
#[must_use = "a delivery is acknowledged only by its receipt"]
pub struct Pending(Vec<Awaited<Answer>>);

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

impl Engine {
    /// Reads the store and starts the threads. The caller then has the writer take up its logs.
    pub(crate) async fn start(storage: Storage, config: Config) -> Result<Self, Error> {
        let shared = Arc::new(Shared::load(storage, config).await?);
        let pipeline = Arc::new(Pipeline::start(shared.clone())?);
        let membership = if shared.is_shared() { Some(Membership::start(&pipeline)?) } else { None };
        let running = Arc::new(Running { pipeline, membership });
        let owner = Arc::new(Owner { running: running.clone(), supervisor: Mutex::default() });
        Ok(Self { running, owner: Some(owner) })
    }

    /// Runs `watch` on a thread of its own until the instance closes. Its handle doesn't keep the instance open.
    pub(crate) fn supervise<F>(&self, watch: impl FnOnce(Self) -> F) -> Result<(), Error>
    where
        F: Future<Output = Infallible> + Send + 'static,
    {
        let Some(owner) = &self.owner else { return Err(Error::Closed) };
        let (stop, stopped) = oneshot::channel();
        let watching = watch(Self { running: self.running.clone(), owner: None });
        let run = async move {
            tokio::select! {
                _ = stopped => {}
                never = watching => match never {},
            }
        };
        *owner.supervisor.lock() = Some(Supervisor { stop, thread: spawn_async("hopseal-watch", self.shared(), run)? });
        Ok(())
    }

    /// See `Instance::close`.
    pub(crate) async fn close(&self) -> Result<(), Error> {
        if let Some(owner) = self.owner.clone() {
            blocking(move || owner.shut_down()).await??;
        }
        match self.shared().running() {
            // Even if the store was unavailable just then, everything that was acknowledged is stored.
            Err(error) if error.is_transient() || matches!(error, Error::Closed) => Ok(()),
            outcome => outcome,
        }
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

    /// See `Instance::enqueue`.
    pub(crate) async fn enqueue(
        &self,
        submitter: &Submitter,
        deliveries: impl IntoIterator<Item = impl Into<Input>>,
    ) -> Result<Pending, Error> {
        let mut pending = Vec::new();
        for items in chunks(deliveries.into_iter().map(Into::into).collect()) {
            pending.push(match self.membership() {
                Some(membership) => membership.route(submitter, items).await?,
                None => self.pipeline().submit(submitter, items).await?,
            });
        }
        Ok(Pending(pending))
    }

    /// Starts a query of one tenant, or of all. Retention and reindexing wait until the guard is dropped.
    pub(crate) async fn read_guard(&self, tenant: Option<&Tenant>) -> Result<OwnedRwLockReadGuard<()>, Error> {
        let guard = self.shared().maintenance.clone().read_owned().await;
        self.shared().refresh(tenant).await?;
        Ok(guard)
    }

    /// As [`Pipeline::with_writer`], for a task that needs no particular log.
    pub(crate) async fn with_writer<T: Send + 'static>(
        &self,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.pipeline().with_writer(task).await
    }

    /// As [`Pipeline::with_writer`], for a task that writes these logs. It first takes them over from other processes.
    pub(crate) async fn write_to<T: Send + 'static>(
        &self,
        scope: WriteScope,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let ownership = match self.membership() {
            Some(membership) => membership.acquire(&scope).await?,
            None => None,
        };
        let outcome = self.with_writer(move |writer| {
            Box::pin(async move {
                let _ownership = ownership;
                if writer.can_write(&scope) { task(writer).await.map(Some) } else { Ok(None) }
            })
        });
        outcome.await?.ok_or_else(|| Error::Unavailable("another server took the log over".to_owned()))
    }

    /// As [`Engine::write_to`], with queries shut out until the task ends, even if the caller stops waiting.
    pub(crate) async fn write_exclusively<T: Send + 'static>(
        &self,
        scope: WriteScope,
        task: impl for<'w> FnOnce(&'w mut Writer) -> BoxFuture<'w, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let guard = self.shared().maintenance.clone().write_owned().await;
        self.write_to(scope, move |writer| {
            Box::pin(async move {
                let _guard = guard;
                task(writer).await
            })
        })
        .await
    }

    /// See `Instance::members`.
    pub(crate) async fn members(&self) -> Result<Vec<Member>, Error> {
        match self.membership() {
            Some(membership) => membership.members().await,
            None => Ok(Vec::new()),
        }
    }

    /// Waits until every member has applied the recorded trust.
    pub(crate) async fn wait_until_trust_settles(&self) -> Result<(), Error> {
        match self.membership() {
            Some(membership) => membership.wait_until_trust_settles().await,
            None => Ok(()),
        }
    }
}

impl Owner {
    fn shut_down(&self) -> Result<(), Error> {
        // Held to the end, so that a second caller waits for the first.
        let mut supervisor = self.supervisor.lock();
        self.running.pipeline.shared.begin_closing();
        if let Some(supervisor) = supervisor.take() {
            drop(supervisor.stop);
            // A panic has already halted the instance.
            let _ = supervisor.thread.join();
        }
        let Running { pipeline, membership } = &*self.running;
        if let Some(membership) = membership {
            membership.leave();
        }
        pipeline.shut_down();

        pipeline.shared.pending_notes.abandon();
        // Keep reporting a permanent failure, which is more useful than that the instance is closed.
        match pipeline.shared.running() {
            Err(Error::Stopped(_)) => pipeline.shared.committed.notify_waiters(),
            _ => {
                pipeline.shared.halt(Error::Closed);
            }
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
