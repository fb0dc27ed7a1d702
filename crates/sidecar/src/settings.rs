//! What an operator can set, from a TOML file and the environment.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hopseal_core::{AgentId, Tenant};
use serde::Deserialize;

use crate::{Error, Nats, Outlet, Tls};

/// A sidecar's settings. The layers ignore those about addresses and TLS.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Where the agent's clients connect.
    pub listen: Option<String>,
    /// The agent's own URL.
    pub upstream: Option<String>,
    /// The loopback address for the agent's calls and reports. Without one, nothing is linked downstream.
    pub local: Option<String>,
    /// An address that serves only `/metrics`, `/healthz` and `/readyz`.
    pub metrics: Option<String>,
    /// The agent's id, for whoever makes the signer.
    pub agent: Option<AgentId>,
    /// The agent's private JWK, for whoever makes the signer.
    pub key: Option<PathBuf>,
    /// The tenant of trails that start here. Default: `default`.
    pub tenant: Option<Tenant>,
    /// Where the agent may call.
    pub routes: Vec<Route>,
    /// Sends every hop on to a server.
    pub server: Option<Server>,
    /// A broker in place of a server, for whoever makes the `outlet`.
    pub nats: Option<Nats>,
    /// Takes every hop in place of a server.
    #[serde(skip)]
    pub outlet: Option<Arc<dyn Outlet>>,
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
    /// Where a large message waits, in a file that has no name. Default: the system's temporary folder.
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

/// A place that the agent may call.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// Every URL under this one.
    pub url: String,
    /// Who answers there. Default: the URL. If the trust file lists this agent, it is taken to have a sidecar.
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
    /// Holds a token with the `submit` role. It is read again after a failure.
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
    /// Every URL under `url`, where `agent` answers and records elsewhere.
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
        let paths = ([key, client_roots, roots, scratch].into_iter().flatten())
            .chain([tls, identity].into_iter().flatten().flat_map(|tls| [&mut tls.certificate, &mut tls.key]))
            .chain(server.iter_mut().map(|server| &mut server.token_file))
            .chain(nats.iter_mut().flat_map(Nats::paths))
            .chain(routes.iter_mut().flat_map(|route| &mut route.card_keys));
        let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
        paths.for_each(|path| *path = folder.join(&*path));
        Ok(settings)
    }

    /// Whether the hops go on from here.
    pub(crate) fn spools(&self) -> bool {
        self.server.is_some() || self.outlet.is_some()
    }

    pub(crate) fn home_tenant(&self) -> Result<Tenant, Error> {
        self.tenant.clone().map_or_else(|| "default".parse().map_err(Error::settings), Ok)
    }
}
