//! Serving one connection, from its TLS handshake to its end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, Service, ServiceExt};

use super::response::ResponseBody;
use super::socket::Socket;
use super::{Connection, ListenerState};

/// The limit on a message's headers.
pub const HEADER_BYTES: usize = 128 << 10;

pub(super) struct Session {
    pub(super) listener: Arc<ListenerState>,
    pub(super) connection: Connection,
    pub(super) stopping: CancellationToken,
}

impl Session {
    pub(super) async fn run<S, B>(self, stream: TcpStream, tls: Option<TlsAcceptor>, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let socket = Socket::new(stream, self.connection.clone(), self.listener.clone());
        let client_gone = socket.client_gone();
        let served = async {
            let Some(tls) = tls else { return self.serve(socket, service).await };
            let handshake = timeout(self.listener.client_timeout, tls.accept(socket));
            match self.stopping.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => {
                    if let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() {
                        self.connection.set_certificate(certificate);
                    }
                    self.serve(stream, service).await;
                }
                Some(Ok(Err(cause))) => tracing::debug!(%cause, "a TLS handshake failed"),
                _ => {}
            }
        };
        // `client_gone` is polled first, so that `served` sends any ping that it asks for in the same poll.
        tokio::select! {
            biased;
            () = client_gone => tracing::debug!("a client has disconnected"),
            () = served => {}
        }
    }

    async fn serve<S, B>(&self, stream: impl AsyncRead + AsyncWrite + Unpin, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let handler = service_fn(move |mut request: Request<Incoming>| {
            self.connection.state().begin_request();
            request.extensions_mut().insert(self.connection.clone());
            let response = service.clone().oneshot(request);
            async move {
                let mut response = response.await?;
                // Busy connections are never idle for long enough to be evicted, so close them after a response.
                if self.listener.is_over_limit.load(Ordering::Relaxed) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(ResponseBody::wrap(response, self.connection.clone()))
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.listener.client_timeout);
        http.max_buf_size(HEADER_BYTES).half_close(true);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), handler));
        let ended = match self.stopping.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(cause) = ended {
            tracing::debug!(%cause, "a connection ended early");
        }
    }
}
