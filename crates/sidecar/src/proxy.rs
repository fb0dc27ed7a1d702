//! The sidecar as a reverse proxy, with a loopback port for its agent.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::uri::{Authority, Scheme};
use axum::http::{HeaderMap, StatusCode, Uri, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hopseal_net::tls::{self, Roots};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use reqwest::Url;
use tokio_util::sync::CancellationToken;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::error::refusal;
use crate::link::{CONTEXT, TARGET};
use crate::listener::{BUFFER_BYTES, Handler, Listener};
use crate::routes::base_url;
use crate::{Error, Settings, Sidecar, Statement};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Sooner than Gunicorn, Uvicorn and Node drop an idle connection, which would lose a request that is sent just then.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_REPORT_BYTES: usize = 16 << 20;
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

pub(crate) type HttpClient = BoxCloneSyncService<Request, Response, BoxError>;

/// A reverse proxy before one agent.
pub struct Proxy {
    sidecar: Sidecar,
    public: Listener,
    local: Option<Listener>,
    metrics: Option<Listener>,
}

impl Proxy {
    /// Listens where the sidecar's settings say.
    pub async fn bind(sidecar: Sidecar) -> Result<Self, Error> {
        let settings = &sidecar.shared.settings;
        let (listen, upstream) = settings.addresses()?;
        let (client, tls) = (http_client(settings)?, settings.acceptor()?);
        let agent = Handler::new(sidecar.inbound().layer(towards(&upstream, client.clone())?));
        let status = Router::new().route("/metrics", get(metrics)).route("/readyz", get(ready));

        let own = status.clone().route("/v1/reports", post(report).layer(DefaultBodyLimit::max(MAX_REPORT_BYTES)));
        let own = Handler::new(own.fallback(no_target).with_state(sidecar.clone()));
        let calls = Handler::new(sidecar.outbound().layer(client));
        let for_agent = service_fn(move |request: Request| {
            if request.headers().contains_key(TARGET) { &calls } else { &own }.clone().oneshot(request)
        });

        let (public, mut local, mut metrics) = (Listener::bind(listen, tls, agent).await?, None, None);
        if let Some(address) = &settings.local
            && !local.insert(Listener::bind(address, None, Handler::new(for_agent)).await?).address.ip().is_loopback()
        {
            return Err(Error::settings("`local` must be a loopback address: whoever reaches it speaks as the agent"));
        }
        if let Some(address) = &settings.metrics {
            metrics = Some(Listener::bind(address, None, Handler::new(status.with_state(sidecar.clone()))).await?);
        }
        Ok(Self { sidecar, public, local, metrics })
    }

    /// Where the agent's clients connect.
    pub fn url(&self) -> String {
        self.public.url()
    }

    /// Where the agent sends its calls and reports.
    pub fn local_url(&self) -> Option<String> {
        self.local.as_ref().map(Listener::url)
    }

    /// Serves until `shutdown`, lets the requests in progress end, and closes the sidecar.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { sidecar, public, local, metrics } = self;
        let (settings, stopping, drained) =
            (&sidecar.shared.settings, CancellationToken::new(), CancellationToken::new());
        let public = async {
            public.serve(settings, &stopping).await;
            // Until now, the requests in progress may have needed to call others.
            drained.cancel();
            sidecar.shared.cut_off.cancel();
        };
        let others = local.into_iter().chain(metrics).map(|listener| listener.serve(settings, &drained));
        let stop = async {
            shutdown.await;
            stopping.cancel();
        };
        tokio::join!(public, futures_util::future::join_all(others), stop);
        sidecar.close().await;
    }
}

impl Settings {
    /// Fails unless these are settings that a [`Proxy`] can start from.
    pub fn check_for_proxy(&self) -> Result<(), Error> {
        self.addresses().and(self.acceptor()).and(crate::routes::Routes::new(&self.routes))?;
        self.chosen_outlet(Default::default()).map(drop)
    }

    pub(crate) fn addresses(&self) -> Result<(&str, Url), Error> {
        let (Some(listen), Some(upstream)) = (&self.listen, &self.upstream) else {
            return Err(Error::settings("a proxy needs both `listen` and `upstream`"));
        };
        let has_port =
            |address: &&String| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if let Some(address) = [listen].into_iter().chain(&self.local).chain(&self.metrics).find(|one| !has_port(one)) {
            return Err(Error::settings(format!("{address:?} must be a host and a port, such as 127.0.0.1:8000")));
        }
        if self.connections == 0
            || self.message_bytes == 0
            || !(1..=86_400_000).contains(&self.client_timeout.as_millis())
        {
            return Err(Error::settings(
                "`connections` and `message_bytes` must be 1 or more, and `client_timeout` from 1 ms to a day",
            ));
        }
        Ok((listen, base_url("upstream", upstream)?))
    }

    fn acceptor(&self) -> Result<Option<tokio_rustls::TlsAcceptor>, Error> {
        if self.tls.is_none() && self.client_roots.is_some() {
            return Err(Error::settings("`client_roots` needs `tls`"));
        }
        Ok(self.tls.as_ref().map(|files| tls::acceptor(files, self.client_roots.as_deref())).transpose()?)
    }
}

/// Adds nothing to a message, follows no redirect, and ignores proxy variables.
pub(crate) fn http_client(settings: &Settings) -> Result<HttpClient, Error> {
    let routes = settings.routes.iter().flat_map(|route| route.card_url.iter().chain([&route.url]));
    let uses_tls = routes.chain(&settings.upstream).any(|url| url.to_ascii_lowercase().starts_with("https:"));
    let roots = settings.roots.as_deref().map_or(if uses_tls { Roots::System } else { Roots::None }, Roots::File);
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let secure = HttpsConnectorBuilder::new().with_tls_config(tls::client(roots, settings.identity.as_ref())?);
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(BUFFER_BYTES)
        .build(secure.https_or_http().enable_http1().wrap_connector(tcp));
    let prepare = |mut request: Request| {
        drop_hop_by_hop(request.headers_mut());
        // The whole body is here already.
        request.headers_mut().remove(header::EXPECT);
        *request.version_mut() = Version::HTTP_11;
        request
    };
    let finish = |mut response: Response<hyper::body::Incoming>| {
        drop_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        response.map(Body::new)
    };
    Ok(HttpClient::new(client.map_request(prepare).map_response(finish).map_err(BoxError::from)))
}

/// Sends every request to the agent, under the `Host` that its client gave.
fn towards(upstream: &Url, client: HttpClient) -> Result<HttpClient, Error> {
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

/// Our own headers are set here, so a client can't have them dropped by naming them in `Connection`.
fn drop_hop_by_hop(headers: &mut HeaderMap) {
    // hyper has read the body by its chunks, so a length beside them is wrong.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let lines = headers.get_all(header::CONNECTION).iter().filter_map(|line| line.to_str().ok());
    let named = Vec::from_iter(lines).join(",").to_ascii_lowercase();
    for name in named.split(',').map(str::trim).filter(|name| !name.starts_with("hopseal-")).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

async fn report(
    State(sidecar): State<Sidecar>,
    headers: HeaderMap,
    Json(statement): Json<Statement>,
) -> Result<StatusCode, Error> {
    sidecar.report(headers.get(CONTEXT).map(|handle| handle.as_bytes()), statement).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn metrics(State(sidecar): State<Sidecar>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], sidecar.metrics())
}

async fn ready(State(sidecar): State<Sidecar>) -> Result<&'static str, Error> {
    Ok(sidecar.shared.instance.health().map(|()| "ready\n")?)
}

async fn no_target() -> Result<Response, Infallible> {
    Ok(refusal(StatusCode::NOT_FOUND, "this is the agent's own port; a call needs a Hopseal-Target header"))
}
