//! OCSF 1.3 events: API Activity for an accepted hop, and a Detection Finding for any other delivery.

use std::io::{self, Write};

use hopseal_core::{Reason, Verdict};
use serde_json::{Value, json};

use super::row::Row;

const API_ACTIVITY: u64 = 6003;
const DETECTION_FINDING: u64 = 2004;
const CREATE: u64 = 1;
const OTHER: u64 = 99;

pub(super) fn write(row: &Row<'_>, out: &mut dyn Write) -> io::Result<()> {
    let Row { trail, branch, delivery, event, .. } = row;
    let uid = format!("{}/{}", trail.root, delivery.number);
    let (class, activity, mut ocsf) = match delivery.decision.reason {
        None => (API_ACTIVITY, OTHER, api_activity(row)),
        Some(reason) => {
            let info = json!({"uid": uid, "title": reason, "desc": delivery.explanation, "types": [reason.verdict()]});
            let names = ("Findings", "Detection Finding", "Create");
            let finding = json!({"category_name": names.0, "class_name": names.1, "activity_name": names.2, "finding_info": info});
            (DETECTION_FINDING, CREATE, finding)
        }
    };
    let (severity_id, severity) = match (delivery.decision.reason, delivery.decision.verdict()) {
        (Some(Reason::Replay | Reason::Fork), _) => (4, "High"),
        (_, Verdict::Reject) => (3, "Medium"),
        (_, Verdict::Quarantine) => (2, "Low"),
        (_, Verdict::Accept) => (1, "Informational"),
    };
    let common = [
        ("category_uid", json!(class / 1000)),
        ("class_uid", json!(class)),
        ("activity_id", json!(activity)),
        ("type_uid", json!(class * 100 + activity)),
        ("severity_id", json!(severity_id)),
        ("severity", json!(severity)),
        ("time", json!(delivery.first_seen)),
        ("message", json!(delivery.explanation)),
        (
            "metadata",
            json!({
                "version": "1.3.0",
                "product": {"name": "Hopseal", "vendor_name": "Hopseal", "version": env!("CARGO_PKG_VERSION")},
                "uid": uid,
                "tenant_uid": trail.tenant,
                "correlation_uid": trail.root,
                "original_time": row.hop.claimed_time().to_string(),
            }),
        ),
        (
            "unmapped",
            json!({
                "record": row.index,
                "hash": delivery.hash,
                "branch": branch.branch,
                "branch_status": branch.status,
                "author": delivery.author,
                "kid": delivery.kid,
                "signature_checked": delivery.decision.signature_checked,
                "submitter": row.submitter,
                "event": event,
            }),
        ),
    ];
    common.into_iter().for_each(|(key, value)| ocsf[key] = value);
    serde_json::to_writer(&mut *out, &ocsf)?;
    out.write_all(b"\n")
}

fn api_activity(Row { delivery, event, .. }: &Row<'_>) -> Value {
    let mut activity = json!({
        "category_name": "Application Activity",
        "class_name": "API Activity",
        "activity_name": event.kind(),
        "actor": {"app_uid": delivery.author},
        "api": {"operation": event.kind()},
        "src_endpoint": {"uid": delivery.author},
    });
    if let Some(principal) = event.text("principal") {
        activity["actor"]["user"] = json!({"uid": principal});
    }
    if let Some(task) = event.text("task_id") {
        activity["resources"] = json!([{"type": "task", "uid": task}]);
    }
    activity
}
