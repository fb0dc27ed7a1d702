//! Histories from several sources, an agent's own reports, and comparison.

use hopseal_a2a::TaskState::*;
use hopseal_a2a::replay::{LinkBasis, Relation, ReportedTask};
use hopseal_a2a::{Observer, Principal, Redactor, Report, Trigger};
use hopseal_core::{Event, Timestamp};
use serde_json::{Value, json};

use crate::support::*;

fn reported(reports: &[Report<'_>]) -> Log {
    let (mut log, mut observer) = (Log::default(), Observer::default());
    for report in reports {
        let events = observer.report("billing", report, &Redactor::new(&log.keys, "acme"), Timestamp::default());
        log.add("billing", events);
    }
    log
}

fn transition(task_id: &str, to: &str) -> Event {
    Event::new("transition").with("task_id", task_id).with("to", to)
}

#[test]
fn a_task_is_whole_across_captures_in_any_order_and_overlap() {
    let first = [send(0).result(task("submitted", Some(1))), poll(10).result(task("working", Some(8)))];
    let second = [poll(20).result(task("working", Some(8))), poll(30).result(task("completed", Some(28)))];
    let late = [webhook(40, update("working", Some(8))), poll(50).result(task("completed", Some(28)))];
    let overlapping = [first[1].clone(), second[0].clone(), second[1].clone()];
    let mut log = Log::default();
    [har(late), har(second), har(first), har(overlapping)].iter().for_each(|capture| log.import(capture));
    assert_eq!((log.story(), log.finding_kinds()), ("submitted working completed".into(), vec![]));

    log.import(&har([poll(60).result(task("working", Some(58)))]));
    assert_eq!(
        (log.story(), log.finding_kinds()),
        ("submitted working completed !working".into(), vec!["defect".into()])
    );
}

#[test]
fn other_signers_hops_are_replayed_and_linked_by_branch() {
    let mut log = Log::default();
    log.add_raw("a", "second", "main", 50, transition("t", "completed").with("channel", "fax"));
    log.add_raw("a", "first", "main", 20, transition("t", "TASK_STATE_SUBMITTED"));
    log.add_raw("a", "first", "main", 10, transition("t", "working").with("trigger", "whim"));
    log.add_raw("b", "first", "main/x", 30, transition("u", "TASK_STATE_CANCELLED"));
    log.add_raw("b", "first", "main/x", 31, transition("u", "working"));
    log.add_raw("b", "first", "main/x", 32, transition("u", "paused"));
    assert_eq!(log.story(), "submitted working completed");
    let [link] = log.task("t").links.try_into().unwrap();
    assert_eq!(
        (link.relation, link.basis, link.inferred, &*link.agent),
        (Relation::After, LinkBasis::Branch, false, "b")
    );
    assert_eq!(log.finding_kinds(), ["defect", "unknown_state"]);
}

#[test]
fn one_signer_cannot_rewrite_anothers_account() {
    let mut log = Log::default();
    log.add_raw("a", "1", "main", 1, transition("t", "working"));
    log.add_raw("m", "2", "main", 2, transition("t", "failed").with("agent", "a"));
    log.add_raw("a", "1", "main", 3, transition("t", "completed"));
    let accounts: Vec<_> = log.tasks("t").iter().map(|task| (task.attested_by.clone(), task.states())).collect();
    assert_eq!(accounts, [("a".into(), vec![Working, Completed]), ("m".into(), vec![Failed])]);
}

#[test]
fn an_agent_reports_every_state_and_an_approval_serves_once() {
    let state = |state| Report::state("t", state, Trigger::Agent);
    let log = reported(&[
        Report::state("t", Submitted, Trigger::Message).context("c").by(Principal::service("shop")),
        state(AuthRequired).body(b"a manager must approve"),
        Report::approval("t", Principal::person("zoe@example.com"), "payments:write", b"code 5521"),
        state(Working),
        state(Working),
        Report::action("t", "charge_card").body(b"4111"),
        state(AuthRequired),
        state(Completed),
        state(Working),
    ]);
    assert_eq!(log.story(), "submitted auth-required working auth-required completed !working");
    assert_eq!(log.show("transition", &["principal", "context_id"]), ["shop c"; 5]);
    assert_eq!(log.show("action", &["name", "principal"]), ["charge_card shop"]);
    assert!(log.show("approval", &["scope", "principal"])[0].starts_with("payments:write pseudonym:"));
    assert_eq!(log.finding_kinds(), ["defect", "asked_without_explanation", "resumed_without_authorization"]);
}

#[test]
fn an_observer_picks_a_task_up_after_a_restart() {
    let mut log = reported(&[Report::state("t", Completed, Trigger::Agent)]);
    let (redactor, mut observer) = (Redactor::new(&log.keys, "acme"), Observer::default());
    let (agent, id) = (redactor.id("billing"), redactor.id("t"));
    assert!(!observer.knows(&agent, &id));
    observer.recall(&agent, &id, log.records.iter().map(|record| &record.event));
    let events =
        observer.report("billing", &Report::state("t", Working, Trigger::Agent), &redactor, Timestamp::default());
    log.add("billing", events);
    assert_eq!(log.show("defect", &["from", "seq"]), ["TASK_STATE_COMPLETED 1"]);
}

#[test]
fn a_request_for_authorization_is_linked_upstream_and_a_new_credential_is_its_approval() {
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let downstream = send(10).at_url("https://bank.example/rpc").header("traceparent", trace);
    let log = Log::of([
        send(0).by("shop").header("traceparent", trace).lasting(30).result(task("auth-required", None)),
        downstream.result(task_with_id("d", "auth-required")),
        resume(50).by("manager").result(task("completed", None)),
    ]);
    for (id, relation) in [("t", Relation::After), ("d", Relation::Before)] {
        let [link] = log.task(id).links.try_into().unwrap();
        assert_eq!((link.relation, link.passes_auth_upstream), (relation, true));
    }
    assert_eq!(log.show("approval", &["principal", "inferred"]), ["manager true"]);
    assert_eq!(log.finding_kinds(), ["asked_without_explanation"; 2]);
}

#[test]
fn a_reported_task_is_compared_with_the_record() {
    let mut done = task("TASK_STATE_COMPLETED", Some(3));
    done["artifacts"] = json!([{"artifactId": "a", "parts": [{"text": "paid 10"}]}]);
    let log = Log::of([send(0).result(done.clone())]);
    let redactor = Redactor::new(&log.keys, "acme");
    let differences = |pointer: &str, value: Value| {
        let body = Entry(done.clone()).set(pointer, value).0.to_string();
        let found = log.task("t").differences(&ReportedTask::read(body.as_bytes(), &redactor).unwrap());
        found.into_iter().map(|difference| difference.about).collect::<Vec<_>>()
    };
    assert_eq!(differences("/status/state", "completed".into()), [""; 0]);
    assert_eq!(differences("/artifacts", Value::Null), [""; 0]);
    assert_eq!(differences("/status/state", "failed".into()), ["state"]);
    assert_eq!(differences("/status/timestamp", time(900).into()), ["timestamp"]);
    assert_eq!(differences("/contextId", "other".into()), ["context_id"]);
    assert_eq!(differences("/artifacts/0/parts/0/text", "paid 99".into()), ["artifact a"]);
    assert_eq!(differences("/artifacts/0/artifactId", "b".into()), ["artifact a", "artifact b"]);
    assert!(ReportedTask::read(b"{}", &redactor).is_err());
}
