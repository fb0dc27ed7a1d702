//! What Hopseal's server and sidecar share: settings files, TLS, accepting connections, fair shares of a resource, and
//! checking a JWT against its issuer.

mod client;
mod issuer;
mod listener;
mod nats;
mod settings;
mod shares;
mod throttle;
pub mod tls;

pub use client::{http_builder, http_client, is_loopback, protected_url, unusable_client, with_causes};
pub use issuer::{Issuer, Unverified};
pub use listener::{Connection, ConnectionMetrics, HEADER_BYTES, KeepOpen, Listener, Serving, fit_connections};
pub use nats::Nats;
pub use settings::{SetupError, load_settings, read_text};
pub use shares::{Share, Shares, Shortage};
pub use throttle::LogThrottle;
