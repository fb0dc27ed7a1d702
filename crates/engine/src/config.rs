//! What an embedding service can set.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use hopseal_core::{Timestamp, Trust};

/// An instance's settings. The defaults are those of the format.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Is loaded when the instance opens, as by [`Instance::load_trust`](crate::Instance::load_trust). `None` keeps the
    /// trust on record.
    pub trust: Option<Trust>,
    /// How long a delivery stays on the quarantine list. Default: 7 days.
    pub observation_window: Duration,
    /// How many unverifiable deliveries one submitter may have stored each UTC day. Default: 100,000.
    pub quota: u64,
    /// Roughly how much memory the cache of trails may take. Default: 224 MiB.
    pub cache_bytes: usize,
    /// The instance's clock. Observation times follow it, but never go backwards. Default: the system's.
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    /// On a shared store, the transport to the servers that write other logs. Without one, deliveries for those fail.
    pub link: Option<Arc<dyn MemberLink>>,
    /// On a shared store, how long this process may be silent before others take its logs. Default: 5 s.
    pub lease: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            trust: None,
            observation_window: Duration::from_secs(7 * 24 * 3600),
            quota: 100_000,
            cache_bytes: 224 << 20,
            clock: Arc::new(|| SystemTime::now().into()),
            link: None,
            lease: Duration::from_secs(5),
        }
    }
}

impl Config {
    /// The defaults, with this trust file.
    pub fn trusting(trust: Trust) -> Self {
        Self { trust: Some(trust), ..Self::default() }
    }
}

/// Why a call on a [`PeerLink`](crate::PeerLink) or a [`MemberLink`] has no answer.
pub type LinkError = Box<dyn std::error::Error + Send + Sync>;

/// The transport to other members. It carries evidence and a bearer token, so it must be private.
#[async_trait]
pub trait MemberLink: Send + Sync {
    /// Has the member at `address` check `token` with [`Instance::is_member`](crate::Instance::is_member), and call
    /// [`Instance::decide_forwarded`](crate::Instance::decide_forwarded).
    async fn forward(&self, address: &str, token: &str, request: Vec<u8>) -> Result<Vec<u8>, LinkError>;
}
