//! Accepting connections, within bounds on their number and on slow clients.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::app::App;
use crate::patience::Patient;
use crate::problem::Problem;

/// Past the limit, this many more connections are told to come back. Further ones wait in the system's queue.
const TURNED_AWAY: usize = 256;
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(2);
/// It bounds a request's headers too.
const BUFFER_BYTES: usize = 128 << 10;

/// Serves until shutdown begins, and then until the requests in progress end or their time is up.
pub(crate) async fn serve(app: &Arc<App>, listener: TcpListener, routes: Router) {
    let limits = &app.settings.limits;
    let full =
        || async { ([(header::CONNECTION, "close")], Problem::unavailable("the server has too many connections")) };
    let full = Router::new().fallback(full);
    let (served, open) = (Arc::new(Semaphore::new(limits.connections)), limits.connections + TURNED_AWAY);
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = app.stopping.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < open => accepted,
        };
        match (accepted, served.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(place)) => {
                let (app, routes) = (app.clone(), routes.clone());
                connections.spawn(async move {
                    app.metrics.connections.inc();
                    connect(&app, stream, routes).await;
                    app.metrics.connections.dec();
                    drop(place);
                });
            }
            (Ok((stream, _)), Err(_)) => {
                let (app, full) = (app.clone(), full.clone());
                connections.spawn(async move { _ = timeout(TURN_AWAY_TIMEOUT, connect(&app, stream, full)).await });
            }
            (Err(cause), _) => {
                tracing::warn!(%cause, "a connection can't be accepted");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    if timeout(limits.shutdown_timeout, async { while connections.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!(connections = connections.len(), "requests were cut off, since they outlasted the shutdown");
        connections.shutdown().await;
    }
}

async fn connect(app: &App, stream: TcpStream, routes: Router) {
    let patience = app.settings.limits.client_timeout;
    let _ = stream.set_nodelay(true);
    let (stream, tls) = (Patient::new(stream, patience), app.tls.read().clone());
    match tls {
        None => converse(app, stream, routes).await,
        Some(tls) => match app.stopping.run_until_cancelled(timeout(patience, tls.accept(stream))).await {
            Some(Ok(Ok(stream))) => converse(app, stream, routes).await,
            Some(Ok(Err(cause))) => tracing::debug!(%cause, "a TLS handshake failed"),
            _ => {}
        },
    }
}

async fn converse(app: &App, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(app.settings.limits.client_timeout).max_buf_size(BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    // A child has a lock of its own, which the other connections don't contend for.
    let ended = match app.stopping.child_token().run_until_cancelled(connection.as_mut()).await {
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
