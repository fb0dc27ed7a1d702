//! Starting and stopping.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hopseal_engine::{Instance, Offer};
use hopseal_net::{Listener, Serving};
use tokio::task::JoinSet;

use crate::app::App;
use crate::{BrokerMetrics, ServeError, Settings, Tokens, background, member_link, routes};

/// A service that has its address, and answers once it [runs](Server::run).
pub struct Server {
    app: Arc<App>,
    listener: Listener,
    offer: Option<Offer>,
    tasks: Vec<BoxFuture<'static, ()>>,
}

/// Has a running server read its trust file and certificate again.
#[derive(Clone)]
pub struct Reloader(Arc<tokio::sync::Notify>);

impl Server {
    /// Checks the settings, takes the address, and records the trust file if they name one.
    pub async fn bind(instance: Instance, settings: Settings) -> Result<Self, ServeError> {
        let address = Listener::resolve(&settings.listen).await?;
        if !address.ip().is_loopback() && settings.tls.is_none() && !settings.plaintext {
            return Err(ServeError::Plaintext(address));
        }
        let listener = Listener::bind(address)?;
        let address = listener.address();
        let app = Arc::new(App::new(instance, settings).await?);
        let tasks = background::tasks(&app).await?;
        let mut server = Self { app, listener, offer: None, tasks };
        if server.app.instance.is_shared() {
            server.offer = Some(member_link::offer(&server.app.settings, address, &server.url())?);
        }
        Ok(server)
    }

    /// Where it listens, such as `http://127.0.0.1:7411`.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.app.settings.tls.is_some() { "https" } else { "http" }, self.listener.address())
    }

    /// The tokens that it accepts. Changes to them hold at once.
    pub fn tokens(&self) -> Tokens {
        self.app.tokens.clone()
    }

    /// Adds a check to `/healthz`, `/readyz` and the metrics. It passes until it is told otherwise.
    pub fn health_check(&self, name: &'static str) -> crate::HealthCheck {
        self.app.checks.add(name)
    }

    /// Adds the metrics of a consumer of this stream to `/metrics`.
    pub fn broker_metrics(&self, stream: &str) -> BrokerMetrics {
        self.app.metrics.broker(stream)
    }

    /// A handle that outlives [`Server::run`].
    pub fn reloader(&self) -> Reloader {
        Reloader(self.app.reload.clone())
    }

    /// Serves until `shutdown` ends, and then lets the requests in progress finish. The instance stays open.
    ///
    /// On a shared store it writes a share of the logs meanwhile.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { app, listener, offer, tasks } = self;
        app.instance.offer(offer);
        let _stop_if_dropped = app.stopping.clone().drop_guard();
        let mut tasks = JoinSet::from_iter(tasks);
        let stop = async {
            shutdown.await;
            app.instance.offer(None);
            app.stopping.cancel();
        };
        let limits = &app.settings.limits;
        let serving = Serving {
            connections: limits.connections,
            client_timeout: limits.client_timeout,
            shutdown_timeout: limits.shutdown_timeout,
            stopping: app.stopping.clone(),
            metrics: app.metrics.connections.clone(),
        };
        tokio::join!(stop, listener.serve(serving, || app.tls.read().clone(), routes::router(&app)));
        tasks.shutdown().await;
    }
}

impl Reloader {
    /// Reloads them soon, whether or not they seem changed. A file that can't be used is logged, and changes nothing.
    pub fn reload(&self) {
        self.0.notify_one();
    }
}
