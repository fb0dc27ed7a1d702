//! What Hopseal's server and sidecar share: settings files, TLS, and checking a JWT against its issuer.

mod client;
mod issuer;
mod nats;
mod settings;
pub mod tls;

pub use client::{http_builder, http_client, is_loopback, protected_url, unusable_client, with_causes};
pub use issuer::{Issuer, Unverified};
pub use nats::Nats;
pub use settings::{SetupError, load_settings, read_text};
