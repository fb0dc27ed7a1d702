//! Runs the [operations](hopseal_api) on an instance. The command line, the HTTP routes and the pages all come here.
//!
//! ```
//! use hopseal_api::instance::ListTenants;
//! use hopseal_engine::{Config, Instance};
//! use hopseal_service::{Caller, Options, Service};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let instance = Instance::open(hopseal_store::Storage::memory(), Config::default()).await?;
//! let service = Service::new(instance, Options::default());
//! let tenants = service.call(&Caller::owner("local".parse()?), ListTenants {}).await?;
//! assert!(tenants.items.is_empty());
//! # Ok(())
//! # }
//! ```

mod caller;
mod links;
mod lookup;
mod operations;
mod service;
mod submit;
mod tokens;

pub use caller::Caller;
pub use links::{MemberClient, PeerClient};
pub use operations::{Call, Execute, Visitor, copy_folder, destination, each_operation, report_on_bundle};
pub use service::{Options, Service};
pub use submit::Submitted;
pub use tokens::{TokenError, Tokens};
