//! The accept loop: HTTP/1.1, within bounds on the number of connections and on slow clients.
//!
//! The limit is on open connections, but reaching it refuses nobody. A new connection is accepted over the limit, and
//! an idle or slow one is closed to make room.
//!
//! The service protects the requests that it has admitted with [`Connection::keep_open`], and must admit no more of
//! them than the limit.

mod connection;
mod descriptors;
mod http;
mod metrics;
mod response;
mod socket;
mod table;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, Service};

pub use self::connection::{Connection, KeepOpen};
pub use self::descriptors::fit_connections;
pub use self::http::HEADER_BYTES;
pub use self::metrics::ConnectionMetrics;
use self::table::ConnectionTable;
use crate::{LogThrottle, SetupError};

const BACKLOG: u32 = 4096;
/// The most connections that are accepted past the limit while room is being made.
const MAX_SPARE: usize = 256;
/// How many connections at a time may have sent very long headers, which stay in their buffers.
const MAX_LONG_HEADER_CONNECTIONS: usize = 1024;
/// The pause before another attempt to make room, or to accept.
const RETRY_DELAY: Duration = Duration::from_millis(25);

/// An address that is being listened on.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

/// The settings for [`Listener::serve`].
#[derive(Clone)]
pub struct Serving {
    /// The limit on open connections. See [`fit_connections`].
    pub connections: usize,
    /// How long a client may take over its headers, leave a response unread, or idle.
    pub client_timeout: Duration,
    /// How long requests in progress get to finish at shutdown.
    pub shutdown_timeout: Duration,
    /// Cancelled when shutdown begins.
    pub stopping: CancellationToken,
    /// Where connections are counted.
    pub metrics: ConnectionMetrics,
}

/// What the connections of one listener share.
struct ListenerState {
    client_timeout: Duration,
    /// Set while more connections are open than the limit.
    is_over_limit: AtomicBool,
    long_headers: Arc<Semaphore>,
    long_headers_log: LogThrottle,
    metrics: ConnectionMetrics,
}

impl Listener {
    /// Resolves a host and port. If the host has several addresses, it prefers IPv4.
    pub async fn resolve(address: &str) -> Result<SocketAddr, SetupError> {
        let listen_error = |cause| SetupError::Listen { address: address.to_owned(), cause };
        let found = lookup_host(address).await.map_err(listen_error)?.min_by_key(SocketAddr::is_ipv6);
        found.ok_or_else(|| listen_error(io::ErrorKind::AddrNotAvailable.into()))
    }

    /// Listens on `address`. Port 0 picks a free port.
    pub fn bind(address: SocketAddr) -> Result<Self, SetupError> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
        };
        bind().map_err(|cause| SetupError::Listen { address: address.to_string(), cause })
    }

    /// Where it listens, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until shutdown begins, and then until the requests in progress end or their time is up.
    ///
    /// `tls` is called for each connection, so a certificate can be replaced. Each request has a [`Connection`] among
    /// its extensions. A response's body is dropped only after all of it is written, so a guard that it owns, such as a
    /// [`KeepOpen`], covers a client that reads slowly.
    pub async fn serve<S, B>(self, serving: Serving, tls: impl Fn() -> Option<TlsAcceptor>, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let Self { socket, address } = self;
        let limit = serving.connections;
        let max_open = limit.saturating_add(limit.clamp(16, MAX_SPARE));
        let listener = Arc::new(ListenerState {
            client_timeout: serving.client_timeout,
            is_over_limit: AtomicBool::new(false),
            long_headers: Arc::new(Semaphore::new(MAX_LONG_HEADER_CONNECTIONS)),
            long_headers_log: LogThrottle::default(),
            metrics: serving.metrics.clone(),
        });
        let mut table = ConnectionTable::new(serving.metrics.clone());
        let limit_log = LogThrottle::default();
        let failure_log = LogThrottle::default();
        loop {
            table.shrink_to(limit);
            let is_over_limit = table.len() > limit;
            listener.is_over_limit.store(is_over_limit, Ordering::Relaxed);
            let has_room = table.descriptors() < max_open;
            let accepted = tokio::select! {
                biased;
                () = serving.stopping.cancelled() => break,
                Some(()) = table.next_closed() => continue,
                accepted = socket.accept(), if has_room => accepted,
                () = sleep(RETRY_DELAY), if is_over_limit => continue,
            };
            match accepted {
                Ok((stream, peer)) => {
                    let connection = Connection::new(peer.ip());
                    // A child token has a lock of its own, which the other connections don't contend for.
                    let stopping = serving.stopping.child_token();
                    let session =
                        http::Session { listener: listener.clone(), connection: connection.clone(), stopping };
                    table.insert(connection, session.run(stream, tls(), service.clone()));
                    if table.len() > limit {
                        serving.metrics.over_limit.inc();
                        if limit_log.is_due() {
                            tracing::warn!(
                                %address,
                                limit,
                                "the connection limit is reached, so idle and slow connections are closed to make room; \
                                 if these are real clients, raise the `connections` setting and `ulimit -n`"
                            );
                        }
                    }
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    serving.metrics.accept_failures.inc();
                    if failure_log.is_due() {
                        tracing::warn!(
                            %address,
                            %cause,
                            "a connection can't be accepted; if the process is out of file descriptors, \
                             raise `ulimit -n` or lower the `connections` setting"
                        );
                    }
                    if matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE)) {
                        table.shrink_to(table.len().saturating_sub(MAX_SPARE));
                    }
                    sleep(RETRY_DELAY).await;
                }
            }
        }
        drop(socket);
        let drained = async { while table.next_closed().await.is_some() {} };
        if timeout(serving.shutdown_timeout, drained).await.is_err() {
            tracing::warn!(
                %address,
                connections = table.len(),
                "requests outlasted the shutdown and were cut off; raise `shutdown_timeout` to give them longer"
            );
            table.close_all().await;
        }
    }
}
