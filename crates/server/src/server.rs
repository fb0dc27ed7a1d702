//! Starting and stopping.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hopseal_engine::{Instance, Offer};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::task::JoinSet;

use crate::app::App;
use crate::{BrokerMetrics, ServeError, Settings, Tokens, background, connections, member_link, routes};

const BACKLOG: u32 = 4096;

/// A service that has its address, and answers once it [runs](Server::run).
pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
    offer: Option<Offer>,
    tasks: Vec<BoxFuture<'static, ()>>,
}

/// Has a running server read its trust file and certificate again.
#[derive(Clone)]
pub struct Reloader(Arc<tokio::sync::Notify>);

impl Server {
    /// Checks the settings, takes the address, and records the trust file if they name one.
    pub async fn bind(instance: Instance, settings: Settings) -> Result<Self, ServeError> {
        let cannot = |cause| ServeError::Listen { address: settings.listen.clone(), cause };
        let address = lookup_host(&settings.listen).await.map_err(cannot)?.min_by_key(SocketAddr::is_ipv6);
        let address = address.ok_or_else(|| cannot(std::io::ErrorKind::AddrNotAvailable.into()))?;
        if !address.ip().is_loopback() && settings.tls.is_none() && !settings.plaintext {
            return Err(ServeError::Plaintext(address));
        }
        let listener = listen(address).map_err(cannot)?;
        let address = listener.local_addr().map_err(cannot)?;
        let app = Arc::new(App::new(instance, settings).await?);
        let tasks = background::tasks(&app).await?;
        let mut server = Self { app, listener, address, offer: None, tasks };
        if server.app.instance.is_shared() {
            server.offer = Some(member_link::offer(&server.app.settings, address, &server.url())?);
        }
        Ok(server)
    }

    /// Where it listens, such as `http://127.0.0.1:7411`.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.app.settings.tls.is_some() { "https" } else { "http" }, self.address)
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
        let Self { app, listener, offer, tasks, .. } = self;
        app.instance.offer(offer);
        let _stop_if_dropped = app.stopping.clone().drop_guard();
        let mut tasks = JoinSet::from_iter(tasks);
        let stop = async {
            shutdown.await;
            app.instance.offer(None);
            app.stopping.cancel();
        };
        tokio::join!(stop, connections::serve(&app, listener, routes::router(&app)));
        tasks.shutdown().await;
    }
}

impl Reloader {
    /// Reloads them soon, whether or not they seem changed. A file that can't be used is logged, and changes nothing.
    pub fn reload(&self) {
        self.0.notify_one();
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
