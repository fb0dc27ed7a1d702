//! One recorded event, for people.

use hopseal::Value;
use hopseal::a2a::TaskState;
use hopseal::a2a::replay::EventView;

pub(crate) fn describe(view: &EventView) -> String {
    let members = |keys: &[&str]| {
        let values: Vec<_> = keys.iter().filter_map(|key| view.event.get(key)).map(ToString::to_string).collect();
        if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) }
    };
    let short = |state: TaskState| state.name().trim_start_matches("TASK_STATE_");
    if let Some(to) = view.to {
        let flag = if view.kind == "defect" { "DEFECT: " } else { "" };
        let from = view.from.map(|from| format!("{} -> ", short(from))).unwrap_or_default();
        return format!("{flag}{from}{}{}", short(to), members(&["trigger", "channel"]));
    }
    match view.kind.as_str() {
        "approval" if view.event.get("inferred") == Some(&Value::Flag(true)) => {
            format!("approval, inferred from a new credential{}", members(&["scope"]))
        }
        "request" => format!("request{}", members(&["method"])),
        kind => {
            let keys =
                ["name", "incident", "reason", "anomaly", "value", "outcome", "kid", "scope", "to", "method", "code"];
            format!("{kind}{}", members(&keys))
        }
    }
}

/// The principal, with how it is known where that is in doubt.
pub(crate) fn principal(view: &EventView) -> String {
    let name = view.principal.as_deref().unwrap_or("-");
    match view.event.text("principal_basis") {
        Some(basis) if basis != "fingerprint" => format!("{name} ({basis})"),
        _ => name.to_owned(),
    }
}
