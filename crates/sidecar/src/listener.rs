//! Accepting connections.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::{ClientCertificate, Error, Settings};

/// It bounds a message's headers too.
pub(crate) const BUFFER_BYTES: usize = 128 << 10;
const BACKLOG: u32 = 4096;

pub(crate) type Handler = BoxCloneSyncService<Request, Response, Infallible>;

pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
    tls: Option<TlsAcceptor>,
    handler: Handler,
}

impl Listener {
    pub(crate) async fn bind(address: &str, tls: Option<TlsAcceptor>, handler: Handler) -> Result<Self, Error> {
        let bind = async {
            let found = tokio::net::lookup_host(address).await?.next().ok_or(std::io::ErrorKind::NotFound)?;
            let socket = if found.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(found)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)?, tls, handler })
        };
        bind.await.map_err(|cause| Error::Listen { address: address.to_owned(), cause })
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `stopping`, and then until the requests in progress end or their time is up.
    pub(crate) async fn serve(self, settings: &Settings, stopping: &CancellationToken) {
        let (mut connections, patience) = (JoinSet::new(), settings.client_timeout);
        loop {
            let accepted = tokio::select! {
                () = stopping.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept(), if connections.len() < settings.connections => accepted,
            };
            let Ok((stream, _)) = accepted.inspect_err(|cause| tracing::warn!(%cause, "accepting failed")) else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let mut stream = TimeoutWriter::new(stream);
            stream.set_timeout(Some(patience));
            let stream = Box::pin(stream);
            let conversation =
                Conversation { handler: self.handler.clone(), patience, stopping: stopping.child_token() };
            match self.tls.clone() {
                None => connections.spawn(conversation.hold(stream, None)),
                Some(tls) => connections.spawn(async move {
                    let Ok(Ok(stream)) = timeout(patience, tls.accept(stream)).await else { return };
                    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                    let certificate = presented.map(|der| ClientCertificate::verified(der));
                    conversation.hold(stream, certificate).await;
                }),
            };
        }
        drop(self);
        let _ = timeout(settings.shutdown_timeout, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
    }
}

struct Conversation {
    handler: Handler,
    patience: Duration,
    stopping: CancellationToken,
}

impl Conversation {
    async fn hold(self, stream: impl AsyncRead + AsyncWrite + Unpin, certificate: Option<ClientCertificate>) {
        let handler = self.handler.map_request(move |mut request: Request<Incoming>| {
            certificate.clone().map(|certificate| request.extensions_mut().insert(certificate));
            request.map(Body::new)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.patience).max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(handler)));
        if self.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
