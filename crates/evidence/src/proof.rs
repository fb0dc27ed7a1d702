//! Proofs that stand alone: each carries the signed checkpoints that it speaks of.

use base64_simd::STANDARD as BASE64;
use hopseal_core::Hash;
use serde::{Deserialize, Serialize};

use crate::{Checkpoint, LeafError, NoteError, Record, VerifierKey, merkle, successors};

/// That one record is in a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct InclusionProof {
    /// The log's signed checkpoint.
    pub checkpoint: String,
    /// The notes by which the instance's earlier keys name their successors.
    pub endorsements: Vec<String>,
    /// The record's position.
    pub index: u64,
    /// The record's leaf in base64; `None` once retention has removed it.
    pub leaf: Option<String>,
    /// The leaf's hash.
    pub leaf_hash: Hash,
    /// The RFC 6962 audit path.
    pub path: Vec<Hash>,
}

/// That a log only grew between two checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ConsistencyProof {
    /// The earlier signed checkpoint.
    pub old: String,
    /// The later one.
    pub checkpoint: String,
    /// The notes by which the instance's earlier keys name their successors.
    pub endorsements: Vec<String>,
    /// The RFC 6962 consistency proof.
    pub path: Vec<Hash>,
}

/// Why a proof is invalid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    /// A checkpoint isn't the instance's.
    #[error("a checkpoint in the proof can't be trusted: {0}")]
    Checkpoint(#[from] NoteError),
    /// The hashes don't lead to the signed roots.
    #[error("the proof's hashes don't lead to what its checkpoint says")]
    Path,
    /// The leaf is in the log, and isn't a record.
    #[error(transparent)]
    Leaf(#[from] LeafError),
}

impl InclusionProof {
    /// Spells a leaf as [`InclusionProof::leaf`] holds it.
    pub fn encode_leaf(leaf: &[u8]) -> String {
        BASE64.encode_to_string(leaf)
    }

    /// Checks it, and returns the checkpoint and the record that it proves.
    pub fn verify(&self, keys: &[VerifierKey]) -> Result<(Checkpoint, Option<Record>), ProofError> {
        let checkpoint = Checkpoint::open(&self.checkpoint, &successors(keys, &self.endorsements))?;
        let leaf =
            self.leaf.as_ref().map(|leaf| BASE64.decode_to_vec(leaf)).transpose().map_err(|_| ProofError::Path)?;
        let holds = leaf.as_ref().is_none_or(|leaf| merkle::leaf_hash(leaf) == self.leaf_hash)
            && merkle::proves_inclusion(&self.path, self.leaf_hash, self.index, checkpoint.size, checkpoint.root);
        if holds {
            Ok((checkpoint, leaf.as_deref().map(Record::from_leaf).transpose()?))
        } else {
            Err(ProofError::Path)
        }
    }
}

impl ConsistencyProof {
    /// Checks it, and returns the earlier and the later checkpoint.
    pub fn verify(&self, keys: &[VerifierKey]) -> Result<(Checkpoint, Checkpoint), ProofError> {
        let keys = successors(keys, &self.endorsements);
        let old = Checkpoint::open(&self.old, &keys)?;
        let new = Checkpoint::open(&self.checkpoint, &keys)?;
        let holds = old.origin == new.origin
            && merkle::proves_consistency(&self.path, (old.size, old.root), (new.size, new.root));
        if holds { Ok((old, new)) } else { Err(ProofError::Path) }
    }
}
