//! The connection, and JetStream's API on it.

use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, Context};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use backon::ExponentialBuilder;
use hopseal_net::tls::{self, Roots};
use hopseal_net::{SetupError, is_loopback, read_text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::subject::{Subjects, check_name};
use crate::{Error, Settings};

/// How long the broker may take over an answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// Between attempts.
pub(crate) const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();

/// A connection that mends itself.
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
            let (url, cause) = (settings.url.clone(), error.to_string());
            match error.kind() {
                ConnectErrorKind::Dns | ConnectErrorKind::Io | ConnectErrorKind::TimedOut => {
                    Error::Unavailable { url, cause }
                }
                _ => Error::Refused { url, cause: format!("{cause}; check the credentials and the certificates") },
            }
        })?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        Ok(Self { client, jetstream, subjects, settings: settings.clone() })
    }

    /// Calls JetStream's API. `None`: there is no such thing.
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        request: &(impl Serialize + Sync),
    ) -> Result<Option<T>, Error> {
        match self.jetstream.request(subject, request).await.map_err(|error| self.unavailable(error))? {
            Response::Ok(answer) => Ok(Some(answer)),
            Response::Err { error } if error.code() == 404 => Ok(None),
            Response::Err { error } if error.code() == 503 => Err(self.unavailable(error)),
            Response::Err { error } => Err(self.refused(error)),
        }
    }

    /// Describes a stream or a consumer, after making it if need be.
    pub(crate) async fn find_or_make<T: DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
        request: &(impl Serialize + Sync),
    ) -> Result<T, Error> {
        if let Some(found) = self.ask(format!("{kind}.INFO.{name}"), &serde_json::json!({})).await? {
            return Ok(found);
        }
        let made = self.ask(format!("{kind}.CREATE.{name}"), request).await?;
        made.ok_or_else(|| self.unavailable("the stream has just been deleted"))
    }

    pub(crate) fn unavailable(&self, cause: impl ToString) -> Error {
        Error::Unavailable { url: self.settings.url.clone(), cause: cause.to_string() }
    }

    pub(crate) fn refused(&self, cause: impl ToString) -> Error {
        Error::Refused { url: self.settings.url.clone(), cause: cause.to_string() }
    }
}

/// Checks the settings and reads their files, without connecting.
pub(crate) fn prepare(settings: &Settings) -> Result<(Subjects, Vec<ServerAddr>, ConnectOptions), Error> {
    check_name("the stream's name", &settings.stream)?;
    let (subjects, servers) = (Subjects::new(&settings.prefix)?, servers(&settings.url)?);
    let options = ConnectOptions::new().name("hopseal").ping_interval(PATIENCE).event_callback(log);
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
        // Such as a right that is missing, which shows otherwise only as an answer that never comes.
        Event::ServerError(error) => tracing::warn!(%error, "the broker complains"),
        _ => tracing::info!(%event, "the connection to the broker changed"),
    }
}
