//! The operations of a Hopseal instance, as types. No runtime, no database and no HTTP library.
//!
//! Each [`Operation`] is a request type that names its answer, its route and who may call it. `hopseal-service` runs
//! operations on an instance, `hopseal-server` serves them, and `hopseal-client` calls them. The comments on these types
//! are also the descriptions in the server's OpenAPI document.

mod access;
mod answer;
#[cfg(feature = "a2a")]
pub mod cards;
pub mod deliveries;
mod error;
pub mod evidence;
#[cfg(feature = "a2a")]
pub mod findings;
pub mod instance;
mod operation;
pub mod peers;
pub mod quarantine;
pub mod retention;
#[cfg(feature = "a2a")]
pub mod search;
#[cfg(feature = "a2a")]
pub mod tasks;
pub mod tokens;
pub mod trails;
pub mod trust;
mod values;
pub mod wire;

pub use access::{Access, Grant, Role};
pub use answer::{Done, Download, Items, Page, Text};
pub use error::{Error, ErrorKind};
pub use operation::{Document, Input, Method, Operation, Route, Source, Work};
pub use values::Limit;
