//! What happens to a trail, as it is recorded.

use std::fmt;

use hopseal_core::{Decision, Delivery, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// One change to a trail. A trail's steps are numbered from 0, and a later step names a delivery by its number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A delivery arrived and was decided.
    Delivered {
        /// What arrived.
        delivery: Delivery,
        /// What became of it at once.
        decision: Decision,
        /// When the instance first saw it.
        first_seen: Timestamp,
    },
    /// A held delivery was decided anew.
    Redecided {
        /// Which delivery.
        of: u64,
        /// The decision that now stands.
        decision: Decision,
    },
    /// A held delivery left the quarantine list undecided.
    Dismissed {
        /// Which delivery.
        of: u64,
        /// By time or by hand.
        how: Dismissal,
        /// Whether it still counts as held, because its signature was checked.
        counts: bool,
    },
}

/// How a held delivery left the quarantine list. The order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Dismissal {
    /// It outlasted the observation window.
    Expired,
    /// An operator took it off.
    Discarded,
}

/// What calls on a trail have changed, for the caller to store and report.
#[derive(Debug, Default)]
pub struct Changes {
    /// The steps to record, with their numbers.
    pub steps: Vec<(u64, Step)>,
    /// The new decisions on deliveries that were held.
    pub redecided: Vec<Outcome>,
}

/// A step that can't happen to this trail.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// A step is missing, repeated or out of order.
    #[error("it is step {found} of its trail, where step {expected} is due")]
    OutOfOrder {
        /// The number that is due.
        expected: u64,
        /// The number that came.
        found: u64,
    },
    /// It names a delivery that isn't held.
    #[error("delivery {0} of the trail isn't in quarantine")]
    NotHeld(u64),
    /// It needs the bytes of a held delivery, which the trail lacks.
    #[error("it decides delivery {0} of the trail, whose record can't be found")]
    NotSupplied(u64),
    /// It places a hop where no slot is.
    #[error("it places a hop that has no slot in the trail")]
    NoSlot,
}

impl Step {
    /// The number of the delivery that it brings or changes, given its own number.
    pub fn delivery_number(&self, own: u64) -> u64 {
        match self {
            Self::Delivered { .. } => own,
            Self::Redecided { of, .. } | Self::Dismissed { of, .. } => *of,
        }
    }
}

impl fmt::Display for Dismissal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Expired => "expired",
            Self::Discarded => "discarded",
        })
    }
}
