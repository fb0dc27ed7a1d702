//! A client of Hopseal's HTTP service. It submits as an embedded instance does, and needs a tokio runtime.
//! [`Client::call`] runs any [operation](api).
//! Reads and submissions are tried again while [`Error::is_transient`] holds, which also tells a caller whether to go on trying.
//!
//! ```no_run
//! use hopseal_client::Client;
//! use hopseal_core::Verdict;
//!
//! # async fn submit(delivery: hopseal_core::Delivery) -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new("https://hopseal.example:7411", &std::env::var("HOPSEAL_TOKEN")?)?;
//! let receipt = client.submit(&delivery).await?;
//! assert_eq!(receipt.verdict(), Verdict::Accept, "{receipt}");
//! # Ok(())
//! # }
//! ```

mod call;
mod client;
mod error;
mod evidence;
#[cfg(unix)]
mod folder;
mod follow;
mod submit;

pub use client::{Builder, Client};
pub use error::Error;
pub use follow::Follow;
pub use hopseal_api as api;
pub use hopseal_api::deliveries::{Decided, Receipt};
