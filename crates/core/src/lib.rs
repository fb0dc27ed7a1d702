//! Hops, keys, trust and signing for Hopseal audit trails. No disk, clock, network or async runtime.
//!
//! An agent that only signs needs nothing else:
//!
//! ```
//! use hopseal_core::{Algorithm, Event, Signer, SigningKey};
//! use std::time::SystemTime;
//!
//! let a = Signer::new("https://a.example".parse()?, SigningKey::generate(Algorithm::Ed25519, "a-1".parse()?));
//! let b = Signer::new("https://b.example".parse()?, SigningKey::generate(Algorithm::Es256, "b-1".parse()?));
//!
//! let asked = a.start(&"acme".parse()?, Event::new("request")).open("b", [b.id()]).sign(SystemTime::now())?;
//! let done = b.enter(&asked, "b", Event::new("result")).close().sign(SystemTime::now())?;
//! let ended = a.follow(&asked, Event::new("result")).join(&done).close().sign(SystemTime::now())?;
//!
//! assert_eq!(done.branch().as_str(), "main/b");
//! println!("{asked}\n{done}\n{ended}"); // one delivery a line
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// The build script sets this.
#[cfg(faulty_curve_backend)]
compile_error!(
    "this build selects the AVX-512 backend of curve25519-dalek 5.0, which can misjudge signatures; \
     add `--cfg curve25519_dalek_backend=\"simd\"` to RUSTFLAGS, and name no other backend"
);

mod batch;
mod branch;
mod check;
mod claims;
mod decision;
mod delivery;
mod error;
mod event;
mod hash;
mod hop;
mod ids;
mod json;
mod jwk;
mod keys;
mod lines;
mod payload;
#[cfg(feature = "schema")]
mod schema;
mod sensitive;
mod signer;
mod spelling;
mod time;
mod trust;

pub use batch::ForgeryRate;
pub use branch::Branch;
pub use check::{Checked, Checker, Forged, Standing, Vetted};
pub use claims::{Claims, Opening, TrailId};
pub use decision::{BranchStatus, Decision, Reason, Verdict};
pub use delivery::Delivery;
pub use error::HopError;
pub use event::{Event, Value};
pub use hash::Hash;
pub use hop::{Hop, SEARCHABLE};
pub use ids::{AgentId, KeyId, Submitter, Tenant};
pub use jwk::KeyError;
pub use keys::{Algorithm, PublicKey, SigningKey};
pub use lines::{Line, Lines};
pub use signer::{Draft, SignError, Signer, UnsignedHop};
pub use time::{Timestamp, TimestampError};
pub use trust::{Agent, Tenants, Trust, TrustError, TrustedKey};
