//! A running Hopseal instance. It knows neither HTTP nor which backend it stores in.
//!
//! A submission passes three stages, each on threads of its own: `intake` parses and checks signatures on all cores,
//! the `writer` decides in order, and the `committer` makes many decisions durable at once and only then answers.
//! Queries read the durable logs, and never wait for those stages.
//!
//! On a store that several processes share, each writes some of the logs and follows the rest: see [`Member`].

// The modules import each other in one direction only, and never through the re-exports below.
// docs/architecture.md has their order, and `cargo xtask layers` checks that there is no cycle.
#[cfg(feature = "a2a")]
pub mod a2a;
mod admin;
mod blocking;
mod cluster;
mod config;
mod engine;
mod error;
mod evidence;
mod instance;
mod keys;
mod logs;
mod peers;
mod read;
mod shared;
mod submission;
#[cfg(feature = "a2a")]
mod tasks;
mod text;
mod trust;
mod write;

pub use config::{Config, LinkError, MemberLink};
pub use engine::Pending;
pub use error::Error;
pub use evidence::export::ExportOptions;
pub use evidence::verify::VerifyOptions;
pub use hopseal_api::ErrorKind;
pub use hopseal_api::deliveries::Change;
pub use hopseal_api::evidence::TrailChange;
pub use hopseal_api::instance::{AuditEntry, InstanceKey, Member, Offer};
pub use hopseal_api::peers::{Audience, Caught, Heard, LogStatus, Peer, PeerStatus, Pulled, Sight};
pub use hopseal_api::retention::{Expired, ExpiredTrail, Hold, Retention};
pub use hopseal_api::trust::{ExposedHop, Exposure};
pub use instance::Instance;
pub use instance::health::Check;
pub use instance::position::ExportPosition;
pub use keys::identity::Rotation;
pub use logs::concerns::Concern;
pub use logs::exposure::ExposureSearch;
pub use logs::history::History;
pub use logs::index::Field;
pub use peers::PeerLink;
pub use read::backlog::Backlog;
pub use read::follow::{Decided, Follow};
pub use read::listing::{Cursor, TrailPage};
pub use read::parts::{RecordPage, TrailParts};
pub use read::query::Query;
pub use read::trails::Trails;
pub use submission::input::Input;
pub use submission::receipt::{Receipt, Refusal};
