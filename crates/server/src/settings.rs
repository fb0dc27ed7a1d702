//! What an operator can set, from a TOML file and the environment.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hopseal_net::SetupError;
use serde::Deserialize;

use crate::{ServeError, Tls};

/// A server's settings. Each has a safe default.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The host and port. Default: `127.0.0.1:7411`.
    pub listen: String,
    /// Allows an address beyond loopback without TLS, for a server behind a proxy that ends it.
    pub plaintext: bool,
    /// The data folder. Receipts that a client hasn't read yet wait there, in files that have no name.
    pub data: Option<PathBuf>,
    /// A trust file, which is recorded at the start and whenever it changes.
    pub trust: Option<PathBuf>,
    /// The observation window, for whoever opens the instance.
    #[serde(with = "humantime_serde")]
    pub window: Option<Duration>,
    /// The daily quota of unverifiable deliveries, for whoever opens the instance.
    pub quota: Option<u64>,
    /// Serves HTTPS. The files are read again when they change.
    pub tls: Option<Tls>,
    /// Accepts an identity provider's tokens too.
    pub oidc: Option<Oidc>,
    /// Sends alerts to a webhook.
    pub alerts: Option<Alerts>,
    /// How evidence is exchanged with peers.
    pub peers: Peers,
    /// How it works with other servers on the same database.
    pub cluster: Cluster,
    /// Bounds on clients.
    pub limits: Limits,
}

/// An OpenID Connect issuer whose JWTs are accepted as bearer tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Oidc {
    /// The `iss` of its tokens, and where its discovery document is.
    pub issuer: String,
    /// The `aud` that a token must have. A token with no `aud` must have it as its `client_id`.
    pub audience: String,
    /// Where its keys are, in place of discovery.
    pub jwks_url: Option<String>,
    /// The claim that lists a token's roles, by name or as a JSON pointer. Default: `hopseal_roles`.
    pub roles_claim: Option<String>,
    /// The claim that lists its tenants. Default: `hopseal_tenants`.
    pub tenants_claim: Option<String>,
}

/// Where replays, forks, defects and long-held deliveries are reported.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Alerts {
    /// The webhook.
    pub url: String,
    /// Signs each post. It is 24 or more bytes in base64, with or without `whsec_` before them.
    pub secret: Option<String>,
    /// How long a delivery may be held before it is reported. Default: an hour.
    #[serde(with = "humantime_serde", default = "an_hour")]
    pub held_after: Duration,
}

/// How evidence is exchanged with the peers that the instance has on record.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Peers {
    /// The pause between two exchanges with one peer. Default: 1 s.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How far the pause grows while exchanges fail. Default: 60 s.
    #[serde(with = "humantime_serde")]
    pub longest_pause: Duration,
    /// Certificate authorities in PEM, trusted for peers in place of the system's.
    pub roots: Option<PathBuf>,
}

impl Default for Peers {
    fn default() -> Self {
        Self { interval: Duration::from_secs(1), longest_pause: Duration::from_secs(60), roots: None }
    }
}

/// A server's part among those that share a database. With a store of its own, it ignores these.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Cluster {
    /// The URL at which the others reach this very server. Default, on loopback only: where it listens.
    pub advertise: Option<String>,
    /// Takes logs only in place of a server that has gone.
    pub standby: bool,
    /// Certificate authorities in PEM, trusted for the others in place of the system's, for whoever opens the instance.
    pub roots: Option<PathBuf>,
    /// How long a server may be silent before its logs are taken, for whoever opens the instance. Default: 5 s.
    #[serde(with = "humantime_serde")]
    pub lease: Option<Duration>,
}

/// Bounds on what clients can make the server hold or wait for.
///
/// One caller gets at most three quarters of the connections, streams, queries, bundles and followers.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections, or fewer if the limit on open files requires it. Default: 4,096.
    pub connections: usize,
    /// Requests in progress under one token's name or subject. Default: 1,024.
    pub requests_per_caller: usize,
    /// Long submissions in progress. Default: 256.
    pub streams: usize,
    /// Searches and other reads of many records in progress. Default: 16.
    pub queries: usize,
    /// Bundles being written or sent. Each takes its size on disk meanwhile. Default: 4.
    pub bundles: usize,
    /// Streams of decisions that are being followed. Default: 2,048.
    pub followers: usize,
    /// One submission's body. Default: 4 GiB.
    pub body_bytes: u64,
    /// How long a client may take over its headers, pause in a body, leave an answer unread, or idle. Default: 30 s.
    #[serde(with = "humantime_serde")]
    pub client_timeout: Duration,
    /// How long a request waits for the instance to have room before it gets 503. Default: 5 s.
    #[serde(with = "humantime_serde")]
    pub queue_timeout: Duration,
    /// How long requests in progress get to finish at shutdown. Default: 20 s.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7411".to_owned(),
            plaintext: false,
            data: None,
            trust: None,
            window: None,
            quota: None,
            tls: None,
            oidc: None,
            alerts: None,
            peers: Peers::default(),
            cluster: Cluster::default(),
            limits: Limits::default(),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 4096,
            requests_per_caller: 1024,
            streams: 256,
            queries: 16,
            bundles: 4,
            followers: 2048,
            body_bytes: 4 << 30,
            client_timeout: Duration::from_secs(30),
            queue_timeout: Duration::from_secs(5),
            shutdown_timeout: Duration::from_secs(20),
        }
    }
}

impl Oidc {
    /// An issuer whose keys are found by discovery.
    pub fn new(issuer: &str, audience: &str) -> Self {
        Self {
            issuer: issuer.into(),
            audience: audience.into(),
            jwks_url: None,
            roles_claim: None,
            tenants_claim: None,
        }
    }
}

impl Alerts {
    /// Unsigned posts to `url`.
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), secret: None, held_after: an_hour() }
    }
}

/// The URL may be a secret too.
impl std::fmt::Debug for Alerts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Alerts").field("held_after", &self.held_after).finish_non_exhaustive()
    }
}

fn an_hour() -> Duration {
    Duration::from_secs(3600)
}

impl Settings {
    /// Reads a TOML file, if one is given, and then overrides such as `HOPSEAL_SERVE_LIMITS__CONNECTIONS=100`.
    pub fn load(file: Option<&Path>) -> Result<Self, ServeError> {
        Ok(hopseal_net::load_settings(file, "HOPSEAL_SERVE")?)
    }

    pub(crate) fn check(&self) -> Result<(), SetupError> {
        let Limits { connections, requests_per_caller, streams, queries, bundles, followers, .. } = self.limits;
        let counts = [connections, requests_per_caller, streams, queries, bundles, followers];
        if !counts.iter().all(|count| (1..=1_000_000).contains(count)) {
            return Err(SetupError::Settings("each count under `limits` must be from 1 to 1,000,000".to_owned()));
        }
        let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
        if ![self.limits.client_timeout, self.limits.queue_timeout].iter().all(|timeout| allowed.contains(timeout)) {
            return Err(SetupError::Settings("each timeout under `limits` must be from 1 ms to a day".to_owned()));
        }
        if ![self.peers.interval, self.peers.longest_pause].iter().all(|pause| allowed.contains(pause)) {
            return Err(SetupError::Settings("each pause under `peers` must be from 1 ms to a day".to_owned()));
        }
        if self.cluster.lease.is_some_and(|lease| !(1..=3600).contains(&lease.as_secs())) {
            return Err(SetupError::Settings("`cluster.lease` must be from a second to an hour".to_owned()));
        }
        Ok(())
    }
}
