//! Hopseal's evidence, and how an outsider checks it. No database and no async runtime.
//!
//! An auditor needs one call, a file and a public key:
//!
//! ```no_run
//! use hopseal_evidence::{BundleCheck, verify_bundle};
//! use std::{fs::File, io::BufReader};
//!
//! let key = std::fs::read_to_string("operator.vkey")?.parse()?;
//! let report = verify_bundle(BufReader::new(File::open("trail.jsonl")?), &BundleCheck::new(key))?;
//! for finding in &report.findings {
//!     println!("{finding}");
//! }
//! println!("intact: {}, provenance: {}", report.is_ok(), report.provenance.status());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod audit;
mod bundle;
mod checkpoint;
pub mod exchange;
mod leaf;
pub mod merkle;
mod note;
mod proof;
mod record;
mod scratch;
mod succession;
pub mod witness;

pub use audit::{Finding, Provenance, Report};
pub use bundle::{
    BundleCheck, BundleError, BundleHeader, BundleWriter, Scope, VerifiedTrail, deliveries_in, read_trail,
    read_trail_part, verify_bundle,
};
pub use checkpoint::Checkpoint;
pub use leaf::LeafError;
pub use note::{NoteError, NoteSigner, VerifierKey};
pub use proof::{ConsistencyProof, InclusionProof, ProofError};
pub use record::{Body, Record};
pub use succession::{endorse, successors};
