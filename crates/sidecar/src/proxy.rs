//! The sidecar as a reverse proxy, with a loopback port for its agent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::uri::{Authority, Scheme};
use axum::http::{HeaderMap, StatusCode, Uri, Version, header};
use axum::response::Response;
use hopseal_net::tls::{self, Roots};
use hopseal_net::{HEADER_BYTES, Listener, Serving, fit_connections};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use reqwest::Url;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::error::refusal;
use crate::link::TARGET;
use crate::short_reads::ShortReads;
use crate::status::Status;
use crate::{Error, Settings, Sidecar, admission};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the keep-alive timeouts of Gunicorn, Uvicorn and Node. A request that is sent just as the agent closes
/// an idle connection would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// The limit on connections to the `metrics` address, where only probes and scrapers call.
const PROBE_CONNECTIONS: usize = 128;
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

pub(crate) type HttpClient = BoxCloneSyncService<Request, Response, BoxError>;
pub(crate) type Handler = BoxCloneSyncService<Request, Response, Infallible>;

/// A reverse proxy in front of one agent.
pub struct Proxy {
    sidecar: Sidecar,
    status: Arc<Status>,
    public: Endpoint,
    local: Option<Endpoint>,
    metrics: Option<Endpoint>,
}

/// A listener and its handler.
struct Endpoint {
    listener: Listener,
    tls: Option<TlsAcceptor>,
    connections: usize,
    handler: Handler,
}

impl Proxy {
    /// Listens where the sidecar's settings say.
    pub async fn bind(sidecar: Sidecar) -> Result<Self, Error> {
        let settings = &sidecar.recorder.settings;
        let (listen, upstream) = settings.listen_and_upstream()?;
        let client = http_client(settings)?;
        let status = Arc::new(Status::new(sidecar.clone()));
        // A proxied connection takes two file descriptors, and `local` allows as many connections as `listen`.
        let connections = fit_connections(settings.connections, if settings.local.is_some() { 4 } else { 2 });

        let agent = Handler::new(sidecar.inbound().layer(upstream_client(&upstream, client.clone())?));
        let agent = admission::limit(agent, connections, status.refusals.clone());
        let public = Endpoint::bind(listen, settings.tls_acceptor()?, connections, agent).await?;

        let mut local = None;
        if let Some(address) = &settings.local {
            let handler =
                admission::limit(local_handler(&sidecar, &status, client), connections, status.refusals.clone());
            let endpoint = Endpoint::bind(address, None, connections, handler).await?;
            if !endpoint.listener.address().ip().is_loopback() {
                return Err(Error::settings(
                    "`local` must be a loopback address: whoever reaches it speaks as the agent",
                ));
            }
            local = Some(endpoint);
        }
        let mut metrics = None;
        if let Some(address) = &settings.metrics {
            let probes = Handler::new(status.routes::<()>());
            metrics = Some(Endpoint::bind(address, None, connections.min(PROBE_CONNECTIONS), probes).await?);
        }
        Ok(Self { sidecar, status, public, local, metrics })
    }

    /// Where the agent's clients connect.
    pub fn url(&self) -> String {
        self.public.url()
    }

    /// Where the agent sends its calls and reports.
    pub fn local_url(&self) -> Option<String> {
        self.local.as_ref().map(Endpoint::url)
    }

    /// Where only `/healthz`, `/readyz` and `/metrics` are served.
    pub fn metrics_url(&self) -> Option<String> {
        self.metrics.as_ref().map(Endpoint::url)
    }

    /// Serves until `shutdown`, lets the requests in progress end, and closes the sidecar.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { sidecar, status, public, local, metrics } = self;
        let settings = &sidecar.recorder.settings;
        let drained = CancellationToken::new();
        let closed = CancellationToken::new();
        let clients = async {
            public.serve(settings, &status, &status.draining).await;
            // Stop `local` only now: the requests that were in progress may have needed it for their own calls.
            drained.cancel();
            sidecar.recorder.abort.cancel();
        };
        let agent = async {
            if let Some(local) = local {
                local.serve(settings, &status, &drained).await;
            }
        };
        let traffic = async {
            tokio::join!(clients, agent, status.watch_until(shutdown));
            sidecar.clone().close().await;
            closed.cancel();
        };
        let probes = async {
            if let Some(metrics) = metrics {
                metrics.serve(settings, &status, &closed).await;
            }
        };
        tokio::join!(traffic, probes);
    }
}

impl Endpoint {
    async fn bind(
        address: &str,
        tls: Option<TlsAcceptor>,
        connections: usize,
        handler: Handler,
    ) -> Result<Self, Error> {
        let listener = Listener::bind(Listener::resolve(address).await?)?;
        Ok(Self { listener, tls, connections, handler })
    }

    fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.address())
    }

    async fn serve(self, settings: &Settings, status: &Status, stopping: &CancellationToken) {
        let serving = Serving {
            connections: self.connections,
            client_timeout: settings.client_timeout,
            shutdown_timeout: settings.shutdown_timeout,
            stopping: stopping.clone(),
            metrics: status.connections.clone(),
        };
        let handler = self.handler.map_request(box_body);
        self.listener.serve(serving, || self.tls.clone(), handler).await;
    }
}

fn box_body(request: Request<Incoming>) -> Request {
    request.map(Body::new)
}

/// The handler of the `local` address: the agent's calls and reports, and the probes.
fn local_handler(sidecar: &Sidecar, status: &Arc<Status>, client: HttpClient) -> Handler {
    let own = status.routes().route("/v1/reports", crate::report::route());
    let own = Handler::new(own.fallback(no_target).with_state(sidecar.clone()));
    let calls = Handler::new(sidecar.outbound().layer(client));
    Handler::new(service_fn(move |request: Request| {
        let handler = if request.headers().contains_key(TARGET) { &calls } else { &own };
        handler.clone().oneshot(request)
    }))
}

/// The client for forwarding. It adds no headers, follows no redirect, and ignores proxy environment variables.
pub(crate) fn http_client(settings: &Settings) -> Result<HttpClient, Error> {
    let routes = settings.routes.iter().flat_map(|route| route.card_url.iter().chain([&route.url]));
    let uses_tls = routes.chain(&settings.upstream).any(|url| url.to_ascii_lowercase().starts_with("https:"));
    let roots = match &settings.roots {
        Some(path) => Roots::File(path),
        None if uses_tls => Roots::System,
        None => Roots::None,
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let tcp = tcp.map_response(|stream| TokioIo::new(ShortReads(stream.into_inner())));
    let secure = HttpsConnectorBuilder::new().with_tls_config(tls::client(roots, settings.identity.as_ref())?);
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(HEADER_BYTES)
        .build(secure.https_or_http().enable_http1().wrap_connector(tcp));
    let prepare = |mut request: Request| {
        drop_hop_by_hop(request.headers_mut());
        // The body is already buffered, so there is no `100 Continue` to wait for.
        request.headers_mut().remove(header::EXPECT);
        *request.version_mut() = Version::HTTP_11;
        request
    };
    let finish = |mut response: Response<Incoming>| {
        drop_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        response.map(Body::new)
    };
    Ok(HttpClient::new(client.map_request(prepare).map_response(finish).map_err(BoxError::from)))
}

/// Sends every request to the agent, under the `Host` that its client gave.
fn upstream_client(upstream: &Url, client: HttpClient) -> Result<HttpClient, Error> {
    let scheme: Scheme = upstream.scheme().parse().map_err(Error::settings)?;
    let authority: Authority = upstream.authority().parse().map_err(Error::settings)?;
    let base = upstream.path().trim_end_matches('/').to_owned();
    Ok(HttpClient::new(client.map_request(move |mut request: Request| {
        let path = [base.as_str(), request.uri().path_and_query().map_or("/", |path| path.as_str())].concat();
        let uri = Uri::builder().scheme(scheme.clone()).authority(authority.clone()).path_and_query(path);
        // A URI that can't be built has no host, which the client refuses.
        *request.uri_mut() = uri.build().unwrap_or_default();
        request
    })))
}

/// Removes hop-by-hop headers. The sidecar's own headers stay, even if a client names them in `Connection`.
fn drop_hop_by_hop(headers: &mut HeaderMap) {
    // hyper has framed the body by `Transfer-Encoding`, so a `Content-Length` beside that may be wrong.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let lines = headers.get_all(header::CONNECTION).iter().filter_map(|line| line.to_str().ok());
    let named = Vec::from_iter(lines).join(",").to_ascii_lowercase();
    for name in named.split(',').map(str::trim).filter(|name| !name.starts_with("hopseal-")).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

async fn no_target() -> Result<Response, Infallible> {
    Ok(refusal(StatusCode::NOT_FOUND, "this is the agent's own port; a call needs a Hopseal-Target header"))
}
