//! Evidence bundles: JSON Lines that an outsider checks with nothing but the instance's public key.
//!
//! A header, the trust in force, the log's records with a hash for each run that is left out, and a signed manifest.
//! Together the records and hashes rebuild the checkpoint's root, which proves every record's inclusion at once.

mod line;
mod parse;
mod read;
mod trail;
mod write;

use hopseal_core::{Hash, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::parse::deliveries_in;
pub use self::read::{BundleCheck, verify_bundle};
pub use self::trail::{VerifiedTrail, read_trail, read_trail_part};
pub use self::write::BundleWriter;
use crate::{Checkpoint, LeafError, NoteError};

const VERSION: u64 = 1;

/// What a bundle covers, and as of when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct BundleHeader {
    /// Whose log.
    pub tenant: Tenant,
    /// Which part of it.
    pub scope: Scope,
    /// When it was made, by the instance's clock. It says nothing of later evidence.
    pub as_of: Timestamp,
    /// The log's signed checkpoint at that time.
    pub checkpoint: String,
    /// The notes by which the instance's earlier keys name their successors.
    pub endorsements: Vec<String>,
}

/// Which part of a tenant's log a bundle holds. Trails are always whole, so that they can be decided again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Scope {
    /// All of it.
    Tenant,
    /// The trail with this root.
    Trail(Hash),
    /// The trails with a record observed in this time.
    Period {
        /// From this time on.
        since: Option<Timestamp>,
        /// Up to, and not including, this time.
        until: Option<Timestamp>,
    },
    /// The trails that retention was about to remove.
    Archive,
}

/// Why a bundle can't be written, or can't be checked at all. What a check finds is in its report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BundleError {
    /// The file can't be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Written by a later release.
    #[error("the bundle has format version {0}, and this release reads version {VERSION}; upgrade Hopseal")]
    Version(u64),
    /// A checkpoint that was given isn't one.
    #[error(transparent)]
    Checkpoint(#[from] NoteError),
    /// A saved checkpoint can't be compared with this bundle. That is no sign of tampering.
    #[error("a saved checkpoint can't be compared with this bundle: {0}")]
    Incomparable(String),
    /// The start of an id that was given fits several trails.
    #[error("several trails in the bundle have an id that starts with {0:?}; give more of its digits")]
    Ambiguous(String),
    /// The trail has fewer parts than were asked for.
    #[error("the trail has no part {asked}; ask for one from 1 to {count}")]
    NoSuchPart {
        /// The part that was asked for.
        asked: usize,
        /// How many there are.
        count: usize,
    },
    /// A record can't be exported.
    #[error(transparent)]
    Record(#[from] LeafError),
    /// A record of a kind that only the instance's own log holds.
    #[error("record {0} doesn't belong in a tenant's log; run `hopseal verify`")]
    Misplaced(u64),
}

/// A running digest of the lines' content, which doesn't depend on their spacing or the order of their keys.
#[derive(Clone, Copy)]
struct Digest {
    lines: u64,
    sum: Hash,
}

impl Digest {
    const START: Self = Self { lines: 0, sum: Hash([0; 32]) };

    /// Adds a line, and returns its `sum`: a part of the digest so far, by which a finding can name the first bad line.
    fn add(&mut self, meaning: Hash) -> String {
        *self = Self { lines: self.lines + 1, sum: Hash::of(&[&self.sum.0, &meaning.0]) };
        self.sum.short()
    }

    /// The text that the instance signs. The digest covers the header, and so the scope and the time.
    fn manifest(&self, checkpoint: &Checkpoint) -> String {
        let Checkpoint { origin, size, root } = checkpoint;
        format!(
            "hopseal bundle v{VERSION}\ncheckpoint {origin} {size} {root}\nlines {}\ndigest {}\n",
            self.lines, self.sum
        )
    }
}
