//! A running Hopseal instance. It knows neither HTTP nor which backend it stores in.
//!
//! A submission passes three stages, each on threads of its own: `intake` parses and checks signatures on all cores,
//! the `writer` decides in order, and the `committer` makes many decisions durable at once and only then answers.
//! Queries read the durable logs, and never wait for those stages.
//!
//! On a store that several processes share, each writes some of the logs and follows the rest: see [`Member`].

#[cfg(feature = "a2a")]
pub mod a2a;
mod attention;
mod book;
mod clock;
mod cluster;
mod committer;
mod config;
mod error;
mod export;
mod exposure;
mod follow;
mod health;
mod history;
mod identity;
mod index;
mod instance;
mod intake;
mod notes;
mod peers;
mod pipeline;
mod position;
mod proofs;
mod query;
mod receipt;
mod retention;
mod saved;
mod shared;
mod shelf;
mod snapshot;
mod staleness;
mod supervisor;
mod trust;
mod verify;
mod walk;
mod writer;

pub use attention::{Backlog, Concern};
pub use cluster::{Member, MemberLink, Offer};
pub use config::Config;
pub use error::Error;
pub use export::ExportOptions;
pub use exposure::ExposureSearch;
pub use follow::{Decided, Follow};
pub use health::Check;
pub use history::{History, RecordPage, TrailParts};
pub use hopseal_api::ErrorKind;
pub use hopseal_api::deliveries::Change;
pub use hopseal_api::evidence::TrailChange;
pub use hopseal_api::instance::{AuditEntry, InstanceKey};
pub use hopseal_api::retention::{Expired, ExpiredTrail, Hold, Retention};
pub use hopseal_api::trust::{ExposedHop, Exposure};
pub use identity::Rotation;
pub use index::Field;
pub use instance::{Instance, Pending};
pub use intake::Input;
pub use peers::{Audience, Caught, Heard, LinkError, LogStatus, Peer, PeerLink, PeerStatus, Pulled, Sight};
pub use position::ExportPosition;
pub use query::{Cursor, Query, TrailPage, Trails};
pub use receipt::{Receipt, Refusal};
pub use verify::VerifyOptions;
