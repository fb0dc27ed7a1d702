//! Decides deliveries. No storage, clock or transport: a [`Trail`] is a fold over its [`Step`]s.
//!
//! A content hash covers its predecessor, so a replay can only land in the trail that it came from. The membership
//! set, the entitlement map and the quarantine are therefore kept per trail, and are still federation-wide.
//!
//! ```
//! use hopseal_core::{Algorithm, Delivery, Event, Reason, Signer, SigningKey, Tenants, Timestamp, Trust};
//! use hopseal_federation::{Changes, Trail};
//!
//! let a = Signer::new("a".parse()?, SigningKey::generate(Algorithm::Ed25519, "a-1".parse()?));
//! let trust: Trust = [a.member(Tenants::All)?].into_iter().collect();
//! let now = Timestamp::from_seconds(1_800_000_000);
//! let root = a.start(&"acme".parse()?, Event::new("request")).sign(now)?;
//! let copy = Delivery::new("main/x".parse()?, root.hop().clone())?;
//!
//! let mut trail = Trail::new(root.hop().trail());
//! let mut changes = Changes::default();
//! assert_eq!(trail.admit(trust.check(root)?, now, &trust, &mut changes).decision.reason, None);
//! assert_eq!(trail.admit(trust.check(copy)?, now, &trust, &mut changes).decision.reason, Some(Reason::Replay));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod entitlement;
mod entry;
mod explain;
mod lean;
mod membership;
mod outcome;
mod parts;
mod quarantine;
mod sealed;
mod status;
mod step;
mod table;
mod trail;
mod view;

pub use lean::Stub;
pub use outcome::Outcome;
pub use parts::{Part, Parts, Totals};
pub use step::{Changes, Dismissal, Step, StepError};
pub use trail::Trail;
pub use view::{BranchView, DeliveryView, TrailView};
