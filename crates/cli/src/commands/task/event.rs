//! One recorded event, for people and for programs.

use hopseal::a2a::replay::Recorded;
use hopseal::a2a::{Change, Detail, TaskState};
use hopseal::{BranchStatus, Event, Timestamp};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Shown<'a> {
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
    pub(crate) fn flat(record: &'a Recorded) -> Self {
        let (change, caller) = (change(record), &record.event.caller);
        Self {
            tenant: &record.tenant,
            agent: record.agent(),
            task_id: record.event.task_id.as_deref(),
            kind: kind(record),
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

fn change(record: &Recorded) -> Option<&Change> {
    match &record.event.detail {
        Detail::Transition(change) | Detail::Defect(change) => Some(change),
        _ => None,
    }
}

/// A replay may rule that a signer's transition is a defect, or no change at all.
fn kind(record: &Recorded) -> &str {
    match record.event.detail {
        Detail::Defect(_) => "defect",
        Detail::Request => "request",
        Detail::Finding { .. } => "finding",
        _ => record.raw.kind(),
    }
}

pub(crate) fn describe(record: &Recorded) -> String {
    let members = |keys: &[&str]| {
        let values: Vec<_> = keys.iter().filter_map(|key| record.raw.get(key)).map(ToString::to_string).collect();
        if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) }
    };
    let short = |state: TaskState| state.name().trim_start_matches("TASK_STATE_");
    match (change(record), &record.event.detail) {
        (Some(change), detail) => {
            let flag = if matches!(detail, Detail::Defect(_)) { "DEFECT: " } else { "" };
            let from = change.from.map(|from| format!("{} -> ", short(from))).unwrap_or_default();
            format!("{flag}{from}{}{}", short(change.to), members(&["trigger", "channel"]))
        }
        (_, Detail::Approval { inferred: true, .. }) => {
            format!("approval, inferred from a new credential{}", members(&["scope"]))
        }
        (_, Detail::Request) => format!("request{}", members(&["method"])),
        _ => {
            let keys =
                ["name", "incident", "reason", "anomaly", "value", "outcome", "kid", "scope", "to", "method", "code"];
            format!("{}{}", kind(record), members(&keys))
        }
    }
}

/// The principal, with how it is known where that is in doubt.
pub(crate) fn principal(record: &Recorded) -> String {
    let name = record.event.caller.principal.as_deref().unwrap_or("-");
    match record.raw.text("principal_basis") {
        Some(basis) if basis != "fingerprint" => format!("{name} ({basis})"),
        _ => name.to_owned(),
    }
}
