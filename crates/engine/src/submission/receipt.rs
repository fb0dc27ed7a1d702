//! The answer to one submitted delivery.

use std::fmt;

use hopseal_api::deliveries as api;
use hopseal_core::{Decision, Delivery, Forged, Hash, Reason, Tenant, Verdict};
use hopseal_federation::Outcome;
use serde::{Serialize, Serializer};

/// What became of a delivery. By the time that it is returned, all that it tells of is on disk.
///
/// It displays as a sentence, and serialises with `hash`, `trail`, `branch`, `verdict` and `reason`.
#[derive(Clone, Debug)]
pub enum Receipt {
    /// It was judged in its trail.
    Decided {
        /// The decision.
        outcome: Outcome,
        /// New decisions on held deliveries that it moved.
        redecided: Vec<Outcome>,
    },
    /// It was refused on sight, and none of its content was stored.
    Refused(Refusal),
}

/// A delivery that never reached its trail.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// Why.
    pub reason: Reason,
    /// The cause, in words.
    pub cause: String,
    /// The SHA-256 of its line, or of its JWS if that could be read. It is all that the log keeps.
    pub digest: Hash,
    /// What it claimed to be, if it could be read.
    pub delivery: Option<Delivery>,
}

impl Receipt {
    /// The verdict with its reason.
    pub fn decision(&self) -> Decision {
        match self {
            Self::Decided { outcome, .. } => outcome.decision,
            Self::Refused(refusal) => refusal.decision(),
        }
    }

    /// Accept, quarantine or reject.
    pub fn verdict(&self) -> Verdict {
        self.decision().verdict()
    }

    /// Why it wasn't plainly accepted.
    pub fn reason(&self) -> Option<Reason> {
        self.decision().reason
    }

    /// The decision in its trail, unless it was refused on sight.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Decided { outcome, .. } => Some(outcome),
            Self::Refused(_) => None,
        }
    }

    /// New decisions on held deliveries that it moved.
    pub fn redecided(&self) -> &[Outcome] {
        match self {
            Self::Decided { redecided, .. } => redecided,
            Self::Refused(_) => &[],
        }
    }

    /// The receipt as the service answers with it. With `explain`, even a plain accept is explained.
    pub fn into_answer(self, explain: bool) -> api::Receipt {
        match self {
            Self::Decided { outcome, redecided } => {
                let moved = redecided.into_iter().map(|later| api::Receipt::of_redecision(later, explain)).collect();
                api::Receipt { moved, ..api::Receipt::of(outcome, explain) }
            }
            Self::Refused(ref refusal) => api::Receipt { explanation: Some(self.to_string()), ..refusal.answer() },
        }
    }

    /// Takes over the new decisions in its own tenant that came just before it.
    pub(crate) fn after(mut self, earlier: &mut Vec<Outcome>) -> Self {
        if let Self::Decided { outcome, redecided } = &mut self
            && !earlier.is_empty()
        {
            redecided.splice(..0, earlier.extract_if(.., |other| other.trail.tenant == outcome.trail.tenant));
        }
        self
    }
}

impl Refusal {
    pub(crate) fn of(delivery: Delivery, reason: Reason, cause: String) -> Self {
        Self { reason, cause, digest: Hash::of(&[delivery.hop().to_string().as_bytes()]), delivery: Some(delivery) }
    }

    /// What is left of a signature that failed.
    pub(crate) fn forged(forged: Forged) -> Self {
        let cause = forged.to_string();
        Self::of(forged.0, Reason::BadSignature, cause)
    }

    pub(crate) fn tenant(&self) -> Option<&Tenant> {
        Some(self.delivery.as_ref()?.hop().tenant())
    }

    fn answer(&self) -> api::Receipt {
        let delivery = self.delivery.as_ref();
        api::Receipt {
            hash: delivery.map(|delivery| delivery.hop().hash()),
            trail: delivery.map(|delivery| delivery.hop().trail().root),
            branch: delivery.map(|delivery| delivery.branch().clone()),
            digest: Some(self.digest),
            ..api::Receipt::new(self.decision())
        }
    }

    /// A refusal blames nobody: whoever the hop names may never have seen it.
    fn decision(&self) -> Decision {
        Decision { reason: Some(self.reason), signature_checked: false }
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decided { outcome, .. } => outcome.fmt(f),
            Self::Refused(Refusal { cause, delivery: None, .. }) => f.write_str(cause),
            Self::Refused(Refusal { cause, delivery: Some(delivery), .. }) => {
                write!(f, "hop {} on {}: {cause}", delivery.hop().hash().short(), delivery.branch())
            }
        }
    }
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Decided { outcome, .. } => outcome.serialize(serializer),
            Self::Refused(refusal) => refusal.answer().serialize(serializer),
        }
    }
}
