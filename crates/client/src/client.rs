//! Connecting, authenticating and trying again.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use hopseal_api::ErrorKind;
use hopseal_api::wire::Problem;
use reqwest::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Method, RequestBuilder, Response, Url};

use crate::Error;

pub(crate) const RETRIES: usize = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A client with one token. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) http: reqwest::Client,
    pub(crate) base: Url,
    pub(crate) retries: usize,
    /// What must live as long as the client, such as the descriptor through which a socket is named.
    pub(crate) _kept: Option<std::sync::Arc<dyn std::any::Any + Send + Sync>>,
}

/// A [`Client`] with settings of your own.
#[must_use]
pub struct Builder {
    url: String,
    token: String,
    roots: Option<Vec<u8>>,
    timeout: Duration,
    waits_for_answers: bool,
    retries: usize,
}

impl Client {
    /// A client of the server at `url`. It connects on first use.
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        Self::builder(url, token).build()
    }

    /// As [`Client::new`], with settings.
    pub fn builder(url: &str, token: &str) -> Builder {
        let url = url.to_owned();
        let token = token.trim().to_owned();
        Builder {
            url,
            token,
            roots: None,
            timeout: Duration::from_secs(60),
            waits_for_answers: false,
            retries: RETRIES,
        }
    }

    /// An authenticated request, for a route that has no call here. Each segment of `path` is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_with_query(method, path, "")
    }

    pub(crate) fn request_with_query(&self, method: Method, path: &[impl AsRef<str>], query: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.http.request(method, url)
    }

    /// Whether the server says that it can acknowledge deliveries now.
    pub async fn is_ready(&self) -> bool {
        self.send(self.request(Method::GET, &["readyz"])).await.is_ok()
    }

    /// Sends a request once. Any status but success is an [`Error::Refused`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let mut response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let problem = response.chunk().await.ok().flatten().and_then(|body| serde_json::from_slice(&body).ok());
        let error = problem.map(Problem::into_error).unwrap_or_else(|| {
            hopseal_api::Error::new(ErrorKind::of_status(status.as_u16()), format!("the server answered {status}"))
        });
        let retry_after = seconds.map(Duration::from_secs);
        Err(Error::Refused { status: status.as_u16(), kind: error.kind(), detail: error.to_string(), retry_after })
    }

    /// Makes a call again while its failure is transient, as long after as the server asks.
    pub(crate) async fn retrying<T, F>(&self, call: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(LONGEST_PAUSE);
        let as_asked = |error: &Error, pause: Option<Duration>| match error {
            Error::Refused { retry_after: Some(asked), .. } => pause.map(|pause| pause + LONGEST_PAUSE.min(*asked)),
            _ => pause,
        };
        call.retry(pauses.with_jitter().with_max_times(self.retries)).when(Error::is_transient).adjust(as_asked).await
    }
}

impl Builder {
    /// Trusts these certificate authorities, given in PEM, in place of the system's.
    pub fn roots(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.roots = Some(pem.into());
        self
    }

    /// How long to wait for a connection, and for each part of an answer. Default: 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Waits for an answer however long it takes, as a verification or an import may. The timeout is then only for
    /// connecting.
    pub fn wait_for_answers(mut self) -> Self {
        self.waits_for_answers = true;
        self
    }

    /// How often a call is made again after a transient failure. Default: 5, over a few seconds.
    pub fn retries(mut self, retries: usize) -> Self {
        self.retries = retries;
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Client, Error> {
        let usage = |cause: &str| Error::Usage(cause.to_owned());
        let base = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| usage("the server's URL must be like https://host:port"))?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", self.token))
            .map_err(|_| usage("the token holds characters that no token has"))?;
        bearer.set_sensitive(true);
        let mut http = reqwest::Client::builder()
            .default_headers([(AUTHORIZATION, bearer)].into_iter().collect())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(self.timeout)
            // Sooner than a server drops an idle connection.
            .pool_idle_timeout(Duration::from_secs(20));
        if !self.waits_for_answers {
            http = http.read_timeout(self.timeout);
        }
        if base.scheme() == "http" {
            // A proxy that the environment names would see the token, even on the way to loopback.
            http = http.no_proxy();
        }
        if let Some(pem) = &self.roots {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
            http = http.tls_certs_only(roots.ok_or_else(|| usage("the roots hold no certificate in PEM"))?);
        } else if base.scheme() == "http" {
            // Reading the system's roots is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        Ok(Client { http: http.build()?, base, retries: self.retries, _kept: None })
    }
}
