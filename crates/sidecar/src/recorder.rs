//! The parts that record an agent's traffic, which all requests share.

use std::sync::Arc;

use axum::response::Response;
use hopseal_core::{Signer, Tenant};
use hopseal_engine::Instance;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admission::RequestSlot;
use crate::branches::Branches;
use crate::budget::Budgets;
use crate::error::no_reply;
use crate::link::{ContextHandles, LinkChecker};
use crate::metrics::Metrics;
use crate::principal::CallerVerifier;
use crate::routes::Routes;
use crate::spool::Spool;
use crate::tasks::Tasks;
use crate::upload::UploadReader;
use crate::writer::HopWriter;
use crate::{Error, Settings, sink};

/// Takes a handler's response to the client. It is closed once the client has disconnected.
pub(crate) type ResponseSender = oneshot::Sender<Response>;

/// Everything behind a [`Sidecar`](crate::Sidecar).
pub(crate) struct TrafficRecorder {
    pub(crate) settings: Settings,
    /// The tenant of trails that start here.
    pub(crate) tenant: Tenant,
    pub(crate) writer: Arc<HopWriter>,
    pub(crate) branches: Arc<Branches>,
    pub(crate) tasks: Tasks,
    pub(crate) budgets: Arc<Budgets>,
    pub(crate) uploads: UploadReader,
    pub(crate) routes: Routes,
    pub(crate) callers: CallerVerifier,
    pub(crate) handles: ContextHandles,
    pub(crate) links: LinkChecker,
    pub(crate) metrics: Metrics,
    pub(crate) spool: Option<Arc<Spool>>,
    /// All code that signs runs in these tokio tasks, so a client that disconnects can't interrupt it.
    pub(crate) handlers: TaskTracker,
    /// Cancelled to end the exchanges that are still running when the shutdown timeout has passed.
    pub(crate) abort: CancellationToken,
}

impl TrafficRecorder {
    pub(crate) async fn open(instance: Instance, signer: Signer, settings: Settings) -> Result<Self, Error> {
        let tenant = settings.default_tenant()?;
        let metrics = Metrics::new();
        let writer = Arc::new(HopWriter::new(instance, signer, metrics.hops.clone())?);
        writer.register_agent().await?;
        writer.check_key(&tenant).map_err(Error::settings)?;

        let budgets = Budgets::new(&settings, metrics.refused_bodies.clone())?;
        let routes = Routes::new(&settings.routes)?;
        let callers = CallerVerifier::new(&settings, writer.clone())?;
        let handles = ContextHandles::new(writer.instance.vault());
        let sink = sink::from_settings(&settings, metrics.spool_rejected.clone())?;
        let spool = Spool::open(&writer, sink, metrics.spool_failures.clone()).await?;
        writer.instance.save_keys().await?;

        let branches = Arc::new(Branches::new(writer.clone()));
        Ok(Self {
            tasks: Tasks::new(writer.clone(), branches.clone()),
            uploads: UploadReader::new(budgets.clone(), settings.client_timeout),
            links: LinkChecker::new(writer.clone()),
            spool: spool.map(Arc::new),
            handlers: TaskTracker::new(),
            abort: CancellationToken::new(),
            settings,
            tenant,
            writer,
            branches,
            budgets,
            routes,
            callers,
            handles,
            metrics,
        })
    }

    /// Runs a handler in a tokio task of its own, which goes on recording if the client disconnects.
    ///
    /// The task keeps the request's `slot`, so a client can't exceed its share by sending requests and disconnecting.
    pub(crate) async fn spawn_handler<F>(
        self: Arc<Self>,
        slot: Option<RequestSlot>,
        handler: impl FnOnce(Arc<Self>, ResponseSender) -> F,
    ) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        // Boxed, because the block below would otherwise have room for two copies of this large future.
        let handling = Box::pin(handler(self.clone(), sender));
        self.handlers.spawn(async move {
            handling.await;
            drop(slot);
        });
        receiver.await.unwrap_or_else(|_| no_reply())
    }

    /// Counts and logs a failure to record.
    pub(crate) fn log_failure(&self, error: &Error) {
        self.metrics.failures.inc();
        tracing::error!(cause = hopseal_net::with_causes(error), "traffic can't be recorded");
    }

    /// Logs a failure to record. With `allow_unrecorded` it becomes `Ok(None)`, and the traffic may pass.
    pub(crate) fn apply_failure_policy<T>(&self, recorded: Result<T, Error>) -> Result<Option<T>, Error> {
        match recorded {
            Ok(value) => Ok(Some(value)),
            Err(error) => {
                self.log_failure(&error);
                if self.settings.allow_unrecorded { Ok(None) } else { Err(error) }
            }
        }
    }
}
