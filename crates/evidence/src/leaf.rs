//! A record's bytes. They are hashed into the tree, so they can never change: `docs/stored-format.md` spells them out.

use std::borrow::Cow;
use std::sync::Arc;

use hopseal_core::{
    Agent, AgentId, Branch, Decision, Delivery, Hash, Hop, Reason, Submitter, Tenant, Timestamp, TrailId,
};
use hopseal_federation::{Dismissal, Step};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::{Body, Record};

const VERSION: u8 = 1;

/// Why bytes aren't a record, or a record can't be stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LeafError {
    /// Written by a later release.
    #[error("the record has format version {0}, and this release reads version {VERSION}; upgrade Hopseal")]
    Version(u8),
    /// Not a record.
    #[error("the record can't be read: {0}")]
    Unreadable(String),
    /// Over the limit.
    #[error("the record would have {0} bytes; the limit is {max}", max = Record::MAX_BYTES)]
    TooLarge(usize),
}

#[derive(Serialize, Deserialize)]
struct Leaf<'a> {
    version: u8,
    observed: Timestamp,
    submitter: Cow<'a, Submitter>,
    #[serde(borrow)]
    body: Wire<'a>,
}

/// The order of variants and of fields is the stored format. Add only at the end of the variants.
#[derive(Serialize, Deserialize)]
enum Wire<'a> {
    Delivered {
        number: u64,
        decision: (u8, bool),
        /// Only where it differs from the time of the record.
        first_seen: Option<Timestamp>,
        branch: Cow<'a, Branch>,
        #[serde(borrow)]
        parts: [&'a Bytes; 3],
    },
    Redecided {
        trail: TrailId,
        number: u64,
        of: u64,
        decision: (u8, bool),
    },
    Dismissed {
        trail: TrailId,
        number: u64,
        of: u64,
        how: Dismissal,
        counts: bool,
        remark: &'a str,
    },
    Refusal {
        digest: Hash,
        reason: u8,
    },
    Trust {
        id: AgentId,
        revision: u64,
        agent: Option<String>,
    },
    Settled,
    LogOpened(Tenant),
    Moved(TrailId),
    Removal {
        trail: TrailId,
        sealed: bool,
        indexes: Vec<u64>,
    },
    InstanceKey {
        key: String,
        endorsement: Option<String>,
    },
    Note(String),
}

impl Record {
    /// The size limit of a leaf, which is also that of a C2SP log entry.
    pub const MAX_BYTES: usize = 65_535;

    /// Its leaf: the bytes that the Merkle tree covers.
    pub fn to_leaf(&self) -> Result<Vec<u8>, LeafError> {
        let hop = self.delivery().map_or(0, |delivery| delivery.hop().parts().iter().map(|part| part.len()).sum());
        let mut bytes = Vec::with_capacity(128 + hop);
        self.write_leaf(&mut bytes).map(|()| bytes)
    }

    /// As [`Record::to_leaf`], but overwrites `bytes`.
    pub fn write_leaf(&self, bytes: &mut Vec<u8>) -> Result<(), LeafError> {
        let observed = self.observed;
        let submitter = Cow::Borrowed(&self.submitter);
        bytes.clear();
        let leaf = Leaf { version: VERSION, observed, submitter, body: self.wire()? };
        postcard::to_io(&leaf, &mut *bytes).map_err(unreadable)?;
        if bytes.len() > Self::MAX_BYTES { Err(LeafError::TooLarge(bytes.len())) } else { Ok(()) }
    }

    /// Reads a leaf.
    pub fn from_leaf(bytes: &[u8]) -> Result<Self, LeafError> {
        if let Some(&version) = bytes.first().filter(|&&version| version != VERSION) {
            return Err(LeafError::Version(version));
        }
        let (Leaf { observed, submitter, body, .. }, []) = postcard::take_from_bytes(bytes).map_err(unreadable)? else {
            return Err(unreadable("bytes follow its end"));
        };
        Ok(Self { observed, submitter: submitter.into_owned(), body: body.into_body(observed)? })
    }

    fn wire(&self) -> Result<Wire<'_>, LeafError> {
        let pack = |decision: &Decision| (decision.reason.map_or(0, |reason| reason as u8), decision.signature_checked);
        Ok(match &self.body {
            &Body::Step { ref trail, number, ref step, ref remark } => match *step {
                Step::Delivered { ref delivery, decision, first_seen } => Wire::Delivered {
                    number,
                    decision: pack(&decision),
                    first_seen: (first_seen != self.observed).then_some(first_seen),
                    branch: Cow::Borrowed(delivery.branch()),
                    parts: delivery.hop().parts().map(Bytes::new),
                },
                Step::Redecided { of, decision } => {
                    Wire::Redecided { trail: trail.clone(), number, of, decision: pack(&decision) }
                }
                Step::Dismissed { of, how, counts } => {
                    Wire::Dismissed { trail: trail.clone(), number, of, how, counts, remark }
                }
            },
            Body::Refusal { digest, reason } => Wire::Refusal { digest: *digest, reason: *reason as u8 },
            Body::Trust { id, revision, agent } => {
                Wire::Trust { id: id.clone(), revision: *revision, agent: agent.as_deref().map(Agent::to_json) }
            }
            Body::Settled => Wire::Settled,
            Body::LogOpened(tenant) => Wire::LogOpened(tenant.clone()),
            Body::Moved(trail) => Wire::Moved(trail.clone()),
            Body::Removal { trail, sealed, indexes } => {
                Wire::Removal { trail: trail.clone(), sealed: *sealed, indexes: indexes.clone() }
            }
            Body::InstanceKey { key, endorsement } => {
                Wire::InstanceKey { key: key.to_string(), endorsement: endorsement.clone() }
            }
            Body::Note(event) => Wire::Note(serde_json::to_string(event).map_err(unreadable)?),
        })
    }
}

impl Wire<'_> {
    fn into_body(self, observed: Timestamp) -> Result<Body, LeafError> {
        let unpack = |(code, signature_checked): (u8, bool)| {
            Ok(Decision { reason: (code != 0).then(|| reason(code)).transpose()?, signature_checked })
        };
        Ok(match self {
            Self::Delivered { number, decision, first_seen, branch, parts } => {
                let hop = Hop::from_parts(parts.map(|part| &**part)).map_err(unreadable)?;
                let trail = hop.trail();
                let delivery = Delivery::new(branch.into_owned(), hop).map_err(unreadable)?;
                let step = Step::Delivered {
                    delivery,
                    decision: unpack(decision)?,
                    first_seen: first_seen.unwrap_or(observed),
                };
                Body::Step { trail, number, step, remark: String::new() }
            }
            Self::Redecided { trail, number, of, decision } => Body::Step {
                trail,
                number,
                step: Step::Redecided { of, decision: unpack(decision)? },
                remark: String::new(),
            },
            Self::Dismissed { trail, number, of, how, counts, remark } => {
                Body::Step { trail, number, step: Step::Dismissed { of, how, counts }, remark: remark.to_owned() }
            }
            Self::Refusal { digest, reason: code } => Body::Refusal { digest, reason: reason(code)? },
            Self::Trust { id, revision, agent } => {
                let agent = agent.as_deref().map(Agent::from_json).transpose().map_err(unreadable)?;
                Body::Trust { id, revision, agent: agent.map(Arc::new) }
            }
            Self::Settled => Body::Settled,
            Self::LogOpened(tenant) => Body::LogOpened(tenant),
            Self::Moved(trail) => Body::Moved(trail),
            Self::Removal { trail, sealed, indexes } => Body::Removal { trail, sealed, indexes },
            Self::InstanceKey { key, endorsement } => {
                Body::InstanceKey { key: key.parse().map_err(unreadable)?, endorsement }
            }
            Self::Note(event) => Body::Note(serde_json::from_str(&event).map_err(unreadable)?),
        })
    }
}

fn reason(code: u8) -> Result<Reason, LeafError> {
    let known = Reason::ALL.iter().find(|reason| **reason as u8 == code);
    known.copied().ok_or_else(|| unreadable(format!("{code} is no reason")))
}

fn unreadable(cause: impl ToString) -> LeafError {
    LeafError::Unreadable(cause.to_string())
}
