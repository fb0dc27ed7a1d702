//! Hopseal's consumer and publisher for NATS JetStream.
//!
//! A message's subject says which branch the broker delivered to, and its body is the hop. A signer needs only the
//! [`Publisher`], and compiles no engine if it turns off the default feature `consumer`.
//!
//! ```no_run
//! use hopseal_core::Delivery;
//! use hopseal_jetstream::{Publisher, Settings};
//!
//! # async fn send(delivery: Delivery) -> Result<(), hopseal_jetstream::Error> {
//! let publisher = Publisher::new(&Settings::new("nats://127.0.0.1:4222"))?;
//! publisher.publish(&delivery).await?;
//! # Ok(())
//! # }
//! ```

mod broker;
#[cfg(feature = "consumer")]
mod consumer;
mod error;
mod publisher;
mod stream;
mod subject;

#[cfg(feature = "consumer")]
pub use consumer::{Consumer, ConsumerSettings, Decided, Status, Until};
pub use error::Error;
pub use hopseal_net::Nats as Settings;
pub use hopseal_net::tls::Tls;
pub use publisher::Publisher;
