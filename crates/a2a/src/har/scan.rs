//! Finds the offsets of a capture's entries, with only one entry in memory at a time.

use std::borrow::Cow;
use std::io::Read;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sha2::{Digest, Sha256};

use super::entry::Number;
use super::{HarError, Tally};
use crate::timeline::agent_time;

const BLOCK_BYTES: usize = 1 << 20;
/// A body of 100 MB in base64 fits.
const MAX_ENTRY_BYTES: usize = 160 << 20;
/// The most entries that are sorted. Their slots take 256 MB.
pub(super) const MAX_ENTRIES: usize = 8_000_000;

/// An entry's place in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    /// Microseconds since 1970.
    pub(super) started: u64,
    pub(super) offset: u64,
    pub(super) len: u32,
    /// From 1, in the file's order.
    pub(super) number: u32,
    /// How long it was open, in whole milliseconds and at least one.
    pub(super) millis: u32,
}

/// A capture's entries.
#[derive(Default)]
pub(super) struct Index {
    pub(super) slots: Vec<Slot>,
    /// Those with no start time that can be read. They get no slot, since one may be only 2 bytes long.
    pub(super) broken: Option<Tally>,
}

impl Index {
    pub(super) fn entries(&self) -> u64 {
        self.slots.len() as u64 + self.broken.map_or(0, |broken| broken.count)
    }
}

struct Span(Option<u64>, u32);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Entry<'a> {
            #[serde(borrow, default, rename = "startedDateTime")]
            started: Cow<'a, str>,
            #[serde(default)]
            time: Number,
        }
        let Entry { started, time } = Entry::deserialize(deserializer)?;
        Ok(Self(agent_time(&started).and_then(|micros| micros.try_into().ok()), time.0 as u32))
    }
}

/// Checks that the whole file is JSON, and gives its entries' places and its SHA-256.
pub(super) fn scan(file: impl Read, max_entries: usize) -> Result<(Index, [u8; 32]), HarError> {
    let mut window = Window { file, bytes: Vec::new(), position: 0, dropped: 0, hash: Sha256::new() };
    window.fill()?;
    match window.bytes[..] {
        [0xef, 0xbb, 0xbf, ..] => window.position = 3,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(HarError::Utf16),
        [0x1f, 0x8b, ..] | [b'P', b'K', ..] => return Err(HarError::Compressed),
        _ => {}
    }
    let mut index = None;
    window.member("log", |window| {
        window.member("entries", |window| window.entries(index.get_or_insert_default(), max_entries))
    })?;
    if window.peek()?.is_some() {
        return Err(window.syntax("more follows the end of the HAR"));
    }
    Ok((index.ok_or(HarError::NoEntries)?, window.hash.finalize().into()))
}

struct Window<R> {
    file: R,
    bytes: Vec<u8>,
    position: usize,
    /// How much of the file comes before `bytes`.
    dropped: u64,
    hash: Sha256,
}

impl<R: Read> Window<R> {
    fn offset(&self) -> u64 {
        self.dropped + self.position as u64
    }

    fn syntax(&self, cause: &'static str) -> HarError {
        HarError::Syntax { offset: self.offset(), cause }
    }

    /// Reads more, doubling the buffer so that a large value is parsed only a few times. `false` at the end.
    fn fill(&mut self) -> Result<bool, HarError> {
        self.bytes.drain(..self.position);
        self.dropped += std::mem::take(&mut self.position) as u64;
        let buffered = self.bytes.len();
        if buffered >= MAX_ENTRY_BYTES {
            return Err(HarError::EntryTooLarge { offset: self.dropped, limit_mib: MAX_ENTRY_BYTES >> 20 });
        }
        let wanted = buffered.max(BLOCK_BYTES).min(MAX_ENTRY_BYTES - buffered);
        self.bytes.reserve_exact(wanted);
        let read = self.file.by_ref().take(wanted as u64).read_to_end(&mut self.bytes)?;
        self.hash.update(&self.bytes[buffered..]);
        Ok(read > 0)
    }

    fn peek(&mut self) -> Result<Option<u8>, HarError> {
        loop {
            self.position = self.bytes.len() - self.bytes[self.position..].trim_ascii_start().len();
            if self.position < self.bytes.len() || !self.fill()? {
                return Ok(self.bytes.get(self.position).copied());
            }
        }
    }

    fn eat(&mut self, wanted: u8) -> Result<bool, HarError> {
        let found = self.peek()?.ok_or_else(|| self.syntax(CUT_SHORT))? == wanted;
        self.position += usize::from(found);
        Ok(found)
    }

    /// Reads the next value. `None` if it is JSON of another shape.
    fn value<T: DeserializeOwned>(&mut self) -> Result<Option<T>, HarError> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.bytes[self.position..]).into_iter::<T>();
            let result = values.next();
            let end = self.position + values.byte_offset();
            // serde_json calls a number that breaks off invalid, rather than unfinished.
            let may_be_in_number = self.bytes.last().is_some_and(|last| b"-+.eE".contains(last));
            match result {
                // A number at the window's end may go on beyond it.
                Some(Ok(value)) if end < self.bytes.len() => {
                    self.position = end;
                    return Ok(Some(value));
                }
                Some(Err(error)) if error.is_data() => return self.value::<IgnoredAny>().map(|_| None),
                Some(Err(error)) if !error.is_eof() && !may_be_in_number => {
                    return Err(self.syntax("the value that starts here isn't JSON"));
                }
                _ if self.fill()? => {}
                _ => return Err(self.syntax(CUT_SHORT)),
            }
        }
    }

    /// Calls `each` at every item between `open` and `close`.
    fn items(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<(), HarError>,
    ) -> Result<(), HarError> {
        if !self.eat(open)? {
            return Err(HarError::NoEntries);
        }
        let mut first = true;
        while !self.eat(close)? {
            if !std::mem::take(&mut first) && !self.eat(b',')? {
                return Err(self.syntax("a comma is missing"));
            }
            self.peek()?;
            each(self)?;
        }
        Ok(())
    }

    /// Passes over an object, and calls `read` at the value of its member `name`.
    fn member(&mut self, name: &str, mut read: impl FnMut(&mut Self) -> Result<(), HarError>) -> Result<(), HarError> {
        self.items(*b"{}", |window| match window.value::<String>()? {
            Some(key) if window.eat(b':')? => {
                if key == name {
                    read(window)
                } else {
                    window.value::<IgnoredAny>().map(drop)
                }
            }
            _ => Err(window.syntax("a key and a colon are missing")),
        })
    }

    fn entries(&mut self, index: &mut Index, limit: usize) -> Result<(), HarError> {
        self.items(*b"[]", |window| {
            let offset = window.offset();
            let number = u32::try_from(index.entries() + 1).map_err(|_| HarError::TooManyEntries { limit })?;
            let Some(Span(Some(started), millis)) = window.value()? else {
                index.broken.get_or_insert(Tally { count: 0, first_entry: number }).count += 1;
                return Ok(());
            };
            if index.slots.len() == limit {
                return Err(HarError::TooManyEntries { limit });
            }
            // An entry is smaller than `MAX_ENTRY_BYTES`.
            let len = (window.offset() - offset) as u32;
            index.slots.push(Slot { started, offset, len, number, millis: millis.saturating_add(1) });
            Ok(())
        })
    }
}

const CUT_SHORT: &str = "the file is cut short";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_may_end_at_any_byte() {
        let har = r#"{"n": -12, "log": {"entries": [{"time": -1.5e+3, "a": [true, null, "\u00e9é"]}, 1.25, {}]}}"#;
        for split in 0..har.len() {
            let file = " ".repeat(BLOCK_BYTES - split) + har;
            assert_eq!(scan(file.as_bytes(), MAX_ENTRIES).unwrap().0.entries(), 3, "{split}");
        }
    }

    #[test]
    fn only_entries_with_a_start_time_get_a_slot_and_too_many_are_refused() {
        let entry = r#"{"startedDateTime": "2027-01-01T00:00:00Z"}"#;
        let har = format!(r#"{{"log": {{"entries": [{entry}, 0, {{}}, {entry}]}}}}"#);
        let (index, _) = scan(har.as_bytes(), 2).unwrap();
        assert_eq!(Vec::from_iter(index.slots.iter().map(|slot| slot.number)), [1, 4]);
        assert_eq!(index.broken, Some(Tally { count: 2, first_entry: 2 }));
        assert!(matches!(scan(har.as_bytes(), 1), Err(HarError::TooManyEntries { limit: 1 })));
    }
}
