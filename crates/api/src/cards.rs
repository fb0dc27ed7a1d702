//! Recorded checks of Agent Cards.

use hopseal_a2a::card::Verdict;
use hopseal_core::{Tenant, Timestamp, TrailId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Input;
use crate::operation::operation;
use crate::values::AnyTime;

/// Find the last check of an agent's card up to some time, or else the first check after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindCardCheck {
    /// Which tenant.
    pub tenant: Tenant,
    /// Whose card.
    pub agent: String,
    /// The time, by the clock of the check's signer or capture. Without it, the latest check is found.
    #[serde(default, with = "AnyTime")]
    pub at: Option<Timestamp>,
    /// Search backwards from this time, by the instance's clock. Without it, from the end of the log.
    #[serde(default, with = "AnyTime")]
    pub stored_until: Option<Timestamp>,
    /// Stop after reading about this many records. It is capped at 131,072, the default.
    pub scan_limit: Option<usize>,
}
operation!(
    FindCardCheck -> FoundCardCheck, Get ["/v1/tenants/{tenant}/card-check"], Input::Query, Scan, Tenant(Read) in tenant
);

/// The result of a search for a card check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FoundCardCheck {
    /// The check, unless the records that were read have none.
    pub check: Option<CardCheck>,
    /// False if the search stopped at a limit before it had found a check up to the time that was asked for.
    pub is_complete: bool,
}

/// One accepted record of a check of an Agent Card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CardCheck {
    /// `valid`, `invalid`, `unsigned`, `unknown-key` or `ambiguous`.
    #[schemars(with = "String")]
    pub outcome: Verdict,
    /// The key that verified the card, or else the first that it names.
    pub kid: Option<String>,
    /// When its signer says that the check was made.
    pub at: Timestamp,
    /// The trail that records it.
    #[serde(flatten)]
    pub trail: TrailId,
    /// The delivery's number in that trail.
    pub number: u64,
}
