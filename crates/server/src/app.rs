//! What every request and background task shares.

use std::sync::Arc;

use hopseal_engine::Instance;
use hopseal_net::{fit_connections, tls};
use hopseal_service::Service;
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::auth::{CallerLimiter, Issuer};
use crate::health::Checks;
use crate::metrics::Metrics;
use crate::pages::Reviews;
use crate::pools::Pools;
use crate::problem::Problem;
use crate::{ServeError, Settings, Tokens};

pub(crate) struct App {
    pub(crate) service: Service,
    pub(crate) instance: Instance,
    pub(crate) settings: Settings,
    pub(crate) tokens: Tokens,
    pub(crate) issuer: Option<Issuer>,
    pub(crate) tls: RwLock<Option<TlsAcceptor>>,
    pub(crate) metrics: Metrics,
    pub(crate) checks: Checks,
    pub(crate) limiter: CallerLimiter,
    pub(crate) session_reads: Semaphore,
    pub(crate) reviews: Reviews,
    pub(crate) pools: Pools,
    /// Asks for the trust file and the certificate to be read again.
    pub(crate) reload: Arc<Notify>,
    /// Cancelled when shutdown begins.
    pub(crate) stopping: CancellationToken,
}

impl App {
    pub(crate) async fn new(service: Service, mut settings: Settings) -> Result<Self, ServeError> {
        settings.check()?;
        settings.limits.connections = fit_connections(settings.limits.connections, 1);
        let metrics = Metrics::new();
        Ok(Self {
            tokens: service.tokens().await?.clone(),
            issuer: settings.oidc.as_ref().map(Issuer::new).transpose()?,
            tls: settings.tls.as_ref().map(|files| tls::acceptor(files, None)).transpose()?.into(),
            limiter: CallerLimiter::new(&settings.limits, &metrics),
            session_reads: Semaphore::new(2),
            reviews: Reviews::default(),
            pools: Pools::new(&settings.limits, &metrics),
            metrics,
            checks: Checks::default(),
            reload: Arc::default(),
            stopping: CancellationToken::new(),
            instance: service.instance().clone(),
            service,
            settings,
        })
    }

    /// Waits for `room` no longer than a request may queue.
    pub(crate) async fn queued<T>(&self, room: impl Future<Output = T>) -> Result<T, Problem> {
        let room = timeout(self.settings.limits.queue_timeout, room).await;
        room.map_err(|_| Problem::unavailable("the server is overloaded; send the request again"))
    }

    /// A private file with no name, for an answer that is too long for memory.
    pub(crate) fn scratch_file(&self) -> std::io::Result<std::fs::File> {
        self.settings.data.as_ref().map_or_else(tempfile::tempfile, tempfile::tempfile_in)
    }

    /// Runs a read of many records on a thread of its own, so that submissions don't wait behind it.
    ///
    /// It counts against the share of the current request's caller.
    pub(crate) async fn query<T: Send + 'static, F: Future<Output = Result<T, Problem>>>(
        &self,
        read: impl FnOnce(Instance) -> F + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = self.pools.queries.take(1).await?;
        let instance = self.instance.clone();
        let work = on_own_thread(async move || {
            let _turn = turn;
            read(instance).await
        });
        work.await?
    }
}

/// Starts work that computes or blocks between its waits. Dropping the result cancels the work at its next wait.
pub(crate) fn on_own_thread<T: Send + 'static, F: Future<Output = T>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> impl Future<Output = Result<T, Problem>> + Send + 'static {
    let cancel = CancellationToken::new();
    let cancel_on_drop = cancel.clone().drop_guard();
    let runtime = tokio::runtime::Handle::current();
    let thread = tokio::task::spawn_blocking(move || runtime.block_on(cancel.run_until_cancelled(work())));
    async move {
        let _cancel_on_drop = cancel_on_drop;
        Ok(thread.await.map_err(std::io::Error::from)?.ok_or(hopseal_engine::Error::Closed)?)
    }
}
