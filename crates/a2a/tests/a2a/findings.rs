//! Bursts and stripped cards.

use hopseal_a2a::findings::{Rate, Review, Thresholds};
use hopseal_core::Event;
use serde_json::json;

use crate::support::*;

fn bursts(log: &Log, rate: &str) -> Vec<String> {
    let rate: Rate = rate.parse().unwrap();
    let findings = log.findings(&Thresholds { creations: rate, cancellations: rate, authentication_failures: rate });
    let line = |found: &hopseal_a2a::findings::Finding| {
        format!("{} {}", found.principal.as_deref().unwrap_or("-"), found.description)
    };
    findings.iter().map(line).collect()
}

#[test]
fn a_burst_is_one_finding_for_one_principal_at_the_set_rate() {
    let made = |nth: u64, by| send(nth * 1000).by(by).result(task_with_id(&format!("{by}{nth}"), "completed"));
    let log = Log::of((0..6).map(|nth| made(nth, "busy")).chain((0..3).map(|nth| made(nth, "calm"))));
    assert_eq!(bursts(&log, "4/3s"), ["busy 6 tasks made in 5 s"]);
    assert!(bursts(&log, "5/3s").is_empty() && bursts(&log, "7/1h").is_empty() && log.finding_kinds().is_empty());
}

#[test]
fn refused_cancellations_count_and_overlapping_captures_count_once() {
    let cancel = |nth: u64| rpc(nth * 100, "CancelTask", json!({"id": nth})).by("vandal");
    let entries =
        [cancel(0).result(task_with_id("0", "canceled")), cancel(1).error(-32002, "no"), cancel(2).error(-32001, "no")];
    let mut log = Log::of(entries.clone());
    log.import(&har(entries.into_iter().skip(1)));
    assert_eq!(bursts(&log, "3/1s"), ["vandal 3 cancellations in 1 s"]);
}

#[test]
fn failed_authentications_are_a_burst_with_one_token_or_with_many() {
    let failed = |nth: u64, token: String| send(nth).header("Authorization", &token).reply(401, json!({}));
    let log = Log::of((0..10).map(|nth| failed(nth, "Bearer old".into())));
    assert_eq!(log.finding_kinds(), ["authentication_failure_burst"]);
    let log = Log::of((0..10).map(|nth| failed(nth, format!("Bearer guess{nth}"))));
    assert_eq!(bursts(&log, "10/1m"), ["- 10 failed authentications in 1 s, by unnamed or changing callers"]);
}

#[test]
fn a_card_that_is_unsigned_after_a_signed_one_is_a_finding() {
    let card = |name: &str| read_json(data(&format!("cards/{name}.json")));
    let public = |at, name| request(at, "GET", "/.well-known/agent-card.json", None).reply(200, card(name));
    let (signed, unsigned) = ("py1-plain-es256", "bad-signatures-removed");
    let mut log = Log::of([public(0, unsigned), public(10, signed), public(20, signed)]);
    assert_eq!(log.show("card", &["outcome", "kid"]), ["unsigned -", "unknown-key key-es256"]);
    assert!(log.finding_kinds().is_empty());

    log.import(&har([rpc(30, "GetExtendedAgentCard", json!({})).result(card(unsigned))]));
    assert_eq!(log.show("card", &["extended"]), ["false", "false", "true"]);
    assert_eq!(log.finding_kinds(), ["card_unsigned_after_signed"]);
}

#[test]
fn a_clock_that_goes_back_calls_for_a_replay_only_across_trails() {
    for (second_trail, suspects) in [("1", 0), ("2", 1)] {
        let (mut log, mut review) = (Log::default(), Review::default());
        let transition = |to| Event::new("transition").with("task_id", "t").with("to", to);
        log.add_raw("a", "1", "main", 20, transition("working"));
        log.add_raw("a", second_trail, "main", 10, transition("completed"));
        log.records.iter().for_each(|record| review.see(record));
        assert_eq!((review.suspects().count(), log.finding_kinds().len()), (suspects, suspects));
    }
}
