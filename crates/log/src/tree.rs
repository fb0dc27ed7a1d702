//! A log's Merkle tree. High nodes are stored, and low ones are computed from the leaves.

use std::collections::BTreeMap;
use std::ops::Range;

use hopseal_core::Hash;
use hopseal_evidence::merkle::{self, Frontier, Subtree};
use hopseal_store::NodeId;

use crate::{Log, LogError};

/// Nodes from this height up are stored, which costs a byte a record.
pub const STORED_HEIGHT: u8 = 6;

pub(crate) fn node_id(Subtree { height, index }: Subtree) -> NodeId {
    NodeId { height, index }
}

impl Log {
    /// The hashes of these full subtrees, in the order asked.
    pub async fn subtree_hashes(&self, subtrees: &[Subtree]) -> Result<Vec<Hash>, LogError> {
        let (high, low): (Vec<Subtree>, Vec<Subtree>) =
            subtrees.iter().partition(|subtree| subtree.height >= STORED_HEIGHT);
        let mut nodes = match &high[..] {
            [] => Vec::new(),
            _ => self.store.nodes(&self.id, &high.into_iter().map(node_id).collect::<Vec<_>>()).await?,
        }
        .into_iter();

        let mut indexes: Vec<_> = low.into_iter().flat_map(Subtree::leaves).collect();
        indexes.sort_unstable();
        indexes.dedup();
        let mut leaves = BTreeMap::new();
        for packed in self.blocks_with(&indexes).await? {
            let wanted = packed.unpack(|index| indexes.binary_search(&index).is_ok())?;
            leaves.extend(wanted.into_iter().map(|(index, stored)| (index, stored.hash())));
        }

        let hash = |subtree: &Subtree| {
            if subtree.height < STORED_HEIGHT {
                return Ok(leaves.range(subtree.leaves()).map(|(_, hash)| *hash).collect::<Frontier>().root());
            }
            let missing = || self.damaged(format!("the tree node over records {:?} is missing", subtree.leaves()));
            nodes.next().flatten().map(Hash).ok_or_else(missing)
        };
        subtrees.iter().map(hash).collect()
    }

    /// For each run of leaves, the hashes of its [`merkle::subtrees`].
    pub async fn covers(&self, runs: &[Range<u64>]) -> Result<Vec<Vec<Hash>>, LogError> {
        let subtrees: Vec<_> = runs.iter().cloned().flat_map(merkle::subtrees).collect();
        let mut hashes = self.subtree_hashes(&subtrees).await?.into_iter();
        Ok(runs.iter().map(|run| hashes.by_ref().take(merkle::subtrees(run.clone()).count()).collect()).collect())
    }

    /// The root of each run of leaves, which is how a path from [`merkle`] becomes a proof.
    pub async fn roots(&self, runs: &[Range<u64>]) -> Result<Vec<Hash>, LogError> {
        Ok(self.covers(runs).await?.iter().map(|cover| merkle::root_of(cover)).collect())
    }

    /// The right edge of the tree over the first `size` records.
    pub async fn frontier(&self, size: u64) -> Result<Frontier, LogError> {
        let edge = self.subtree_hashes(&merkle::subtrees(0..size).collect::<Vec<_>>()).await?;
        let mut frontier = Frontier::default();
        if frontier.skip_to(size, &edge) {
            Ok(frontier)
        } else {
            Err(self.damaged("the right edge of its Merkle tree can't be rebuilt".to_owned()))
        }
    }
}
