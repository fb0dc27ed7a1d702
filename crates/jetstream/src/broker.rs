//! The connection, and JetStream's API on it.

use std::path::Path;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::RequestErrorKind;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr, ServerError};
use backon::ExponentialBuilder;
use hopseal_net::tls::{self, Roots};
use hopseal_net::{SetupError, is_loopback, read_text};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::subject::{Subjects, check_name};
use crate::{Error, Settings};

/// How long the broker may take over an answer.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The pauses between attempts.
pub(crate) const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
/// The client's own attempts to reconnect, which take over a minute in all. They need a limit: a client that has been
/// dropped goes on trying, with the credentials that it started with.
const RECONNECTS: usize = 30;

/// One client, with the credentials and certificates that the files held when it was made.
pub(crate) struct Broker {
    pub(crate) client: Client,
    pub(crate) jetstream: Context,
    pub(crate) subjects: Subjects,
    pub(crate) settings: Settings,
}

impl Broker {
    pub(crate) async fn connect(settings: &Settings) -> Result<Self, Error> {
        let (subjects, servers, options) = prepare(settings)?;
        let client = options.connect(servers).await.map_err(|error| {
            let url = settings.url.clone();
            let cause = error.to_string();
            match error.kind() {
                ConnectErrorKind::Dns | ConnectErrorKind::Io | ConnectErrorKind::TimedOut => {
                    Error::Unavailable { url, cause }
                }
                _ => Error::Refused { url, cause: format!("{cause}; check the credentials and the certificates") },
            }
        })?;
        let mut jetstream = jetstream::with_prefix(client.clone(), &api_prefix(settings));
        jetstream.set_timeout(CALL_TIMEOUT);
        Ok(Self { client, jetstream, subjects, settings: settings.clone() })
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Calls JetStream's API. `None`: there is no such thing.
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        request: &(impl Serialize + Sync),
    ) -> Result<Option<T>, Error> {
        match self.request(subject, request).await? {
            Response::Ok(answer) => Ok(Some(answer)),
            Response::Err { error } if error.code() == 404 => Ok(None),
            Response::Err { error } => Err(self.api_error(&error)),
        }
    }

    /// Calls JetStream's API, and leaves an error in the answer to the caller.
    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        request: &(impl Serialize + Sync),
    ) -> Result<Response<T>, Error> {
        let answer = self.with_timeout(self.jetstream.request(subject, request)).await?;
        answer.map_err(|error| match (error.kind(), &self.settings.domain) {
            (RequestErrorKind::NoResponders, Some(domain)) => self.unavailable(format!(
                "no JetStream answers in domain {domain} (is the name right, and the leaf node connected?)"
            )),
            (RequestErrorKind::NoResponders, None) => {
                self.unavailable("no JetStream answers (through a leaf node, name its domain with --nats-domain)")
            }
            _ => self.unavailable(error),
        })
    }

    /// Bounds a call to the client. Without a connection its queue fills, and its own timeouts don't cover that wait.
    pub(crate) async fn with_timeout<T>(&self, call: impl Future<Output = T>) -> Result<T, Error> {
        timeout(CALL_TIMEOUT, call).await.map_err(|_| self.unavailable("timed out"))
    }

    pub(crate) fn api_error(&self, error: &jetstream::Error) -> Error {
        // A full stream also answers 503, and sending again would only add to it.
        let is_busy = matches!(error.code(), 429 | 503) && error.error_code() != ErrorCode::STREAM_STORE_FAILED;
        if is_busy { self.unavailable(error) } else { self.refused(error) }
    }

    pub(crate) fn unavailable(&self, cause: impl ToString) -> Error {
        Error::Unavailable { url: self.settings.url.clone(), cause: cause.to_string() }
    }

    pub(crate) fn refused(&self, cause: impl ToString) -> Error {
        Error::Refused { url: self.settings.url.clone(), cause: cause.to_string() }
    }
}

/// What the subjects of JetStream's API start with.
pub(crate) fn api_prefix(settings: &Settings) -> String {
    match &settings.domain {
        Some(domain) => format!("$JS.{domain}.API"),
        None => "$JS.API".to_owned(),
    }
}

/// Checks the settings and reads their files, without connecting.
pub(crate) fn prepare(settings: &Settings) -> Result<(Subjects, Vec<ServerAddr>, ConnectOptions), Error> {
    check_name("the stream's name", &settings.stream)?;
    if let Some(domain) = &settings.domain {
        check_name("the domain", domain)?;
    }
    let subjects = Subjects::new(&settings.prefix)?;
    let servers = servers(&settings.url)?;
    let options = ConnectOptions::new()
        .name("hopseal")
        .ping_interval(CALL_TIMEOUT)
        .max_reconnects(RECONNECTS)
        .event_callback(log);
    let options = log_in(protect(options, &servers, settings)?, settings)?;
    Ok((subjects, servers, options))
}

/// No message quotes the URL before it is known to hold no secret.
fn servers(urls: &str) -> Result<Vec<ServerAddr>, Error> {
    if urls.contains('@') {
        return Err(Error::settings("the broker's URL may hold no password or token; give that in a file"));
    }
    let is_plain = |server: &ServerAddr| {
        let url = server.clone().into_inner();
        !server.is_websocket() && !server.host().is_empty() && url.path().len() <= 1 && url.query().is_none()
    };
    let servers = urls.split(',').map(|url| url.trim().parse().ok().filter(is_plain)).collect::<Option<_>>();
    servers.ok_or_else(|| Error::settings("the broker's URL must read nats://HOST:PORT or tls://HOST:PORT"))
}

fn protect(options: ConnectOptions, servers: &[ServerAddr], settings: &Settings) -> Result<ConnectOptions, Error> {
    let is_local = servers.iter().all(|server| is_loopback(&server.clone().into_inner()));
    let wants_tls =
        servers.iter().any(ServerAddr::tls_required) || settings.roots.is_some() || settings.identity.is_some();
    if wants_tls || !(is_local || settings.plaintext) {
        let roots = settings.roots.as_deref().map_or(Roots::System, Roots::File);
        Ok(options.require_tls(true).tls_client_config(tls::client(roots, settings.identity.as_ref())?))
    } else if settings.plaintext {
        Ok(options)
    } else {
        // The other members of its cluster may be beyond loopback.
        Ok(options.ignore_discovered_servers())
    }
}

fn log_in(options: ConnectOptions, settings: &Settings) -> Result<ConnectOptions, Error> {
    let secret = |path: &Path| read_text(path).map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
    Ok(match (&settings.creds, &settings.token_file, &settings.user, &settings.password_file) {
        (None, None, None, None) => options,
        (Some(path), None, None, None) => options
            .credentials(&read_text(path)?)
            .map_err(|_| SetupError::file(path, "it doesn't hold a NATS user's JWT and seed"))?,
        (None, Some(path), None, None) => options.token(secret(path)?.trim().to_owned()),
        (None, None, Some(user), Some(path)) => options.user_and_password(user.clone(), secret(path)?),
        _ => return Err(Error::settings("log in with one of `creds`, `token_file`, or `user` with `password_file`")),
    })
}

async fn log(event: Event) {
    match event {
        // The next attempt to connect reports this, with its remedy.
        Event::ServerError(error) if ends_login(&error) => tracing::info!(%error, "the broker ended the login"),
        // Such as a right that is missing, which shows otherwise only as an answer that never comes.
        Event::ServerError(error) => tracing::warn!(%error, "the broker complains"),
        _ => tracing::info!(%event, "the connection to the broker changed"),
    }
}

/// In the second that a user's JWT expires, the broker accepts and ends its login again and again.
fn ends_login(error: &ServerError) -> bool {
    match error {
        ServerError::AuthorizationViolation => true,
        ServerError::Other(text) => text.ends_with("Authentication Expired"),
        ServerError::SlowConsumer(_) => false,
    }
}
