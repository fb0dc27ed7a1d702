//! One recorded event, for people.

use hopseal::a2a::replay::Recorded;
use hopseal::a2a::{Detail, TaskState};

pub(crate) fn describe(record: &Recorded) -> String {
    let members = |keys: &[&str]| {
        let values: Vec<_> = keys.iter().filter_map(|key| record.raw.get(key)).map(ToString::to_string).collect();
        if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) }
    };
    let short = |state: TaskState| state.name().trim_start_matches("TASK_STATE_");
    match (record.change(), &record.event.detail) {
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
            format!("{}{}", record.kind(), members(&keys))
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
