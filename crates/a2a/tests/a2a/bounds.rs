//! Input of tiny members, events and entries, which takes far less to send than to hold.

use std::io::Cursor;

use hopseal_a2a::card::{self, KeySet};
use hopseal_a2a::har::{Capture, Gap};
use hopseal_a2a::replay::ReportedTask;
use hopseal_a2a::wire::Reply;
use hopseal_a2a::{MemoryKeys, Observer, Redactor};
use hopseal_core::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

fn streaming(text: String) -> Entry {
    let content = json!({"mimeType": "text/event-stream", "text": text});
    send(0).set("/response/status", 200).set("/response/content", content).lasting(100)
}

fn with_artifacts(count: usize) -> Value {
    let mut task = task("working", None);
    task["artifacts"] = vec![json!({}); count].into();
    task
}

fn gaps(log: &Log) -> Vec<Gap> {
    log.summary.incomplete.keys().copied().collect()
}

#[test]
fn the_digested_form_of_parts_and_metadata_is_fixed() {
    let body = r#"{"metadata": {"b": 1.0, "a": "\u0041"}, "parts": [
        {"text": "a\/b"}, {"data": {"z": [1e21, -0], "y": null}}, {"file": {"uri": "u"}}, 7, {"data": {"k": 1, "k": 2}}]}"#;
    let parts =
        r#"[{"text":"a/b"},{"data":{"y":null,"z":[1e+21,0]}},{"url":"u"},{"part":7},{"data":{"k": 1, "k": 2}}]"#;
    assert_eq!(digested_parts(body.as_bytes()), [body, parts, r#"{"a":"A","b":1}"#].map(str::as_bytes));
}

#[test]
fn states_are_found_among_many_tiny_events() {
    let noise = "data:1\n\ndata:{}\n\n".repeat(5000);
    let [first, last] = ["working", "completed"].map(|state| format!("data: {}\n\n", update(state, None)));
    let log = Log::of([streaming(format!("{noise}{first}{noise}{last}{noise}"))]);
    assert_eq!(log.story(), "working completed");
    assert_eq!(gaps(&log), [Gap::UnreadableReply]);
}

#[test]
fn long_streams_that_overlap_are_played_in_order_of_arrival() {
    let stream = |id: &str, offset: u64| {
        let piece = |nth: u64| json!({"artifactUpdate": {"taskId": id, "artifact": {"artifactId": nth}}});
        send(0).stream(&Vec::from_iter((0..500).map(|nth| (2 * nth + offset, piece(nth)))))
    };
    let log = Log::of([stream("even", 0), stream("odd", 1)]);
    let start = 1_800_000_000_000_u64;
    let even = (0..500).map(|nth| format!("even {nth} {}", start + 2 * nth));
    let odd = (0..500).map(|nth| format!("odd {nth} {}", start + 2 * nth + 1));
    assert_eq!(log.show("artifact", &["task_id", "artifact_id", "observed_at"]), Vec::from_iter(even.chain(odd)));
}

#[test]
fn an_exchange_with_very_many_events_is_given_in_several_trails() {
    let keys = MemoryKeys::default();
    let redactor = Redactor::new(&keys, "acme");
    let har = har([streaming("data:{\"error\":{}}\n\n".repeat(17_000))]);
    let mut playback = Capture::open(Cursor::new(har)).unwrap().play(Observer::default(), &redactor);
    let trails: Vec<_> = std::iter::from_fn(|| playback.next_exchange().unwrap()).collect();
    assert_eq!(Vec::from_iter(trails.iter().map(Vec::len)), [16_384, 616]);
    assert!(trails.iter().all(|events| events[0].capture.is_some()));
    assert_eq!(playback.summary().exchanges, 1);
}

#[test]
fn a_message_is_read_up_to_its_limit_of_tasks_and_artifacts_and_says_so() {
    let keys = MemoryKeys::default();
    let redactor = Redactor::new(&keys, "acme");
    for (artifacts, is_truncated) in [(16_383, false), (16_384, true)] {
        let body = with_artifacts(artifacts).to_string();
        let reply = Reply::whole(200, body.as_bytes(), &redactor);
        assert_eq!((reply.records(), reply.is_truncated()), (16_384, is_truncated));
        assert_eq!(ReportedTask::read(body.as_bytes(), &redactor).is_err(), is_truncated);
    }
    for entry in [send(0).result(with_artifacts(16_384)), webhook(0, with_artifacts(16_384))] {
        let log = Log::of([entry]);
        assert_eq!(log.story(), "working");
        assert_eq!(gaps(&log), [Gap::TooManyItems]);
    }
}

#[test]
fn webhooks_that_wait_for_their_sender_are_given_up_when_they_hold_too_many_artifacts() {
    let waiting = (0..7).map(|at| webhook(at, with_artifacts(15_000)));
    let log = Log::of(waiting.chain([poll(100).result(task("working", None))]));
    assert_eq!(log.show("artifact", &["agent"]), ["unknown"]);
}

#[test]
fn headers_past_their_limit_are_skipped() {
    let principals = |filler: usize| {
        let entry = send(0).set("/request/headers", vec![json!({"name": "x", "value": ""}); filler]);
        Log::of([entry.by("billing").result(task("working", None))]).show("transition", &["principal"])
    };
    assert_eq!(principals(9_999), ["billing"]);
    assert_eq!(principals(10_000), ["-"]);
}

#[test]
fn a_card_of_very_many_values_is_invalid() {
    let check = |zeros: usize| {
        let card = json!({"skills": vec![0; zeros]}).to_string();
        card::verify(card.as_bytes(), &KeySet::default(), Timestamp::default())
    };
    assert_eq!(check(49_998).verdict, card::Verdict::Unsigned);
    assert_eq!(check(49_999).verdict, card::Verdict::Invalid);
    assert!(check(49_999).explanation.unwrap().contains("more than 50000 JSON values"));
}
