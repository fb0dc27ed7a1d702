//! What peers send each other: records, with the hashes that tie them to a signed checkpoint. The receiver makes its
//! own decisions.

use std::time::Duration;

use base64_simd::URL_SAFE_NO_PAD as BASE64URL;
use hopseal_core::{Delivery, Hash, Tenant, Timestamp};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::merkle::{self, Frontier};
use crate::{Checkpoint, NoteSigner, Record, VerifierKey, note, successors};

const MAX_PIECES: u64 = 1 << 20;

/// The logs that an instance shows to one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heads {
    /// The notes by which the instance's earlier keys name their successors.
    pub endorsements: Vec<String>,
    /// Identifies what this peer is allowed to see. When it changes, older records may have become visible.
    pub sight: String,
    /// Each tenant, with its log's signed checkpoint.
    pub logs: Vec<(Tenant, String)>,
}

/// How far a peer has read a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The peer has every record before this one that it may see.
    pub next: u64,
    /// Set while one range of the log takes several pages: the end of the range, and the first record not yet sent.
    /// That record may be before `next`, since a trail that becomes visible is sent from its root on.
    pub within: Option<(u64, u64)>,
}

/// A request for the next page of a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageRequest {
    /// Whose log.
    pub tenant: Tenant,
    /// From where.
    pub cursor: Cursor,
    /// The size of the latest checkpoint that the peer has of it.
    pub known_size: u64,
}

/// Some records of a log, and hashes for all the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The whole log, in order.
    pub pieces: Vec<Piece>,
    /// The request that it answers, so that a delayed response isn't mistaken for a log that shrank.
    pub request: PageRequest,
    /// The log's signed checkpoint.
    pub checkpoint: String,
    /// The consistency proof from the size that the peer knows.
    pub consistency: Vec<Hash>,
    /// Where to go on.
    pub cursor: Cursor,
}

/// A part of a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// The next record.
    Leaf(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The records up to `end`, as the hashes of their [`subtrees`](merkle::subtrees).
    Gap {
        /// The position after them.
        end: u64,
        /// Their hashes.
        hashes: Vec<Hash>,
    },
}

impl Page {
    /// No honest page is larger.
    pub const MAX_BYTES: usize = 64 << 20;

    /// Its bytes on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a page has no field that can fail to serialise")
    }

    /// Reads a page; `None` if the bytes aren't one.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        // The count of pieces comes first. Millions of empty ones would take far more memory than their bytes.
        postcard::from_bytes::<u64>(bytes).ok().filter(|pieces| *pieces <= MAX_PIECES)?;
        postcard::from_bytes(bytes).ok()
    }

    /// Its deliveries, if its pieces hash to the root of `checkpoint`. The peer's decisions about them are dropped.
    pub fn deliveries(&self, checkpoint: &Checkpoint) -> Result<Vec<Delivery>, String> {
        let read = |piece: &Piece| match piece {
            Piece::Leaf(leaf) => {
                Some((merkle::leaf_hash(leaf), Record::from_leaf(leaf).map(|record| record.delivery().cloned())))
            }
            Piece::Gap { .. } => None,
        };
        let leaves: Vec<_> = self.pieces.par_iter().with_min_len(256).map(read).collect();
        let mut frontier = Frontier::default();
        let fits = self.pieces.iter().zip(&leaves).all(|pair| match pair {
            (Piece::Gap { end, hashes }, _) => frontier.skip_to(*end, hashes),
            (_, Some((hash, _))) => {
                frontier.push(*hash, |_, _| {});
                true
            }
            (_, None) => false,
        });
        if !fits || (frontier.size(), frontier.root()) != (checkpoint.size, checkpoint.root) {
            return Err("the records that it sent aren't those that its checkpoint signs for".to_owned());
        }
        let deliveries = leaves.into_iter().flatten().filter_map(|(_, delivery)| delivery.transpose());
        let deliveries: Vec<_> = deliveries.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        if deliveries.iter().any(|delivery| *delivery.hop().tenant() != self.request.tenant) {
            return Err(format!("its log of tenant {} holds another tenant's hop", self.request.tenant));
        }
        Ok(deliveries)
    }
}

/// A bearer token that an instance signs for one peer, so that peering needs no shared secret.
#[derive(Serialize, Deserialize)]
pub struct Credential {
    issuer: String,
    note: String,
    endorsements: Vec<String>,
}

impl Credential {
    /// How every such token starts.
    pub const PREFIX: &str = "hopseal-peer.";
    /// The allowed clock skew, which is also how long a leaked token can be used.
    pub const LIFETIME: Duration = Duration::from_secs(300);

    /// A token for the instance named `audience`.
    pub fn issue(signer: &NoteSigner, endorsements: Vec<String>, audience: &str, now: Timestamp) -> String {
        let note = signer.sign(&format!("{}{}\n", heading(audience), now.millis()));
        let credential = Self { issuer: signer.verifier().name().to_owned(), note, endorsements };
        let bytes = postcard::to_stdvec(&credential).expect("strings always serialise");
        format!("{}{}", Self::PREFIX, BASE64URL.encode_to_string(bytes))
    }

    /// Reads a token, unchecked.
    pub fn parse(token: &str) -> Option<Self> {
        postcard::from_bytes(&BASE64URL.decode_to_vec(token.strip_prefix(Self::PREFIX)?).ok()?).ok()
    }

    /// The instance that it claims to be from.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// The issuer's present key, if the token is fresh, is for `audience`, and is signed by `known` or its successor.
    pub fn verify(&self, known: &VerifierKey, audience: &str, now: Timestamp) -> Option<VerifierKey> {
        let key = successors(std::slice::from_ref(known), &self.endorsements).pop()?;
        let text = note::open(&self.note, std::slice::from_ref(&key)).ok()?;
        let issued: u64 = text.strip_prefix(&heading(audience))?.trim_end().parse().ok()?;
        (u128::from(issued.abs_diff(now.millis())) <= Self::LIFETIME.as_millis()).then_some(key)
    }
}

/// It has spaces, so that it can never be mistaken for a checkpoint's first line.
fn heading(audience: &str) -> String {
    format!("hopseal peer credential v1\n{audience}\n")
}
