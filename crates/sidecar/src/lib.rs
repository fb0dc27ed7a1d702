//! Records an A2A agent's traffic as a signed, branch-aware trail.
//!
//! A [`Proxy`] stands before an agent in any language. An agent in Rust takes the same logic as tower layers:
//!
//! ```
//! use hopseal_core::{Algorithm, Signer, SigningKey};
//! use hopseal_engine::{Config, Instance};
//! use hopseal_sidecar::{Settings, Sidecar};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let key = SigningKey::generate(Algorithm::Ed25519, "billing-1".parse()?);
//! let agent = Signer::new("https://billing.example".parse()?, key);
//! let instance = Instance::open(hopseal_store::Storage::memory(), Config::default()).await?;
//! let sidecar = Sidecar::start(instance, agent, Settings::default()).await?;
//!
//! let app: axum::Router = axum::Router::new() // the agent's A2A routes
//!     .layer(sidecar.inbound());
//! # Ok(())
//! # }
//! ```
//!
//! [`Sidecar::outbound`] wraps the agent's HTTP client, and [`Sidecar::report`] takes what never crosses the wire.

mod admission;
mod batch;
mod branches;
mod budget;
mod buffer;
mod cards;
mod check;
mod coverage;
mod disk;
mod error;
mod inbound;
mod layer;
mod link;
mod message;
mod metrics;
mod outbound;
mod outlet;
mod pool;
mod principal;
mod proxy;
mod relay;
mod report;
mod routes;
mod settings;
mod short_reads;
mod sidecar;
mod spool;
mod sse;
mod status;
mod tasks;
mod upload;

pub use check::{Check, Outcome, check};
pub use coverage::{Coverage, Tally, Unfinished};
pub use error::Error;
pub use hopseal_net::Nats;
pub use hopseal_net::tls::Tls;
pub use layer::{Recorded, RecordingLayer};
pub use link::CONTEXT;
pub use outlet::{Outlet, Sending};
pub use principal::ClientCertificate;
pub use proxy::Proxy;
pub use report::{Identity, Statement};
pub use settings::{Oidc, Route, Server, Settings};
pub use sidecar::Sidecar;
