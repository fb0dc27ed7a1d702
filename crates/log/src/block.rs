//! Blocks: runs of leaves, compressed together because neighbours share most of their text.

use std::cell::RefCell;
use std::io;

use hopseal_core::Hash;
use hopseal_evidence::merkle::leaf_hash;
use hopseal_store::{Block, LogId};
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use crate::LogError;

/// More would save little space, and slow the reading of one record.
const MAX_RECORDS: usize = 64;
const MAX_UNPACKED_BYTES: usize = MAX_RECORDS * (hopseal_evidence::Record::MAX_BYTES + 8);

thread_local! {
    /// Reused, since making one costs as much as unpacking a block.
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
}

/// What a log holds at one index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    /// A leaf.
    Leaf(Vec<u8>),
    /// The hash of a leaf that retention removed.
    Removed(Hash),
}

/// A block as it was read, so that the caller can unpack many side by side.
#[derive(Debug)]
pub struct Packed {
    pub(crate) log: LogId,
    pub(crate) block: Block,
}

/// The order of variants is the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Slot<'a> {
    Leaf(#[serde(with = "serde_bytes")] &'a [u8]),
    Removed(Hash),
}

impl Slot<'_> {
    pub(crate) fn hash(&self) -> Hash {
        match self {
            Self::Leaf(leaf) => leaf_hash(leaf),
            Self::Removed(hash) => *hash,
        }
    }
}

impl Stored {
    /// Its leaf hash, which removal doesn't change.
    pub fn hash(&self) -> Hash {
        match self {
            Self::Leaf(leaf) => leaf_hash(leaf),
            Self::Removed(hash) => *hash,
        }
    }
}

impl Packed {
    /// The indexes that it holds.
    pub fn range(&self) -> std::ops::Range<u64> {
        self.block.first..self.block.end()
    }

    /// Its size once it is unpacked, or 0 if it can't be.
    pub fn unpacked_bytes(&self) -> usize {
        self.frame_size().unwrap_or(0)
    }

    fn frame_size(&self) -> Option<usize> {
        let size = zstd::zstd_safe::get_frame_content_size(&self.block.bytes).ok()??;
        usize::try_from(size).ok().filter(|size| *size <= MAX_UNPACKED_BYTES)
    }

    /// Its entries at the indexes that are `wanted`.
    pub fn unpack(&self, mut wanted: impl FnMut(u64) -> bool) -> Result<Vec<(u64, Stored)>, LogError> {
        let stored = |slot: &Slot<'_>| match *slot {
            Slot::Leaf(leaf) => Stored::Leaf(leaf.to_vec()),
            Slot::Removed(hash) => Stored::Removed(hash),
        };
        self.with_slots(|slots| {
            self.range()
                .zip(&slots)
                .filter(|(index, _)| wanted(*index))
                .map(|(index, slot)| (index, stored(slot)))
                .collect()
        })
    }

    pub(crate) fn with_slots<T>(&self, use_them: impl FnOnce(Vec<Slot<'_>>) -> T) -> Result<T, LogError> {
        let damaged = |cause: &dyn std::fmt::Display| LogError::Damaged {
            log: self.log.clone(),
            cause: format!(
                "records {} to {} can't be unpacked ({cause})",
                self.block.first,
                self.block.end().saturating_sub(1)
            ),
        };
        let size = self.frame_size().ok_or_else(|| damaged(&"no valid frame"))?;
        let bytes = DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress(&self.block.bytes, size))
            .map_err(|error| damaged(&error))?;
        let slots: Vec<Slot<'_>> = postcard::from_bytes(&bytes).map_err(|error| damaged(&error))?;
        if slots.len() != self.block.count as usize {
            return Err(damaged(&"the count is wrong"));
        }
        Ok(use_them(slots))
    }
}

/// New leaves. Each is hashed and packed as it comes, while it is still in the processor's cache.
pub struct Leaves {
    pub(crate) hashes: Vec<Hash>,
    /// Their size before compression.
    pub(crate) bytes: usize,
    per_block: u8,
    /// The block being filled: its count, which is always one byte, and its slots.
    open: Vec<u8>,
    /// The finished blocks, each with its count.
    blocks: Vec<io::Result<(u8, Vec<u8>)>>,
}

impl Leaves {
    /// Makes room for about `count` leaves. The count lets blocks be of even size; a short last block compresses badly.
    pub fn expecting(count: usize) -> Self {
        let per_block = if count == 0 { MAX_RECORDS } else { count.div_ceil(count.div_ceil(MAX_RECORDS)) };
        Self {
            hashes: Vec::with_capacity(count),
            bytes: 0,
            per_block: per_block as u8,
            open: vec![0],
            blocks: Vec::new(),
        }
    }

    /// Adds the next leaf.
    pub fn push(&mut self, leaf: &[u8]) {
        self.push_slot(Slot::Leaf(leaf));
    }

    pub(crate) fn push_slot(&mut self, slot: Slot<'_>) {
        self.hashes.push(slot.hash());
        if let Err(error) = postcard::to_io(&slot, &mut self.open) {
            self.blocks.push(Err(io::Error::other(error)));
        }
        self.open[0] += 1;
        if self.open[0] == self.per_block {
            self.close_block();
        }
    }

    /// Takes the blocks, numbering their records from `first`.
    pub(crate) fn take_blocks(&mut self, mut first: u64) -> io::Result<Vec<Block>> {
        if self.open[0] > 0 {
            self.close_block();
        }
        let block = |(count, bytes): (u8, _)| {
            first += u64::from(count);
            Block { first: first - u64::from(count), count: count.into(), bytes }
        };
        Ok(self.blocks.drain(..).collect::<io::Result<Vec<_>>>()?.into_iter().map(block).collect())
    }

    fn close_block(&mut self) {
        self.bytes += self.open.len();
        self.blocks.push(compress(&self.open).map(|bytes| (self.open[0], bytes)));
        self.open.truncate(1);
        self.open[0] = 0;
    }
}

impl<L: AsRef<[u8]>> FromIterator<L> for Leaves {
    fn from_iter<I: IntoIterator<Item = L>>(leaves: I) -> Self {
        let mut all = Self::expecting(0);
        for leaf in leaves {
            all.push(leaf.as_ref());
        }
        all
    }
}

fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|kept| {
        let mut compressor = kept.take().map_or_else(|| Compressor::new(1), Ok)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        let mut packed = kept.insert(compressor).compress(bytes)?;
        // It was made as large as the input, and is kept until the commit ends.
        packed.shrink_to_fit();
        Ok(packed)
    })
}
