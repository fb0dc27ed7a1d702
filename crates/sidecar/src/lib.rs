//! Records an A2A agent's traffic as a signed, branch-aware trail.
//!
//! A [`Proxy`] runs in front of an agent in any language. An agent in Rust can use the same logic as tower layers:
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
//! [`Sidecar::outbound`] wraps the agent's HTTP client, and [`Sidecar::report`] records what never crosses the wire.

mod admission;
mod batch;
mod branches;
mod budget;
mod buffer;
mod cards;
mod check;
mod disk;
mod error;
mod inbound;
mod layer;
mod link;
mod metrics;
mod outbound;
mod pool;
mod principal;
mod proxy;
mod recorder;
mod relay;
mod report;
mod request;
mod routes;
mod settings;
mod short_reads;
mod sidecar;
mod sink;
mod spool;
mod sse;
mod status;
mod tasks;
mod upload;
mod writer;

pub use check::{Check, Outcome, check};
pub use error::Error;
pub use hopseal_net::Nats;
pub use hopseal_net::tls::Tls;
pub use layer::{Recorded, RecordingLayer};
pub use link::CONTEXT;
pub use principal::ClientCertificate;
pub use proxy::Proxy;
pub use report::{Identity, Statement};
pub use settings::{Oidc, Route, Server, Settings};
pub use sidecar::Sidecar;
pub use sink::{HopSink, HopSink as Outlet, Sending};
