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
    /// Making one costs as much as unpacking a block.
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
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
        let size = zstd::zstd_safe::get_frame_content_size(&self.block.bytes).ok().flatten();
        let size = size.filter(|size| *size <= MAX_UNPACKED_BYTES as u64).ok_or_else(|| damaged(&"no valid frame"))?;
        let bytes = DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress(&self.block.bytes, size as usize))
            .map_err(|error| damaged(&error))?;
        let slots: Vec<Slot<'_>> = postcard::from_bytes(&bytes).map_err(|error| damaged(&error))?;
        if slots.len() != self.block.count as usize {
            return Err(damaged(&"the count is wrong"));
        }
        Ok(use_them(slots))
    }
}

pub(crate) struct Packer {
    compressor: Compressor<'static>,
    scratch: Vec<u8>,
}

impl Packer {
    pub(crate) fn new() -> io::Result<Self> {
        let mut compressor = Compressor::new(1)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        Ok(Self { compressor, scratch: Vec::new() })
    }

    /// Packs `leaves` into blocks of even size, since a short one compresses badly.
    pub(crate) fn pack_all(&mut self, first: u64, leaves: &[Vec<u8>]) -> io::Result<Vec<Block>> {
        let size = leaves.len().div_ceil(leaves.len().div_ceil(MAX_RECORDS).max(1)).max(1);
        let pack = |(first, leaves): (u64, &[Vec<u8>])| {
            self.pack(first, &leaves.iter().map(|leaf| Slot::Leaf(leaf)).collect::<Vec<_>>())
        };
        (first..).step_by(size).zip(leaves.chunks(size)).map(pack).collect()
    }

    pub(crate) fn pack(&mut self, first: u64, slots: &[Slot<'_>]) -> io::Result<Block> {
        self.scratch.clear();
        postcard::to_io(slots, &mut self.scratch).map_err(io::Error::other)?;
        Ok(Block { first, count: slots.len() as u32, bytes: self.compressor.compress(&self.scratch)? })
    }
}
