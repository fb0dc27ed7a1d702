//! Reads a HAR capture of any size, as browsers and proxies write it.
//!
//! The file is read twice: once to check it, hash it and sort its entries, and once to play them to an
//! [`Observer`] in order of arrival. Memory holds 40 bytes an entry and the exchanges that are open at one time.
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

mod entry;
mod scan;

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek};
use std::{fmt, vec};

use hopseal_core::Timestamp;
use serde::Serialize;

use self::scan::Slot;
use crate::wire::Reply;
use crate::{AuditEvent, Exchange, Observer, Redactor, Safe};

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
}

/// Why an entry was skipped, or read only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
        })
    }
}

/// The entries that have one [`Gap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// The first one's place in the file, from 1.
    pub first_entry: u32,
}

/// What has been read so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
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

fn count(tallies: &mut BTreeMap<Gap, Tally>, gap: Gap, entry: u32) {
    let tally = tallies.entry(gap).or_insert(Tally { count: 0, first_entry: entry });
    *tally = Tally { count: tally.count + 1, first_entry: tally.first_entry.min(entry) };
}

/// A HAR file that has been checked and indexed.
pub struct Capture<R> {
    file: R,
    slots: Vec<Slot>,
    in_file_order: bool,
    digest: Safe,
}

impl<R: Read + Seek> Capture<R> {
    /// Reads `file` through once, so that a broken one is refused before anything is recorded.
    pub fn open(mut file: R) -> Result<Self, HarError> {
        file.rewind()?;
        let (mut slots, hash) = scan::scan(&mut file)?;
        slots.sort_unstable();
        let in_file_order = is_crowded(&slots);
        if in_file_order {
            slots.sort_unstable_by_key(|slot| slot.offset);
        }
        file.rewind()?;
        Ok(Self { file, slots, in_file_order, digest: Safe::tagged("sha256:", &hash) })
    }

    /// `sha256:` and the file's hash in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Starts to play the capture to `observer`.
    pub fn play<'r>(self, observer: Observer, redactor: &'r Redactor<'r>) -> Playback<'r, R> {
        Playback {
            summary: Summary {
                entries: self.slots.len() as u64,
                in_file_order: self.in_file_order,
                ..Summary::default()
            },
            file: BufReader::with_capacity(64 << 10, self.file),
            offset: 0,
            last_start: 0,
            buffer: Vec::new(),
            slots: self.slots.into_iter(),
            digest: self.digest,
            open: BTreeMap::new(),
            observer,
            redactor,
        }
    }
}

/// A capture being played.
pub struct Playback<'r, R> {
    file: BufReader<R>,
    offset: u64,
    last_start: u64,
    buffer: Vec<u8>,
    slots: vec::IntoIter<Slot>,
    digest: Safe,
    /// By the time of what happens next in each, then by place in the file.
    open: BTreeMap<(u64, u32), Box<Open>>,
    observer: Observer,
    redactor: &'r Redactor<'r>,
    summary: Summary,
}

struct Open {
    exchange: Exchange,
    replies: vec::IntoIter<(u64, Reply)>,
    ended: u64,
    broke_off: bool,
    gap: Option<Gap>,
}

impl<R: Read + Seek> Playback<'_, R> {
    /// The events of the next exchange to end that has any. The first of them names the capture.
    pub fn next_exchange(&mut self) -> Result<Option<Vec<AuditEvent>>, HarError> {
        loop {
            let next_start = self.slots.as_slice().first().map(|slot| slot.started.unwrap_or_default());
            // Where the clock goes back another capture begins, and the exchanges of the last one end first.
            let next_start = next_start.filter(|start| *start >= self.last_start && self.open.len() < MAX_OPEN);
            let due = self.open.first_entry().filter(|open| next_start.is_none_or(|start| open.key().0 <= start));
            let mut events = if let Some(((at, number), open)) = due.map(|open| open.remove_entry()) {
                self.advance(open, at, number)
            } else if let Some(slot) = self.slots.next() {
                self.start(slot)?;
                continue;
            } else if let Some(events) = self.observer.drain_webhooks() {
                events
            } else {
                return Ok(None);
            };
            if let Some(first) = events.first_mut() {
                first.capture = Some(self.digest.clone());
                return Ok(Some(events));
            }
        }
    }

    /// The counts so far.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn start(&mut self, slot: Slot) -> io::Result<()> {
        self.file.seek_relative(slot.offset.wrapping_sub(self.offset).cast_signed())?;
        self.buffer.resize(slot.len as usize, 0);
        self.file.read_exact(&mut self.buffer)?;
        (self.offset, self.last_start) = (slot.offset + u64::from(slot.len), slot.started.unwrap_or_default());
        let read = |started| Ok((started, entry::read(&self.buffer, started, self.redactor)?));
        match slot.started.ok_or(Gap::BrokenEntry).and_then(read) {
            Ok((started, entry::Captured { call, replies, ended, broke_off, gap })) => {
                let exchange = self.observer.start(call, timestamp(started));
                self.wait(
                    Box::new(Open { exchange, replies: replies.into_iter(), ended, broke_off, gap }),
                    slot.number,
                );
            }
            Err(gap) => count(&mut self.summary.skipped, gap, slot.number),
        }
        Ok(())
    }

    fn wait(&mut self, open: Box<Open>, number: u32) {
        let next = open.replies.as_slice().first().map_or(open.ended, |(at, _)| *at);
        self.open.insert((next, number), open);
    }

    fn advance(&mut self, mut open: Box<Open>, at: u64, number: u32) -> Vec<AuditEvent> {
        if let Some((_, reply)) = open.replies.next() {
            self.observer.observe(&mut open.exchange, reply, timestamp(at));
            self.wait(open, number);
            return Vec::new();
        }
        if open.broke_off {
            self.observer.broke_off(&mut open.exchange, timestamp(at));
        }
        if open.exchange.is_a2a() {
            self.summary.exchanges += 1;
            open.gap.into_iter().for_each(|gap| count(&mut self.summary.incomplete, gap, number));
        } else {
            // With no body, a POST can't be told from A2A, and the operator should know that.
            let gap = open.gap.filter(|_| open.exchange.lacks_body()).map_or(Gap::Unrelated, |_| Gap::NoRequestBody);
            count(&mut self.summary.skipped, gap, number);
        }
        self.observer.finish(open.exchange, timestamp(at))
    }
}

/// Whether too many of these sorted entries are open at some moment.
fn is_crowded(slots: &[Slot]) -> bool {
    let spans = || slots.iter().filter_map(|slot| Some((slot.started?, u64::from(slot.millis) * 1000)));
    let mut ends: Vec<_> = spans().map(|(start, length)| start + length).collect();
    ends.sort_unstable();
    spans().skip(MAX_OPEN).zip(ends).any(|((start, _), earlier_end)| start < earlier_end)
}

fn timestamp(micros: u64) -> Timestamp {
    Timestamp::from_millis(micros / 1000)
}
