//! Reads a HAR capture of any size, as browsers and proxies write it.
//!
//! The file is read twice: once to check it, hash it and sort its entries, and once to play them to an
//! [`Observer`] in order of arrival. Memory holds 32 bytes an entry and the exchanges that are open at one time.
//!
//! ```
//! # use hopseal_a2a::{MemoryKeys, Observer, Redactor, har::Capture};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/traffic/py1-to-py1-rest-tenant.har");
//! let keys = MemoryKeys::default();
//! let redactor = Redactor::new(&keys, "acme");
//! let mut playback = Capture::open(std::fs::File::open(path)?)?.play(Observer::default(), &redactor);
//! while let Some(events) = playback.next_exchange()? {
//!     println!("{} events", events.len());
//! }
//! assert_eq!(playback.summary().exchanges, 5);
//! # Ok(()) }
//! ```

mod arrivals;
mod entry;
mod playback;
mod scan;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Seek};

use serde::{Deserialize, Serialize};

pub use self::playback::Playback;
use self::scan::{Index, MAX_ENTRIES, Slot};
use crate::{Observer, Redactor, Safe};

/// How many exchanges may be open at one time.
const MAX_OPEN: usize = 30_000;

/// A file that can't be read as a HAR. No message quotes it, since it may hold secrets.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HarError {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It starts with UTF-16's byte order mark.
    #[error("the capture is UTF-16; save it as UTF-8")]
    Utf16,
    /// It is a gzip or zip file.
    #[error("the capture is compressed; unpack it first")]
    Compressed,
    /// It isn't JSON.
    #[error("at byte {offset}, {cause}; export the capture again")]
    Syntax {
        /// From the start of the file.
        offset: u64,
        /// What is wrong there.
        cause: &'static str,
    },
    /// It is something other than a HAR.
    #[error("this isn't a HAR: it has no `log.entries` list")]
    NoEntries,
    /// One entry is beyond the limit.
    #[error("the entry at byte {offset} is larger than {limit_mib} MiB; export the capture without its body")]
    EntryTooLarge {
        /// From the start of the file.
        offset: u64,
        /// The limit.
        limit_mib: usize,
    },
    /// It has more entries than can be sorted in memory.
    #[error("the capture has more than {limit} entries; split it into several files")]
    TooManyEntries {
        /// The limit.
        limit: usize,
    },
}

/// Why an entry was skipped, or read only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Gap {
    /// Skipped: not A2A.
    Unrelated,
    /// Skipped: gRPC.
    Grpc,
    /// Skipped: not a HAR entry.
    BrokenEntry,
    /// In part: there is no request body.
    NoRequestBody,
    /// In part: there is no response.
    NoResponse,
    /// In part: there is no response body.
    NoReplyBody,
    /// In part: the response body, or an event in it, isn't JSON.
    UnreadableReply,
    /// In part: a message has more than 16,384 tasks and artifacts.
    TooManyItems,
    /// Out of order: the exchanges that were open at its start filled the memory, and were played first.
    OutOfOrder,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unrelated => "not A2A traffic",
            Self::Grpc => "gRPC, which isn't read",
            Self::BrokenEntry => "not a HAR entry with a request and a start time",
            Self::NoRequestBody => "the capture has no request body",
            Self::NoResponse => "the request got no response",
            Self::NoReplyBody => "the capture has no response body, so states in it are missing",
            Self::UnreadableReply => "the response is cut short, compressed or not JSON, so states in it are missing",
            Self::TooManyItems => "a message has more than 16,384 tasks and artifacts, so the rest are missing",
            Self::OutOfOrder => "over 256 MiB of exchanges overlap it and were read first, so states may be misjudged",
        })
    }
}

/// The entries that have one [`Gap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "GapTally"))]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// The first one's place in the file, from 1.
    pub first_entry: u32,
}

/// What has been read so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Summary {
    /// The entries in the file.
    pub entries: u64,
    /// Those that were A2A, even in part.
    pub exchanges: u64,
    /// Whether more than 30,000 entries overlap in time, as when captures are joined, so that the file's own order
    /// was followed.
    pub in_file_order: bool,
    /// The others.
    pub skipped: BTreeMap<Gap, Tally>,
    /// The exchanges of which something is missing.
    pub incomplete: BTreeMap<Gap, Tally>,
}

/// A HAR file that has been checked and indexed.
pub struct Capture<R> {
    file: R,
    index: Index,
    in_file_order: bool,
    digest: Safe,
}

impl<R: Read + Seek> Capture<R> {
    /// Reads `file` through once, so that a broken one is refused before anything is recorded.
    pub fn open(mut file: R) -> Result<Self, HarError> {
        file.rewind()?;
        let (mut index, hash) = scan::scan(&mut file, MAX_ENTRIES)?;
        index.slots.sort_unstable();
        let in_file_order = is_crowded(&index.slots);
        if in_file_order {
            index.slots.sort_unstable_by_key(|slot| slot.offset);
        }
        file.rewind()?;
        Ok(Self { file, index, in_file_order, digest: Safe::tagged("sha256:", &hash) })
    }

    /// `sha256:` and the file's hash in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The file, at its start.
    pub fn into_file(self) -> R {
        self.file
    }

    /// Starts to play the capture to `observer`.
    pub fn play<'r>(self, observer: Observer, redactor: &'r Redactor<'r>) -> Playback<'r, R> {
        Playback::new(self, observer, redactor)
    }
}

/// Whether too many of these sorted entries are open at some moment.
fn is_crowded(slots: &[Slot]) -> bool {
    let spans = || slots.iter().map(|slot| (slot.started, u64::from(slot.millis) * 1000));
    let mut ends: Vec<_> = spans().map(|(start, length)| start + length).collect();
    ends.sort_unstable();
    spans().skip(MAX_OPEN).zip(ends).any(|((start, _), earlier_end)| start < earlier_end)
}
