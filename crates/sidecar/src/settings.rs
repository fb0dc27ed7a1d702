//! What an operator can set, from a TOML file and the environment.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hopseal_core::{AgentId, Tenant};
use hopseal_net::tls;
use reqwest::Url;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::routes::{Routes, base_url};
use crate::{Error, HopSink, Nats, Tls, sink};

const MAX_CLIENT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A sidecar's settings. The tower layers ignore the addresses and the TLS settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Where the agent's clients connect.
    pub listen: Option<String>,
    /// The agent's own URL.
    pub upstream: Option<String>,
    /// The loopback address for the agent's calls and reports. Without one, the agent's calls aren't recorded.
    pub local: Option<String>,
    /// An address that serves only `/metrics`, `/healthz` and `/readyz`.
    pub metrics: Option<String>,
    /// The agent's id. The sidecar doesn't read it: it is for the program that builds the signer.
    pub agent: Option<AgentId>,
    /// The file with the agent's private JWK. It too is for the program that builds the signer.
    pub key: Option<PathBuf>,
    /// The tenant of trails that start here. Default: `default`.
    pub tenant: Option<Tenant>,
    /// Where the agent may call.
    pub routes: Vec<Route>,
    /// Sends every hop on to a server.
    pub server: Option<Server>,
    /// A broker to use instead of a server. The program that embeds the sidecar builds `outlet` from it.
    pub nats: Option<Nats>,
    /// A custom destination for the hops, instead of a server.
    #[serde(skip)]
    pub outlet: Option<Arc<dyn HopSink>>,
    /// Checks callers' JWTs.
    pub oidc: Option<Oidc>,
    /// Serves HTTPS.
    pub tls: Option<Tls>,
    /// The authorities whose client certificates name a caller, in PEM.
    pub client_roots: Option<PathBuf>,
    /// The authorities for outgoing HTTPS, in place of the system's.
    pub roots: Option<PathBuf>,
    /// The client certificate for outgoing HTTPS.
    pub identity: Option<Tls>,
    /// Passes traffic on even when the store fails.
    pub allow_unrecorded: bool,
    /// The folder for the unnamed files that buffer large messages. Default: the system's temporary folder.
    pub scratch: Option<PathBuf>,
    /// The limit on one body, or one event of a stream. Default: 1 GiB.
    pub message_bytes: u64,
    /// The memory for all bodies in flight and the records that are made from them. Default: 384 MiB.
    pub memory_bytes: u64,
    /// The space for all scratch files. Requests may take half of it. Default: 4 GiB.
    pub scratch_bytes: u64,
    /// The free space that scratch files must leave on their disk. Default: 1 GiB, or a quarter of a disk under 4 GiB.
    pub min_free_bytes: Option<u64>,
    /// The limit on open connections to each address, or fewer if the limit on open files requires it. Default: 8,192.
    pub connections: usize,
    /// How long a client may take over its headers, pause in a body, leave an answer unread, or idle. Default: 75 s.
    #[serde(with = "humantime_serde")]
    pub client_timeout: Duration,
    /// How long requests in progress get to finish at shutdown. Default: 20 s.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
}

/// A destination that the agent may call.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// The route covers this URL and every URL under it.
    pub url: String,
    /// The callee's id. Default: the URL. A callee that the trust file lists is expected to have a sidecar.
    pub agent: Option<AgentId>,
    /// Whether it records into the same instance, so that its hops may be joined on the task's own branch.
    #[serde(default)]
    pub same_instance: bool,
    /// Where its card is. Default: `/.well-known/agent-card.json` under `url`, or else at its origin.
    pub card_url: Option<String>,
    /// A JWKS to check its card against, beside its keys in the trust file.
    pub card_keys: Option<PathBuf>,
    /// Refuses calls unless its card is validly signed.
    #[serde(default)]
    pub require_card: bool,
}

/// The `hopseal serve` that the hops go to.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// HTTPS, or HTTP on loopback.
    pub url: String,
    /// A file that contains a token with the `submit` role. It is read again after a failure.
    pub token_file: PathBuf,
}

/// The OpenID Connect issuer of callers' tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The `iss` of its tokens, and where its discovery document is.
    pub issuer: String,
    /// The `aud` that a token must have. A token with no `aud` must have it as its `client_id`.
    pub audience: String,
    /// Where its keys are, in place of discovery.
    pub jwks_url: Option<String>,
    /// The claim that names the trail's tenant.
    pub tenant_claim: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: None,
            upstream: None,
            local: None,
            metrics: None,
            agent: None,
            key: None,
            tenant: None,
            routes: Vec::new(),
            server: None,
            nats: None,
            outlet: None,
            oidc: None,
            tls: None,
            client_roots: None,
            roots: None,
            identity: None,
            allow_unrecorded: false,
            scratch: None,
            message_bytes: 1 << 30,
            memory_bytes: 384 << 20,
            scratch_bytes: 4 << 30,
            min_free_bytes: None,
            connections: 8192,
            client_timeout: Duration::from_secs(75),
            shutdown_timeout: Duration::from_secs(20),
        }
    }
}

impl Route {
    /// A route to `agent` for every URL under `url`, with the other settings at their defaults.
    pub fn new(url: &str, agent: Option<AgentId>) -> Self {
        Self { url: url.to_owned(), agent, same_instance: false, card_url: None, card_keys: None, require_card: false }
    }
}

impl Settings {
    /// Reads a TOML file, if one is given, and then overrides such as `HOPSEAL_PROXY_SERVER__URL`. Relative paths
    /// start from the file's folder.
    pub fn load(file: Option<&Path>) -> Result<Self, Error> {
        let mut settings: Self = hopseal_net::load_settings(file, "HOPSEAL_PROXY")?;
        let Self { key, client_roots, roots, scratch, tls, identity, server, nats, routes, .. } = &mut settings;
        let mut paths: Vec<&mut PathBuf> = [key, client_roots, roots, scratch].into_iter().flatten().collect();
        for tls in [tls, identity].into_iter().flatten() {
            paths.extend([&mut tls.certificate, &mut tls.key]);
        }
        if let Some(server) = server {
            paths.push(&mut server.token_file);
        }
        if let Some(nats) = nats {
            paths.extend(nats.paths());
        }
        paths.extend(routes.iter_mut().filter_map(|route| route.card_keys.as_mut()));
        let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
        for path in paths {
            *path = folder.join(&*path);
        }
        Ok(settings)
    }

    /// Fails unless a [`Proxy`](crate::Proxy) can start from these settings.
    pub fn check_for_proxy(&self) -> Result<(), Error> {
        self.listen_and_upstream()?;
        self.tls_acceptor()?;
        Routes::new(&self.routes)?;
        sink::from_settings(self, Default::default())?;
        Ok(())
    }

    /// The two addresses that a proxy needs. This also validates its other addresses and its limits.
    pub(crate) fn listen_and_upstream(&self) -> Result<(&str, Url), Error> {
        let (Some(listen), Some(upstream)) = (&self.listen, &self.upstream) else {
            return Err(Error::settings("a proxy needs both `listen` and `upstream`"));
        };
        for address in [listen].into_iter().chain(&self.local).chain(&self.metrics) {
            let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            if !has_port {
                return Err(Error::settings(format!("{address:?} must be a host and a port, such as 127.0.0.1:8000")));
            }
        }
        let is_timeout_valid = (Duration::from_millis(1)..=MAX_CLIENT_TIMEOUT).contains(&self.client_timeout);
        if self.connections == 0 || self.message_bytes == 0 || !is_timeout_valid {
            return Err(Error::settings(
                "`connections` and `message_bytes` must be 1 or more, and `client_timeout` from 1 ms to a day",
            ));
        }
        Ok((listen, base_url("upstream", upstream)?))
    }

    pub(crate) fn tls_acceptor(&self) -> Result<Option<TlsAcceptor>, Error> {
        match (&self.tls, self.client_roots.as_deref()) {
            (Some(files), client_roots) => Ok(Some(tls::acceptor(files, client_roots)?)),
            (None, Some(_)) => Err(Error::settings("`client_roots` needs `tls`")),
            (None, None) => Ok(None),
        }
    }

    /// Whether the hops are sent on to a server or another sink.
    pub(crate) fn has_sink(&self) -> bool {
        self.server.is_some() || self.outlet.is_some()
    }

    pub(crate) fn default_tenant(&self) -> Result<Tenant, Error> {
        match &self.tenant {
            Some(tenant) => Ok(tenant.clone()),
            None => "default".parse().map_err(Error::settings),
        }
    }
}
