//! An audit trail for federations of A2A agents that proves who was entitled to extend which branch.
//!
//! This crate only re-exports. A service that just signs hops needs `hopseal-core` alone, and an auditor's tool
//! `hopseal-evidence`. The features `redb` (default), `rocksdb`, `sled` and `postgres` choose what a [`DataFolder`] can
//! hold, `a2a` (default) adds the module `a2a`, and `nats` the module `jetstream`. `client`, `server`, `sidecar` and
//! `report` each add the module of that name.
//!
//! ```
//! use hopseal::{Algorithm, Config, Delivery, Event, Instance, Reason, Signer, SigningKey, Storage, Tenants, Trust};
//! use std::time::SystemTime;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let a = Signer::new("https://a.example".parse()?, SigningKey::generate(Algorithm::Ed25519, "a-1".parse()?));
//! let b = Signer::new("https://b.example".parse()?, SigningKey::generate(Algorithm::Ed25519, "b-1".parse()?));
//! let trust: Trust = [a.member(Tenants::All)?, b.member(Tenants::All)?].into_iter().collect();
//!
//! // On disk, this is `DataFolder::open_or_create("hopseal-data", None)?`.
//! let instance = Instance::open(Storage::memory(), Config::trusting(trust)).await?;
//!
//! let request = a.start(&"acme".parse()?, Event::new("request")).open("b", [b.id()]).sign(SystemTime::now())?;
//! let result = b.enter(&request, "b", Event::new("result")).close().sign(SystemTime::now())?;
//! let misplaced = Delivery::new("main/c".parse()?, result.hop().clone())?;
//!
//! let receipts = instance.submit_all(&"queue".parse()?, [request, result, misplaced]).await?;
//! assert_eq!(receipts[2].reason(), Some(Reason::Replay));
//! instance.close().await?;
//! # Ok(())
//! # }
//! ```

pub use hopseal_api as api;
pub use hopseal_backends::{Backend, BackendChoice, CopyProgress, DataFolder, FolderError, UnknownBackend};
#[cfg(feature = "client")]
pub use hopseal_client as client;
pub use hopseal_core::{
    Agent, AgentId, Algorithm, Branch, BranchStatus, Claims, Decision, Delivery, Draft, Event, Hash, Hop, HopError,
    KeyError, KeyId, Line, Lines, Opening, PublicKey, Reason, SignError, Signer, SigningKey, Standing, Submitter,
    Tenant, Tenants, Timestamp, TimestampError, TrailId, Trust, TrustError, TrustedKey, UnsignedHop, Value, Verdict,
};
#[cfg(feature = "a2a")]
pub use hopseal_engine::a2a;
pub use hopseal_engine::{
    Audience, AuditEntry, Backlog, Caught, Change, Check, Concern, Config, Cursor, Decided, Error, ErrorKind, Expired,
    ExpiredTrail, ExportOptions, ExposedHop, Exposure, ExposureSearch, Field, Follow, Heard, History, Hold, Input,
    Instance, InstanceKey, LinkError, LogStatus, Member, MemberLink, Offer, Peer, PeerLink, PeerStatus, Pending,
    Pulled, Query, Receipt, RecordPage, Refusal, Retention, Rotation, Sight, TrailChange, TrailPage, TrailParts,
    Trails, VerifyOptions,
};
pub use hopseal_evidence as evidence;
pub use hopseal_federation::{BranchView, DeliveryView, Dismissal, Outcome, Part, Step, Totals, TrailView};
#[cfg(feature = "nats")]
pub use hopseal_jetstream as jetstream;
#[cfg(feature = "report")]
pub use hopseal_report as report;
#[cfg(feature = "server")]
pub use hopseal_server as server;
#[cfg(feature = "sidecar")]
pub use hopseal_sidecar as sidecar;
pub use hopseal_store as store;
pub use hopseal_store::Storage;
