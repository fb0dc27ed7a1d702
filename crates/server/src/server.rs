//! Starting and stopping.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hopseal_backends::DataFolder;
use hopseal_engine::{Instance, Offer};
use hopseal_net::{Listener, Serving, SetupError, protected_url};
use hopseal_service::{MemberClient, Options, Service};
use reqwest::Url;
use tokio::task::JoinSet;

use crate::app::App;
use crate::{BrokerMetrics, FolderSocket, ServeError, Settings, Tokens, background, routes};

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
        let mut options = Options::default();
        options.trust_is_from_file = settings.trust.is_some();
        options.peer_roots = settings.peers.roots.clone();
        let app = Arc::new(App::new(Service::new(instance, options), settings).await?);
        let tasks = background::tasks(&app).await?;
        let mut server = Self { app, listener, offer: None, tasks };
        if server.app.instance.is_shared() {
            server.offer = Some(offer(&server.app.settings, address, &server.url())?);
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

    /// Also answers the owner of the instance's data folder, at the socket in it. That goes on until it is closed.
    pub fn serve_folder(&self, folder: Arc<DataFolder>) -> Result<FolderSocket, ServeError> {
        FolderSocket::start(self.app.clone(), folder)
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
        for token in app.tokens.unsaved_revocations() {
            tracing::error!(
                id = token.id,
                name = %token.name,
                "a token's revocation isn't stored, so the token will work again; revoke it once the store is back"
            );
        }
    }
}

impl Reloader {
    /// Reloads them soon, whether or not they seem changed. A file that can't be used is logged, and changes nothing.
    pub fn reload(&self) {
        self.0.notify_one();
    }
}

/// What a server that listens at `address`, as `url`, tells the others.
fn offer(settings: &Settings, address: SocketAddr, url: &str) -> Result<Offer, SetupError> {
    const SETTING: &str = "`cluster.advertise`";
    MemberClient::new(settings.cluster.roots.as_deref()).check()?;
    let address = match &settings.cluster.advertise {
        Some(url) if settings.plaintext && Url::parse(url).is_ok_and(|url| url.scheme() == "http") => url.clone(),
        Some(url) => protected_url(SETTING, url).map(|_| url.clone())?,
        None if address.ip().is_loopback() => url.to_owned(),
        None => {
            return Err(SetupError::Settings(format!(
                "other servers on this database pass deliveries here; give this server's own URL as {SETTING} or --advertise"
            )));
        }
    };
    Ok(Offer { address, standby: settings.cluster.standby })
}
