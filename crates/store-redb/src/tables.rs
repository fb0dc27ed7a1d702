//! Keeps large values in pieces that fill redb's pages exactly.
//!
//! redb rounds a large value up to a power of two, and leaves pages half full unless a key is the greatest of its
//! table. So `entries` holds a small value itself, and for a large one only a span of `pieces`, which grows at its end.
//! Every page then has the same size, so any freed page can be used again.

use std::ops::Range;

use hopseal_store::kv::{Change, Visitor};
use redb::{Error, ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};

const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// A piece's key is its offset in an imagined run of full leaves, so it tells how much room the last leaf has.
const PIECES: TableDefinition<u64, &[u8]> = TableDefinition::new("pieces");

pub(crate) const PAGE: u64 = 4096;
/// A page, less a leaf's header.
const LEAF: u64 = PAGE - 4;
/// What a leaf spends on a piece's key and length.
const PIECE_OVERHEAD: u64 = 8 + 4;
const MAX_INLINE: usize = 400;

/// The last byte of an entry says what comes before it.
const INLINE: u8 = 0;
const SPAN: u8 = 1;

enum Stored<'a> {
    Inline(&'a [u8]),
    Span(Range<u64>),
}

impl<'a> Stored<'a> {
    fn decode(entry: &'a [u8]) -> Result<Self, Error> {
        match entry.split_last().map(|(kind, rest)| (*kind, rest, rest.as_chunks())) {
            Some((INLINE, value, _)) => Ok(Self::Inline(value)),
            Some((SPAN, _, (&[start, end], []))) if start < end => {
                Ok(Self::Span(u64::from_be_bytes(start)..u64::from_be_bytes(end)))
            }
            _ => Err(Error::Corrupted("an entry is neither a value nor a span".into())),
        }
    }
}

pub(crate) struct Reading {
    entries: ReadOnlyTable<&'static [u8], &'static [u8]>,
    pieces: ReadOnlyTable<u64, &'static [u8]>,
}

impl Reading {
    pub(crate) fn open(transaction: &ReadTransaction) -> Result<Self, Error> {
        Ok(Self { entries: transaction.open_table(ENTRIES)?, pieces: transaction.open_table(PIECES)? })
    }

    pub(crate) fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), Error> {
        let mut joined = Vec::new();
        for entry in self.entries.range(keys)? {
            let (key, entry) = entry?;
            let value = match Stored::decode(entry.value())? {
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
            Change::Put(key, mut value) => {
                if value.len() > MAX_INLINE {
                    value = self.add_pieces(&value)?;
                } else {
                    value.push(INLINE);
                }
                let old = self.entries.insert(&*key, &*value)?;
                old.map_or(Ok(()), |old| remove_pieces(&mut self.pieces, old.value()))
            }
            Change::Remove(key) => {
                self.entries.remove(&*key)?.map_or(Ok(()), |old| remove_pieces(&mut self.pieces, old.value()))
            }
            Change::Clear(keys) => self
                .entries
                .extract_if(&*keys.start..&*keys.end, |_, _| true)?
                .try_for_each(|old| remove_pieces(&mut self.pieces, old?.1.value())),
        }
    }

    /// Stores `value`, and returns the entry that points at it.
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
        Ok([&start.to_be_bytes()[..], &self.end.to_be_bytes(), &[SPAN]].concat())
    }
}

fn remove_pieces(pieces: &mut Table<'_, u64, &'static [u8]>, entry: &[u8]) -> Result<(), Error> {
    if let Stored::Span(span) = Stored::decode(entry)? {
        pieces.retain_in(span, |_, _| false)?;
    }
    Ok(())
}
