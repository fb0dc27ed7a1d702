//! A log as some of its leaves, with hashes for the rest. Together they rebuild the root, which proves them all.

use std::collections::BTreeSet;
use std::ops::Range;

use hopseal_evidence::exchange::Piece;
use hopseal_log::{Packed, Stored};
use rayon::prelude::*;

use super::record_log::{PAGE_BYTES, RecordLog};
use crate::error::Error;

pub(crate) struct Walk<'a> {
    log: &'a RecordLog,
    /// Sizes that no gap may span, so that checkpoints of those sizes can be compared.
    splits: &'a BTreeSet<u64>,
    next: u64,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(log: &'a RecordLog, splits: &'a BTreeSet<u64>) -> Self {
        Self { log, splits, next: 0 }
    }

    /// The pieces up to the last of these ascending indexes, with the leaves at them.
    pub(crate) async fn take(&mut self, indexes: &[u64]) -> Result<Vec<Piece>, Error> {
        let blocks = self.log.raw.blocks_with(indexes).await?;
        self.pieces(indexes, blocks).await
    }

    /// As [`Walk::take`], for as many of the first indexes as a few megabytes allow.
    pub(crate) async fn take_page(&mut self, indexes: &[u64]) -> Result<Vec<Piece>, Error> {
        let (blocks, taken) = self.log.raw.page(indexes, PAGE_BYTES).await?;
        self.pieces(&indexes[..taken], blocks).await
    }

    async fn pieces(&mut self, indexes: &[u64], blocks: Vec<Packed>) -> Result<Vec<Piece>, Error> {
        let mut gaps = Vec::new();
        for index in indexes {
            self.add_gaps(*index, &mut gaps);
            self.next += 1;
        }
        let unpack = |packed: &Packed| packed.unpack(|index| indexes.binary_search(&index).is_ok());
        let blocks = blocks.par_iter().map(unpack).collect::<Result<Vec<_>, _>>()?;
        let mut gaps = self.cover(gaps).await?.into_iter().peekable();
        let mut pieces = Vec::with_capacity(indexes.len());
        for (index, stored) in blocks.into_iter().flatten() {
            while let Some(gap) = gaps.next_if(|gap| matches!(gap, Piece::Gap { end, .. } if *end <= index)) {
                pieces.push(gap);
            }
            pieces.push(match stored {
                Stored::Leaf(leaf) => Piece::Leaf(leaf),
                // One by one, so that a checkpoint of any size can still be compared.
                Stored::Removed(hash) => Piece::Gap { end: index + 1, hashes: vec![hash] },
            });
        }
        Ok(pieces)
    }

    /// The gaps up to `end`.
    pub(crate) async fn skip_to(&mut self, end: u64) -> Result<Vec<Piece>, Error> {
        let mut gaps = Vec::new();
        self.add_gaps(end, &mut gaps);
        self.cover(gaps).await
    }

    fn add_gaps(&mut self, end: u64, gaps: &mut Vec<Range<u64>>) {
        for end in self.splits.range(self.next..end).copied().chain([end]) {
            if self.next < end {
                gaps.push(self.next..end);
            }
            self.next = end;
        }
    }

    async fn cover(&self, gaps: Vec<Range<u64>>) -> Result<Vec<Piece>, Error> {
        let covers = self.log.raw.covers(&gaps).await?;
        Ok(gaps.into_iter().zip(covers).map(|(gap, hashes)| Piece::Gap { end: gap.end, hashes }).collect())
    }
}
