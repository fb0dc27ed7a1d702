//! A Hopseal instance as an HTTP service. It doesn't know which backend the instance stores in.
//!
//! ```
//! use hopseal_engine::{Config, Instance};
//! use hopseal_server::{Grant, Role, Server, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let instance = Instance::open(hopseal_store::Storage::memory(), Config::default()).await?;
//! let mut settings = Settings::default();
//! settings.listen = "127.0.0.1:0".to_owned();
//! let server = Server::bind(instance.clone(), settings).await?;
//! let grant = Grant::new([Role::Submit], ["acme".parse()?]);
//! let (_, secret) = server.tokens().create(None, grant, None).await?;
//! println!("{} takes {secret}", server.url());
//! server.run(async { /* until a signal */ }).await;
//! instance.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | to add | go to |
//! | --- | --- |
//! | an operation, with its route | `hopseal-api` and `hopseal-service` |
//! | a route that is no operation | `routes::table`, `openapi.yaml`, and the table in `tests/service/access.rs` |
//! | a page | `pages::table`, `templates/`, and `PAGES` in `tests/service/access.rs` |
//! | a setting | [`Settings`] |
//! | a metric | `metrics::Metrics` |
//! | a background task | `background::tasks` |

mod app;
mod auth;
mod background;
mod error;
mod health;
mod metrics;
mod pages;
mod pools;
mod problem;
mod routes;
mod server;
mod settings;
mod socket;

pub use error::ServeError;
pub use health::HealthCheck;
pub use hopseal_api::tokens::Token;
pub use hopseal_api::{Grant, Role};
pub use hopseal_net::SetupError;
pub use hopseal_net::tls::Tls;
pub use hopseal_service::{MemberClient, TokenError, Tokens};
pub use metrics::BrokerMetrics;
pub use server::{Reloader, Server};
pub use settings::{Alerts, Cluster, Limits, Oidc, Peers, Settings};
pub use socket::FolderSocket;
