//! What a log holds.

use std::sync::Arc;

use hopseal_core::{Agent, AgentId, Delivery, Event, Hash, Reason, Submitter, Tenant, Timestamp, TrailId};
use hopseal_federation::Step;

use crate::VerifierKey;

/// One entry of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// When it was written, by the instance's own clock.
    pub observed: Timestamp,
    /// On whose account.
    pub submitter: Submitter,
    /// What it says.
    pub body: Body,
}

/// What a [`Record`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body {
    /// A delivery with its decision, or what became of a held one.
    Step {
        /// In which trail.
        trail: TrailId,
        /// Its number among the trail's records. A gap exposes an omission.
        number: u64,
        /// What happened.
        step: Step,
        /// An operator's reason for a discard; otherwise empty.
        remark: String,
    },
    /// Something was refused before the decision table, and none of its content was kept.
    Refusal {
        /// The SHA-256 of the line, or of the JWS if that could be read.
        digest: Hash,
        /// Why.
        reason: Reason,
    },
    /// An agent's entry in the trust file, from here on. A tenant's log names no other tenant in it.
    Trust {
        /// Which agent.
        id: AgentId,
        /// How many such records this log already has of it.
        revision: u64,
        /// Its entry, or `None` once it is removed.
        agent: Option<Arc<Agent>>,
    },
    /// The re-decisions after a change of trust, or the repacking after a removal, are complete.
    Settled,
    /// A tenant's log was created. This is its first record, and is in the instance's log too, so that a lost log is
    /// noticed.
    LogOpened(Tenant),
    /// A trail that waited in the instance's own log went to its tenant's.
    Moved(TrailId),
    /// Retention removed a trail. A long trail takes several of these.
    Removal {
        /// Which trail.
        trail: TrailId,
        /// Whether it had a placed hop, and so may never be written again.
        sealed: bool,
        /// Where its records were, in ascending order.
        indexes: Vec<u64>,
    },
    /// The key that signs the instance's checkpoints from here on.
    InstanceKey {
        /// The key.
        key: VerifierKey,
        /// The previous key's signed endorsement of it. The first key has none, nor has one that follows a revoked key.
        endorsement: Option<String>,
    },
    /// An act of administration, such as a legal hold or an erasure.
    Note(Event),
}

impl Record {
    /// The most indexes that one [`Body::Removal`] lists.
    pub const MAX_REMOVED: usize = 4096;

    /// The trail that it belongs to.
    pub fn trail(&self) -> Option<&TrailId> {
        match &self.body {
            Body::Step { trail, .. } | Body::Moved(trail) | Body::Removal { trail, .. } => Some(trail),
            _ => None,
        }
    }

    /// Its number in its trail, if it is a step.
    pub fn number(&self) -> Option<u64> {
        if let Body::Step { number, .. } = self.body { Some(number) } else { None }
    }

    /// Finds the step with this number among some of a trail's, which are in order and each with its index in the log.
    pub fn numbered(records: &[(u64, Self)], number: u64) -> Option<&(u64, Self)> {
        let is_it = |(_, record): &&(u64, Self)| record.number() == Some(number);
        // In a whole trail, a number is a position.
        usize::try_from(number).ok().and_then(|at| records.get(at)).filter(is_it).or_else(|| {
            records.get(records.partition_point(|(_, record)| record.number() < Some(number))).filter(is_it)
        })
    }

    /// The delivery that it holds.
    pub fn delivery(&self) -> Option<&Delivery> {
        match &self.body {
            Body::Step { step: Step::Delivered { delivery, .. }, .. } => Some(delivery),
            _ => None,
        }
    }
}
