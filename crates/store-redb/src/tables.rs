//! Keeps large values in pieces that fill redb's pages exactly.
//!
//! redb rounds a large value up to a power of two, and leaves pages half full unless a key is the greatest of its
//! table. So `entries` holds a small value itself, and for a large one only a span of `pieces`, which grows at its end.
//! Every page then has the same size, so any freed page can be used again.

use std::ops::{Bound, Range};

use hopseal_store::kv::{Change, Visitor, number};
use redb::{
    AccessGuard, Error, ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction,
};

const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// A piece's key is its offset as if all leaves were full and consecutive, so it shows how much room the last leaf has.
const PIECES: TableDefinition<u64, &[u8]> = TableDefinition::new("pieces");

pub(crate) const PAGE: u64 = 4096;
/// A page, less a leaf's header.
const LEAF: u64 = PAGE - 4;
/// What a leaf spends on a piece's key and length.
const PIECE_OVERHEAD: u64 = 8 + 4;
const MAX_INLINE: usize = 200;
/// A value that replaces another is likely to change again, and would leave a hole among the pieces each time.
const MAX_INLINE_REPLACEMENT: usize = 1024;

/// An entry ends with 15 bits of its key's CRC-32, and one of these to say what comes before.
const INLINE: u16 = 0;
const SPAN: u16 = 1;

enum Stored<'a> {
    Inline(&'a [u8]),
    Span(Range<u64>),
}

impl<'a> Stored<'a> {
    fn decode(key: &[u8], entry: &'a [u8]) -> Result<Self, Error> {
        let stored = entry.split_last_chunk().and_then(|(body, end)| match u16::from_be_bytes(*end) ^ check(key) {
            INLINE => Some(Self::Inline(body)),
            SPAN => {
                let (start, len) = number::take(body)?;
                Some(Self::Span(start..start.checked_add(number::take(len)?.0)?))
            }
            _ => None,
        });
        stored.ok_or_else(|| Error::Corrupted("an entry isn't what was written".into()))
    }
}

fn check(key: &[u8]) -> u16 {
    (crc32fast::hash(key) as u16) << 1
}

pub(crate) struct Reading {
    entries: ReadOnlyTable<&'static [u8], &'static [u8]>,
    pieces: ReadOnlyTable<u64, &'static [u8]>,
}

impl Reading {
    pub(crate) fn open(transaction: &ReadTransaction) -> Result<Self, Error> {
        Ok(Self { entries: transaction.open_table(ENTRIES)?, pieces: transaction.open_table(PIECES)? })
    }

    /// redb doesn't check the pages that it reads, and a damaged key could hide an entry from the search. So the
    /// entries on both sides of the range are checked too, and that all of them ascend.
    pub(crate) fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), Error> {
        let in_order = |holds| if holds { Ok(()) } else { Err(Error::Corrupted("its keys are out of order".into())) };
        let mut cursor = self.entries.lower_bound(Bound::Included(keys.start))?;
        if let Some((key, entry)) = cursor.peek_prev()? {
            Stored::decode(key.value(), entry.value())?;
            in_order(key.value() < keys.start)?;
        }
        let mut joined = Vec::new();
        let mut previous = None::<AccessGuard<'_, &[u8]>>;
        while let Some((key, entry)) = cursor.next()? {
            let stored = Stored::decode(key.value(), entry.value())?;
            in_order(previous.map_or(key.value() >= keys.start, |previous| key.value() > previous.value()))?;
            let value = match stored {
                _ if key.value() >= keys.end => break,
                Stored::Inline(value) => value,
                Stored::Span(span) => {
                    joined.clear();
                    for piece in self.pieces.range(span)? {
                        joined.extend_from_slice(piece?.1.value());
                    }
                    &joined
                }
            };
            if visit(key.value(), value).is_break() {
                break;
            }
            previous = Some(key);
        }
        Ok(())
    }
}

pub(crate) struct Writing<'a> {
    entries: Table<'a, &'static [u8], &'static [u8]>,
    pieces: Table<'a, u64, &'static [u8]>,
    /// The key of the next piece.
    end: u64,
}

impl<'a> Writing<'a> {
    pub(crate) fn open(transaction: &'a WriteTransaction) -> Result<Self, Error> {
        let pieces = transaction.open_table(PIECES)?;
        let end = pieces.last()?.map_or(0, |(at, piece)| at.value() + PIECE_OVERHEAD + piece.value().len() as u64);
        Ok(Self { entries: transaction.open_table(ENTRIES)?, pieces, end })
    }

    pub(crate) fn apply(&mut self, change: Change) -> Result<(), Error> {
        match change {
            Change::Put(key, value) => {
                let inline = value.len() <= MAX_INLINE
                    || value.len() <= MAX_INLINE_REPLACEMENT && self.entries.get(&*key)?.is_some();
                let (mut entry, kind) = if inline { (value, INLINE) } else { (self.add_pieces(&value)?, SPAN) };
                entry.extend((check(&key) | kind).to_be_bytes());
                let old = self.entries.insert(&*key, &*entry)?;
                old.map_or(Ok(()), |old| remove_pieces(&mut self.pieces, &key, old.value()))
            }
            Change::Remove(key) => {
                self.entries.remove(&*key)?.map_or(Ok(()), |old| remove_pieces(&mut self.pieces, &key, old.value()))
            }
            Change::Clear(keys) => {
                self.entries.extract_if(&*keys.start..&*keys.end, |_, _| true)?.try_for_each(|old| {
                    let (key, entry) = old?;
                    remove_pieces(&mut self.pieces, key.value(), entry.value())
                })
            }
        }
    }

    /// Stores `value`, and returns its span as bytes.
    fn add_pieces(&mut self, mut value: &[u8]) -> Result<Vec<u8>, Error> {
        let start = self.end;
        while !value.is_empty() {
            let room = LEAF - self.end % LEAF;
            if room <= PIECE_OVERHEAD {
                self.end += room;
                continue;
            }
            let (piece, rest) = value.split_at(value.len().min((room - PIECE_OVERHEAD) as usize));
            self.pieces.insert(self.end, piece)?;
            self.end += PIECE_OVERHEAD + piece.len() as u64;
            value = rest;
        }
        Ok(number::bytes(start).chain(number::bytes(self.end - start)).collect())
    }
}

fn remove_pieces(pieces: &mut Table<'_, u64, &'static [u8]>, key: &[u8], entry: &[u8]) -> Result<(), Error> {
    if let Stored::Span(span) = Stored::decode(key, entry)? {
        pieces.retain_in(span, |_, _| false)?;
    }
    Ok(())
}
