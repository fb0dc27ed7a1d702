//! Events and tasks as the binary and the service show them to programs.

use hopseal_core::{BranchStatus, Event, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Recorded, TaskHistory};
use crate::{Change, Detail, TaskState};

#[derive(Serialize)]
struct Shown<'a> {
    tenant: &'a str,
    agent: &'a str,
    task_id: Option<&'a str>,
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<TaskState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<TaskState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trigger: Option<&'a str>,
    principal: Option<&'a str>,
    traceparent: Option<&'a str>,
    at: Timestamp,
    stored_at: Timestamp,
    signed_by: &'a str,
    trail: &'a str,
    branch: &'a str,
    provenance: BranchStatus,
    hash: &'a str,
    /// As it was signed.
    event: &'a Event,
}

impl<'a> Shown<'a> {
    fn flat(record: &'a Recorded) -> Self {
        let (change, caller) = (record.change(), &record.event.caller);
        Self {
            tenant: &record.tenant,
            agent: record.agent(),
            task_id: record.event.task_id.as_deref(),
            kind: record.kind(),
            from: change.and_then(|change| change.from),
            to: change.map(|change| change.to),
            trigger: change.and_then(|change| change.trigger.as_deref()),
            principal: caller.principal.as_deref(),
            traceparent: caller.traceparent.as_deref(),
            at: record.at(),
            stored_at: record.stored_at,
            signed_by: &record.signer,
            trail: &record.trail,
            branch: &record.branch,
            provenance: record.provenance,
            hash: &record.hop,
            event: &record.raw,
        }
    }
}

impl Recorded {
    /// Its change of state, if it is a transition or a defect.
    pub fn change(&self) -> Option<&Change> {
        match &self.event.detail {
            Detail::Transition(change) | Detail::Defect(change) => Some(change),
            _ => None,
        }
    }

    /// Its type. A replay may rule that a signer's transition is a defect, or no change at all.
    pub fn kind(&self) -> &str {
        match self.event.detail {
            Detail::Defect(_) => "defect",
            Detail::Request => "request",
            Detail::Finding { .. } => "finding",
            _ => self.raw.kind(),
        }
    }
}

impl Serialize for Recorded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Shown::flat(self).serialize(serializer)
    }
}

impl TaskHistory {
    /// All that is known of it. `is_imported` says that the instance itself signed it, from a capture.
    pub fn to_json(&self, is_imported: bool) -> serde_json::Value {
        json!({
            "task_id": self.task_id,
            "tenant": self.tenant,
            "agent": self.agent,
            "context_id": self.context_id(),
            "attested_by": self.attested_by,
            "imported": is_imported,
            "signed_by_agent": self.attested_by == self.agent,
            "provenance": self.provenance(),
            "states": self.states(),
            "transitions": self.transitions().map(|(record, _)| record).collect::<Vec<_>>(),
            "defects": self.defects().map(|(record, _)| record).collect::<Vec<_>>(),
            "timeline": self.timeline,
            "findings": self.findings(),
            "links": self.links,
        })
    }
}
