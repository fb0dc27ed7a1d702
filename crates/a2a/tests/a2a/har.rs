//! Captures as users save them.

use std::io::Cursor;

use hopseal_a2a::har::{Capture, Gap};
use serde_json::{Value, json};

use crate::support::*;

fn counts(tallies: &std::collections::BTreeMap<Gap, hopseal_a2a::har::Tally>) -> Vec<(Gap, u64)> {
    tallies.iter().map(|(gap, tally)| (*gap, tally.count)).collect()
}

#[test]
fn a_bom_crlf_other_members_and_large_entries_change_nothing() {
    let filler = request(1, "GET", "https://cdn.example/a.js", None).reply(200, "x\"]}".repeat(1 << 19).into());
    let entries = [send(0).result(task("working", None)).0, filler.0, poll(10).result(task("failed", None)).0];
    let har = json!({"a": 12, "log": {"browser": {"entries": []}, "entries": entries, "pages": [{}]}});
    let text = format!("\u{feff}\r\n{har:#}\n\n").replace('\n', "\r\n");
    let mut log = Log::default();
    log.import(text.as_bytes());
    assert_eq!(log.story(), "working failed");
}

#[test]
fn what_is_skipped_or_missing_is_counted() {
    let todo = json!({"id": 7, "status": "done"});
    let entries = [
        request(0, "GET", "https://app.example/", None).reply(200, "<html>".into()),
        request(1, "GET", "https://app.example/api/tasks/7", None).reply(200, todo.clone()),
        request(2, "GET", "https://app.example/api/tasks/8", None).reply(401, json!({})),
        request(3, "POST", "https://app.example/log", Some(todo)).reply(200, json!({})),
        rpc(4, "tools/list", json!({})).at_url("https://mcp.example/").error(-32601, "no"),
        rpc(5, "tasks/get", json!({"taskId": "x"})).at_url("https://mcp.example/").error(-32602, "no"),
        request(6, "OPTIONS", "/message:send", None),
        request(7, "GET", "data:image/png;base64,AAAA", None).set("/response/content", json!({"text": "SURROGATE"})),
        request(8, "POST", "/lf.a2a.v1.A2AService/GetTask", None).header("content-type", "application/grpc"),
        Entry(json!(5)),
        send(9).set("/startedDateTime", "yesterday"),
        send(10).result(task("working", None)).set("/request/postData", Value::Null),
        poll(20).set("/response/status", 200),
        poll(30).set("/response", json!({"status": 0, "_error": "net::ERR_FAILED"})).set("/time", -1),
        poll(40).set("/response", json!({"status": 200, "content": {"text": "{\"result\": {"}})),
    ];
    let mut log = Log::default();
    log.import(String::from_utf8(har(entries)).unwrap().replace("SURROGATE", "\\ud800").as_bytes());
    assert_eq!(counts(&log.summary.skipped), [(Gap::Unrelated, 8), (Gap::Grpc, 1), (Gap::BrokenEntry, 2)]);
    let partly = [Gap::NoRequestBody, Gap::NoResponse, Gap::NoReplyBody, Gap::UnreadableReply];
    assert_eq!(counts(&log.summary.incomplete), partly.map(|gap| (gap, 1)));
    assert_eq!((log.summary.entries, log.summary.exchanges, log.summary.skipped[&Gap::Grpc].first_entry), (15, 4, 9));
    assert_eq!((log.story(), log.records.len()), ("working".into(), 1));
}

#[test]
fn a_broken_file_is_refused_with_its_cause_and_none_of_its_content() {
    let refusal = |bytes: &[u8]| Capture::open(Cursor::new(bytes)).err().unwrap().to_string();
    let whole = har([send(0).result(task("working", None))]);
    for end in 0..whole.len() {
        assert!(refusal(&whole[..end]).contains("cut short"), "{end}: {}", refusal(&whole[..end]));
    }
    for (bytes, cause) in [
        (&b"[]"[..], "isn't a HAR"),
        (br#"{"log": {}}"#, "isn't a HAR"),
        (br#"{"log": {"entries": [{"a": SECRET}]}}"#, "at byte 21"),
        (br#"{"log": {"entries": []}} {}"#, "more follows"),
        (b"\xff\xfe{\0", "UTF-16"),
        (b"\x1f\x8b\x08", "compressed"),
    ] {
        assert!(refusal(bytes).contains(cause) && !refusal(bytes).contains("SECRET"), "{}", refusal(bytes));
    }
}

#[test]
fn damage_anywhere_in_a_capture_causes_no_panic() {
    use rand::{RngExt, SeedableRng};
    let whole = std::fs::read(data("traffic/js-to-js-jsonrpc-auth-required.har")).unwrap();
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let mut imported = 0;
    for _ in 0..300 {
        let mut bytes = whole.clone();
        for _ in 0..4 {
            bytes[random.random_range(0..whole.len())] = b"9-e:/@% {}[]\xc3"[random.random_range(0..13)];
        }
        if Capture::open(Cursor::new(&bytes)).is_ok() {
            Log::default().import(&bytes);
            imported += 1;
        }
    }
    assert!(imported > 30);
}

#[test]
fn joined_captures_that_overlap_too_much_are_read_in_the_files_order() {
    let page = json!({"startedDateTime": time(0), "time": 900, "request": {"method": "GET", "url": "/"}});
    let blocking = [send(0).lasting(50).result(task("completed", None)), webhook(10, update("working", None))];
    let mut log = Log::default();
    log.import(&har(blocking.into_iter().chain(std::iter::repeat_n(Entry(page), 30_001))));
    assert_eq!((log.story(), log.summary.in_file_order), ("working completed".into(), true));
}

#[test]
fn numbers_may_have_a_point_or_be_text_and_an_odd_duration_loses_nothing() {
    let log = Log::of([
        send(0).stream(&[(1, task("submitted", None))]).set("/response/_chunks", json!([["1", 9.0]])),
        poll(10).result(task("working", None)).set("/response/status", 200.0).set("/time", "n/a"),
        poll(20).result(task("failed", None)).set("/response/status", "200").set("/timings", json!({"receive": "1"})),
    ]);
    assert_eq!((log.story(), log.summary.skipped.len()), ("submitted working failed".into(), 0));
}
