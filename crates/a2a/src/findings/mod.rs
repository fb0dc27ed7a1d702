//! Looks through a tenant's events for what an operator should see.
//!
//! Findings are worked out from the record each time, so new thresholds apply to old traffic, and a pattern is found
//! even if it spans captures or signers.

mod burst;
mod review;

use std::fmt;

use hopseal_core::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::burst::{Rate, Thresholds};
pub use self::review::Review;
use crate::card::Verdict;
use crate::replay::{Note, Recorded, TaskHistory};
use crate::{Anomaly, Detail, TaskState};

/// A kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "FindingKind"))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A task left a terminal state.
    Defect,
    /// A state that A2A doesn't define.
    UnknownState,
    /// A task was shown under another A2A tenant.
    TenantMismatch,
    /// A task asked for authorization and didn't say for what.
    AskedWithoutExplanation,
    /// A task went on with no approval on record.
    ResumedWithoutAuthorization,
    /// An agent that had served a signed card served an unsigned one.
    CardUnsignedAfterSigned,
    /// A card's signature failed, or the card is ambiguous.
    CardInvalid,
    /// One principal made many tasks.
    CreationBurst,
    /// One principal canceled, or tried to cancel, many tasks.
    CancellationBurst,
    /// Many requests failed authentication.
    AuthenticationFailureBurst,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that an operator should see.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// When it happened or began.
    pub at: Timestamp,
    /// What kind.
    pub kind: Kind,
    /// The tenant.
    pub tenant: String,
    /// The agent, unless it spans several.
    pub agent: Option<String>,
    /// The task.
    pub task_id: Option<String>,
    /// The principal.
    pub principal: Option<String>,
    /// What happened, in words.
    pub description: String,
    /// The hop that shows it, unless it takes many.
    pub hop: Option<String>,
}

impl Finding {
    fn shown_by(record: &Recorded, kind: Kind, description: String) -> Self {
        Self {
            at: record.at(),
            kind,
            tenant: record.tenant.clone(),
            agent: Some(record.agent().to_owned()),
            task_id: record.event.task_id.as_deref().map(str::to_owned),
            principal: record.event.caller.principal.as_deref().map(str::to_owned),
            description,
            hop: Some(record.hop.clone()),
        }
    }

    /// What one event shows by itself.
    fn in_record(record: &Recorded) -> Option<Self> {
        let or_none = |text: Option<&str>| text.unwrap_or("none").to_owned();
        let (kind, description) = match &record.event.detail {
            Detail::Defect(change) => {
                let from = change.from.map_or("a terminal state", TaskState::name);
                (Kind::Defect, format!("moved to {} after {from}", change.to))
            }
            Detail::Finding { anomaly: Anomaly::UnknownState, value } => {
                (Kind::UnknownState, format!("reported the state {}", or_none(value.as_deref())))
            }
            Detail::Finding { anomaly: Anomaly::TenantMismatch, value } => {
                let owner = or_none(value.as_deref());
                let asker = or_none(record.event.caller.a2a_tenant.as_deref());
                (Kind::TenantMismatch, format!("a task of A2A tenant {owner} was shown under {asker}"))
            }
            Detail::Card { outcome: outcome @ (Verdict::Invalid | Verdict::Ambiguous), .. } => {
                (Kind::CardInvalid, format!("served a card that is {outcome}"))
            }
            _ => return None,
        };
        Some(Self::shown_by(record, kind, description))
    }
}

impl TaskHistory {
    /// Its defects, unknown states and the like.
    pub fn findings(&self) -> Vec<Finding> {
        let noted = self.notes.iter().map(|(position, note)| {
            let record = &self.timeline[*position];
            let (kind, description) = match note {
                Note::AskedWithoutExplanation => {
                    (Kind::AskedWithoutExplanation, "asked for authorization with no explanation")
                }
                Note::ResumedWithoutAuthorization => {
                    (Kind::ResumedWithoutAuthorization, "resumed with no authorization on record")
                }
            };
            Finding::shown_by(record, kind, description.to_owned())
        });
        let mut findings: Vec<_> = self.timeline.iter().filter_map(Finding::in_record).chain(noted).collect();
        findings.sort();
        findings
    }
}
