//! Traffic between the official SDKs.

use std::path::Path;

use hopseal_a2a::TaskState;
use hopseal_a2a::replay::{self, LinkBasis, Relation};
use serde_json::{Value, json};

use crate::support::*;

fn imported(har: &Value) -> Log {
    let mut log = Log::default();
    log.import(&serde_json::to_vec_pretty(har).unwrap());
    log
}

fn recording(name: &str) -> (Log, Value) {
    let file = |suffix| read_json(data(&format!("traffic/{name}.{suffix}")));
    (imported(&file("har")), file("expected.json"))
}

fn check(name: &str, log: &Log, expected: &Value) {
    let tasks = expected["tasks"].as_array().unwrap();
    for task in tasks {
        let lists = [&task["visibleStates"], &task["setBySdk"]];
        let names = lists.into_iter().flat_map(|list| list.as_array().unwrap());
        let mut states: Vec<TaskState> = names.map(|name| name.as_str().unwrap().parse().unwrap()).collect();
        states.dedup();
        let history = log.task(task["taskId"].as_str().unwrap());
        assert_eq!(history.states(), states, "{name}");
        assert_eq!(history.agent, expected["agents"][task["agent"].as_str().unwrap()]["origin"], "{name}");
        assert_eq!(history.context_id(), task["contextId"].as_str(), "{name}");
        let first = &history.transitions().next().unwrap().0.event.caller;
        assert_eq!(first.traceparent.as_deref(), task["traceparent"].as_str(), "{name}");
        assert_eq!(first.a2a_tenant.as_deref(), task["tenant"].as_str(), "{name}");
        assert!(history.transitions().all(|(record, _)| record.event.caller.principal.is_some()), "{name}");
        assert_eq!(json!(history.references()), task["referenceTaskIdsReceived"], "{name}");
    }
    let replayed = replay::tasks(log.records.clone());
    assert_eq!(replayed.iter().filter(|task| !task.states().is_empty()).count(), tasks.len(), "{name}");
    let changes: usize = replayed.iter().map(|task| task.states().len()).sum();
    assert_eq!(log.show("transition", &[]).len(), changes, "{name}: one record a change");
    let mut findings = log.finding_kinds();
    findings.retain(|kind| kind != "resumed_without_authorization" || !name.contains("auth-required"));
    findings.retain(|kind| kind != "tenant_mismatch" || !(name.starts_with("py1") && name.contains("tenant")));
    assert_eq!(findings, [""; 0], "{name}");
    for secret in expected["mustNotLeak"].as_array().unwrap() {
        assert!(!log.text().contains(secret.as_str().unwrap()), "{name}: {secret}");
    }
    assert_eq!(log.summary.exchanges, expected["entries"], "{name}: {:?}", log.summary);
}

/// As mitmproxy saves it: in order of ending, with no times for a stream's events, and in base64.
fn as_a_proxy_saves_it(mut har: Value) -> Value {
    let entries = har["log"]["entries"].as_array_mut().unwrap();
    entries.reverse();
    for entry in entries {
        entry["response"].as_object_mut().unwrap().retain(|key, _| !key.starts_with('_'));
        let content = &mut entry["response"]["content"];
        content["text"] = base64_simd::STANDARD.encode_to_string(content["text"].as_str().unwrap_or_default()).into();
        content["encoding"] = "base64".into();
        for side in ["request", "response"] {
            for header in entry[side]["headers"].as_array_mut().unwrap() {
                header["name"] = header["name"].as_str().unwrap().to_lowercase().into();
            }
        }
    }
    har
}

fn check_folder(folder: &Path) -> usize {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let captures: Vec<_> = paths.filter(|path| path.extension().unwrap() == "har").collect();
    for path in &captures {
        let name = path.file_name().unwrap().to_str().unwrap();
        let (har, expected) = (read_json(path.clone()), read_json(path.with_extension("expected.json")));
        let mut log = imported(&har);
        check(name, &log, &expected);
        assert!(log.summary.incomplete.is_empty(), "{name}: {:?}", log.summary);

        let first = log.text();
        log.records.clear();
        log.import(&serde_json::to_vec_pretty(&har).unwrap());
        assert_eq!(log.text(), first, "{name}: a second import differs");
        check(&format!("{name} from a proxy"), &imported(&as_a_proxy_saves_it(har)), &expected);
    }
    captures.len()
}

#[test]
fn tasks_are_rebuilt_and_nothing_leaks() {
    assert_eq!(check_folder(&data("traffic")), 6);
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_tasks_are_rebuilt_and_nothing_leaks() {
    assert!(check_folder(&shared("traffic")) > 80);
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_errors_read_alike_in_every_version_and_binding() {
    for sdk in ["js", "py1", "py03"] {
        for binding in ["jsonrpc", "rest"] {
            check_errors(&imported(&read_json(shared(&format!("traffic/{sdk}-to-{sdk}-{binding}-errors.har")))));
        }
    }
}

fn check_errors(log: &Log) {
    let refusals = [
        "SendMessage task_over",
        "SendStreamingMessage task_over",
        "SubscribeToTask task_over",
        "CancelTask task_over",
        "GetTask task_not_found",
    ];
    assert_eq!(log.show("refused", &["method", "reason"]), refusals);
    assert_eq!(log.show("security", &["incident", "authorization"]), ["authentication_failed unauthenticated"]);
}

#[test]
fn version_03_refusals_are_recognised() {
    check_errors(&recording("py03-to-py03-rest-errors").0);
}

#[test]
fn the_error_that_ends_a_resumed_tasks_first_stream_is_no_refusal() {
    let (log, _) = recording("js-to-js-jsonrpc-auth-required");
    assert!(log.show("refused", &[]).is_empty());
    assert_eq!(log.show("error", &["code"]), ["-32004"]);
    assert_eq!(log.show("transition", &["trigger"]), ["message", "agent", "auth_challenge", "message", "agent"]);
    assert_eq!(log.finding_kinds(), ["resumed_without_authorization"]);
}

#[test]
fn a_task_shown_under_another_tenant_is_a_finding() {
    let (log, _) = recording("py1-to-py1-rest-tenant");
    assert_eq!(log.show("finding", &["anomaly", "value", "a2a_tenant"]), ["tenant_mismatch acme globex"]);
}

#[test]
fn a_diamond_is_linked_by_its_references() {
    let (log, expected) = recording("js-to-py1_js_py1_js-rest-diamond");
    let id = |nth: usize| expected["tasks"][nth]["taskId"].as_str().unwrap();
    let links = log.task(id(1)).links;
    let found: Vec<_> = links.iter().map(|link| (link.relation, link.basis, &*link.task_id)).collect();
    let (before, after) =
        ((Relation::Before, LinkBasis::Reference, id(0)), (Relation::After, LinkBasis::Reference, id(4)));
    assert_eq!(found[..2], [before, after]);
    assert_eq!(found[2..].iter().map(|link| link.0).collect::<Vec<_>>(), [Relation::Related; 2]);
    assert!(links.iter().all(|link| link.inferred));
}
