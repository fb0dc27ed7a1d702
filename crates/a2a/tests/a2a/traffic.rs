//! Routes, attribution, refusals, security events and artifacts.

use hopseal_a2a::wire::{Call, Replies, Request};
use hopseal_a2a::{Basis, MemoryKeys, Observer, Principal, Redactor};
use hopseal_core::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

fn card(base: &str, interface: &str) -> Entry {
    let card = json!({"name": "a", "supportedInterfaces": [{"url": interface}]});
    request(0, "GET", &format!("{base}/.well-known/agent-card.json"), None).reply(200, card)
}

#[test]
fn every_route_of_every_server_is_read() {
    for (method, path, operation) in [
        ("POST", "/a2a/v1/tasks/t:cancel", "CancelTask"),
        ("POST", "/tasks/t%3Acancel", "CancelTask"),
        ("POST", "/t%61sks/%74%3acancel", "CancelTask"),
        ("POST", "/Tasks/t:CANCEL", "CancelTask"),
        ("POST", "/message%3asend", "SendMessage"),
        ("POST", "/tasks/t/cancel", "CancelTask"),
        ("GET", "/tasks/t:subscribe", "SubscribeToTask"),
        ("POST", "/tasks/t/subscribe", "SubscribeToTask"),
        ("GET", "/acme/tasks/t?historyLength=2", "GetTask"),
        ("POST", "/message/send", "SendMessage"),
        ("POST", "/message/stream/", "SendStreamingMessage"),
        ("POST", "/tasks/t/push-configs", "CreateTaskPushNotificationConfig"),
        ("GET", "/tasks/t/pushNotificationConfigs", "ListTaskPushNotificationConfigs"),
        ("GET", "/tasks/t/pushNotificationConfigs/1", "GetTaskPushNotificationConfig"),
        ("DELETE", "/tasks/t/pushNotificationConfigs/1", "DeleteTaskPushNotificationConfig"),
        ("GET", "/v1/card", "GetExtendedAgentCard"),
    ] {
        let log = Log::of([request(0, method, path, None).header("a2a-version", "0.3").reply(403, json!({}))]);
        let task_id = if path.contains("sks/") { "t" } else { "-" };
        let expected = format!("{operation} {task_id} {AGENT} denied");
        assert_eq!(log.show("security", &["method", "task_id", "agent", "authorization"]), [expected]);
    }
}

#[test]
fn snake_case_and_enum_numbers_are_read() {
    let asked = json!({"task": {"id": "t", "context_id": "c", "status": {"state": 6}}});
    let resumed = json!({"message": {"task_id": "t", "role": 1, "reference_task_ids": ["s"], "parts": []}});
    let done = json!({"status_update": {"task_id": "t", "status": {"state": 3}}});
    let log = Log::of([send(0).result(asked), rpc(10, "SendStreamingMessage", resumed).stream(&[(1, done)])]);
    assert_eq!(log.story(), "input-required completed");
    assert_eq!(log.show("transition", &["context_id", "trigger"]), ["c message"; 2]);
    assert_eq!(log.show("reference", &["task_id", "to"]), ["t s"]);
}

#[test]
fn a_change_is_put_down_to_whoever_caused_it_not_whoever_saw_it() {
    let events = [(1, update("submitted", None)), (40, update("canceled", None))];
    let cancel = |at| rpc(at, "CancelTask", json!({"id": "t"}));
    let log = Log::of([
        rpc(0, "SendStreamingMessage", message(None)).by("owner").stream(&events),
        poll(10).by("watcher").result(task("working", None)),
        cancel(20).by("stranger").reply(403, json!({})),
        cancel(35).by("admin").lasting(10).result(task("canceled", None)),
    ]);
    let task = log.task("t");
    let line = |record: &hopseal_a2a::replay::Recorded| {
        let keys = ["type", "principal", "trigger", "method", "authorization"];
        keys.map(|key| record.raw.text(key).unwrap_or("-")).join(" ")
    };
    let expected = [
        "transition owner message SendStreamingMessage allowed",
        "transition owner agent - allowed",
        "request watcher - GetTask allowed",
        "security stranger - CancelTask denied",
        "transition admin cancel - -",
        "request admin - CancelTask allowed",
    ];
    assert_eq!(task.timeline.iter().map(line).collect::<Vec<_>>(), expected);
}

#[test]
fn a_message_to_a_finished_task_is_refused_even_if_the_capture_missed_the_task() {
    for entry in [resume(0).error(-32004, "no"), resume(0).error(-32602, "Task t is in terminal state: failed")] {
        assert_eq!(Log::of([entry]).show("refused", &["task_id", "reason"]), ["t task_over"]);
    }
    let log = Log::of([send(0).result(task("working", None)), resume(10).error(-32004, "busy")]);
    assert_eq!(log.show("refused", &["reason"]), ["unsupported"]);
}

#[test]
fn malformed_requests_are_security_events() {
    let broken = || send(10).set("/request/postData/text", "{\"jsonrpc\": ");
    let known = || send(0).result(task("working", None));
    for entries in [
        vec![broken().error(-32700, "parse error")],
        vec![known(), broken().reply(400, json!("bad"))],
        vec![known(), rpc(10, "Explode", json!({})).error(-32601, "no such method")],
        vec![known(), request(10, "POST", "/rpc", Some(json!([{}, {}]))).error(-32600, "no batches")],
        vec![rpc(0, "SendMessage", json!({})).error(-32602, "no message")],
        vec![request(0, "POST", "/message:send", Some(json!({"message": 5}))).reply(400, json!({}))],
    ] {
        assert_eq!(Log::of(entries).show("security", &["incident"]), ["malformed_request"]);
    }
}

#[test]
fn an_artifact_is_recorded_once_whatever_its_spelling_and_each_piece_of_one_is() {
    let with = |state: &str, part: Value| {
        let mut task = task(state, None);
        task["artifacts"] = json!([{"artifactId": "a", "name": "Flight plan", "parts": [part]}]);
        task
    };
    let piece = json!({"artifactUpdate": {"taskId": "t", "append": true, "artifact": {"artifactId": "b", "parts": [{"text": "la"}]}}});
    let log = Log::of([
        send(0).result(with("working", json!({"raw": "AAAA", "mediaType": "x/y"}))),
        poll(10).result(with("working", json!({"kind": "file", "file": {"bytes": "AAAA"}}))),
        rpc(20, "SubscribeToTask", json!({"id": "t"})).stream(&[(1, piece.clone()), (2, piece.clone())]),
        webhook(30, piece),
    ]);
    assert_eq!(log.show("artifact", &["artifact_id", "name", "append"]), ["a Flight plan -", "b - true", "b - true"]);
}

#[test]
fn a_direct_message_is_an_action_and_an_unanswered_message_a_request() {
    let answer = json!({"message": {"contextId": "c", "parts": [{"text": "hi"}]}});
    let log = Log::of([send(0).result(answer), send(10).set("/response/status", 0)]);
    assert_eq!(log.show("action", &["name", "context_id", "method"]), ["message c SendMessage"]);
    assert_eq!(log.show("request", &["method", "authorization"]), ["SendMessage -"]);
}

#[test]
fn cards_tell_agents_on_one_host_apart_but_claim_no_other_host() {
    let log = Log::of([
        card("https://h.example/a", "https://h.example/x/rpc"),
        card("https://h.example/b", "https://agent.example/rpc"),
        send(10).at_url("https://H.example:443/x/rpc").result(task_with_id("one", "working")),
        send(20).result(task_with_id("two", "working")),
    ]);
    assert_eq!(log.show("transition", &["agent"]), ["https://h.example/a", AGENT]);
}

#[test]
fn the_paths_tenant_wins_and_v1_is_a_tenant_only_in_version_1() {
    let mut body = message(None);
    body["tenant"] = "body".into();
    let sent = |at, path, id| request(at, "POST", path, Some(body.clone())).reply(200, task_with_id(id, "working"));
    let log = Log::of([
        card(AGENT, AGENT),
        sent(10, "/path/message:send", "a"),
        sent(20, "/v1/message:send", "b").header("A2A-Version", "1.0"),
        sent(30, "/v1/message:send", "c"),
    ]);
    assert_eq!(log.show("transition", &["a2a_tenant"]), ["path", "v1", "body"]);
}

#[test]
fn many_references_are_all_kept() {
    let ids: Vec<_> = (0..100).map(|nth| format!("{nth:036}")).collect();
    let params = json!({"message": {"parts": [], "referenceTaskIds": ids}});
    let task = Log::of([rpc(0, "SendMessage", params).result(task("working", None))]).task("t");
    assert_eq!(task.references().into_iter().collect::<Vec<_>>(), ids);
}

#[test]
fn a_live_stream_yields_each_event_as_soon_as_its_last_byte_is_in() {
    let (keys, now) = (MemoryKeys::default(), Timestamp::default());
    let redactor = Redactor::new(&keys, "acme");
    let body = message(None).to_string();
    let request = Request::new("POST", "http://127.0.0.1:1/message:stream", &[], body.as_bytes())
        .agent("billing")
        .principal(Principal::service("shop").known_by(Basis::Verified));
    let mut observer = Observer::default();
    let mut exchange = observer.start(Call::read(&request, &redactor).unwrap(), now);
    assert_eq!(exchange.request_event().to_event().text("principal_basis"), Some("verified"));

    let mut replies = Replies::new(200, "text/event-stream; charset=utf-8");
    for state in ["TASK_STATE_WORKING", "TASK_STATE_COMPLETED"] {
        for byte in format!(": ping\r\ndata: {}\r\n\r\n", update(state, None)).bytes() {
            replies.push(&[byte], &redactor).into_iter().for_each(|reply| observer.observe(&mut exchange, reply, now));
        }
        let [event] = exchange.take_events().try_into().unwrap();
        assert_eq!((event.to_event().text("to"), event.agent.as_deref()), (Some(state), Some("billing")));
    }
    assert!(replies.finish(&redactor).is_empty());
    assert!(observer.finish(exchange, now).is_empty());
}

#[test]
fn an_id_in_a_path_keeps_its_case_and_is_decoded_once() {
    let log = Log::of([request(0, "POST", "/TASKS/Ab%2Fc%2541%C3%A9:cancel", None).reply(403, json!({}))]);
    assert_eq!(log.show("security", &["task_id"]), ["Ab/c%41é"]);
}

#[test]
fn a_method_in_the_body_cannot_disguise_a_rest_request() {
    let disguised = Entry(message(None)).set("/method", "GetTask").set("/params", json!({"id": "other"})).0;
    let log = Log::of(
        [
            request(0, "POST", "/tasks/t:cancel", Some(disguised.clone())),
            request(10, "POST", "/message:send", Some(disguised)),
            poll(20).at_url(&format!("{AGENT}/message/send")),
        ]
        .map(|entry| entry.reply(403, json!({}))),
    );
    assert_eq!(log.show("security", &["method", "task_id"]), ["CancelTask t", "SendMessage -", "GetTask t"]);
}

#[test]
fn a_few_webhooks_cannot_park_more_tasks_than_the_observer_holds() {
    let keys = MemoryKeys::default();
    let mut observer = Observer::default();
    for (ids, given_up) in [(0..10_000, 0), (10_000..20_100, 100)] {
        let tasks: Vec<_> = ids.map(|id| task_with_id(&id.to_string(), "working")).collect();
        let body = json!({ "tasks": tasks }).to_string();
        let request = Request::new("POST", "https://client.example/hook", &[], body.as_bytes());
        let call = Call::read(&request, &Redactor::new(&keys, "acme")).unwrap();
        assert_eq!(observer.start(call, Timestamp::default()).take_events().len(), given_up);
    }
}

#[test]
fn nothing_that_a_caller_puts_in_its_metadata_keeps_an_exchange_from_being_read() {
    for odd in
        [r#"{"$serde_json::private::RawValue": "1"}"#, r#"{"\ud800": 1e999}"#, &("[".repeat(999) + &"]".repeat(999))]
    {
        let text = |body: Value| body.to_string().replace(r#""ODD""#, odd).replace("ODD", r"\ud800");
        let sent = Entry(message(None)).set("/message/metadata", "ODD").set("/ODD_", 1).0;
        let answer = Entry(task("working", None)).set("/history", json!([sent["message"]])).set("/metadata", "ODD").0;
        let entry = request(0, "POST", "/message:send", Some(json!({}))).reply(200, json!({}));
        let log =
            Log::of([entry.set("/request/postData/text", text(sent)).set("/response/content/text", text(answer))]);
        assert_eq!(log.show("transition", &["to", "method"]), ["TASK_STATE_WORKING SendMessage"], "{odd}");
        assert_ne!(log.show("transition", &["input_digest"]), ["-"]);
    }
}
