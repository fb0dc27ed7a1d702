//! The values that cross the storage interface.

use std::fmt;
use std::sync::Arc;

/// The longest name of a log or a secret, in bytes.
pub const MAX_NAME_LEN: usize = 255;

/// The longest key of an index or of [`State`](crate::State), in bytes.
pub const MAX_KEY_LEN: usize = 2048;

/// The name of a log: any text of up to 255 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(Arc<str>);

impl LogId {
    /// Names a log.
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// A fencing token: a writer's right to a log, which a later claim revokes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

/// Where a log stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// Which log.
    pub log: LogId,
    /// How many records it holds.
    pub len: u64,
    /// The checkpoint given with the latest append; empty before the first.
    pub checkpoint: Vec<u8>,
    /// How many of its records the stored index covers.
    pub indexed: u64,
}

/// A run of consecutive records, packed by the layer above.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// The position of its first record in the log.
    pub first: u64,
    /// How many records it holds; at least one.
    pub count: u32,
    /// The packed records.
    pub bytes: Vec<u8>,
}

impl Block {
    /// The position just after its last record.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }
}

/// A node of a log's Merkle tree: the `index`-th run of `2^height` records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    /// Zero for a leaf.
    pub height: u8,
    /// Counted from the left, among nodes of this height.
    pub index: u64,
}

impl NodeId {
    /// Whether `next` is the node to its right, so that one scan finds both.
    pub fn is_just_before(&self, next: &Self) -> bool {
        self.height == next.height && self.index.checked_add(1) == Some(next.index)
    }
}

/// One log's share of a commit.
#[derive(Clone, Debug)]
pub struct Append {
    /// Which log.
    pub log: LogId,
    /// The writer's claim.
    pub epoch: Epoch,
    /// The length that the writer believes the log has.
    pub expected_len: u64,
    /// Consecutive blocks, the first starting at `expected_len`. None if only the checkpoint is replaced.
    pub blocks: Vec<Block>,
    /// Tree nodes that these records complete.
    pub nodes: Vec<(NodeId, [u8; 32])>,
    /// The checkpoint over the log with these records.
    pub checkpoint: Vec<u8>,
}

/// A key with its value.
pub type Entry = (Vec<u8>, Vec<u8>);

/// Changes to one log's index.
#[derive(Clone, Debug)]
pub struct IndexWrite {
    /// Which log.
    pub log: LogId,
    /// The writer's claim.
    pub epoch: Epoch,
    /// How many records the index covers afterwards.
    pub upto: u64,
    /// Distinct keys in ascending order, each with its new value or `None` to remove it.
    pub changes: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}
