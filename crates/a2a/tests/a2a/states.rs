//! Transitions, repeats, stale states and defects.

use hopseal_a2a::TaskState;
use serde_json::{Value, json};

use crate::support::*;

const TERMINAL: [&str; 4] = ["completed", "failed", "canceled", "rejected"];

fn stream(at: u64, events: &[(u64, &str, Option<u64>)]) -> Entry {
    let events: Vec<_> = events.iter().map(|(after, state, stamped)| (*after, update(state, *stamped))).collect();
    rpc(at, "SendStreamingMessage", message(None)).stream(&events)
}

#[test]
fn every_spelling_is_stored_as_v1() {
    let legacy = "unknown submitted working completed failed canceled input-required rejected auth-required";
    let current = "UNSPECIFIED SUBMITTED WORKING COMPLETED FAILED CANCELED INPUT_REQUIRED REJECTED AUTH_REQUIRED";
    for (number, (legacy, current)) in legacy.split(' ').zip(current.split(' ')).enumerate() {
        let current = format!("TASK_STATE_{current}");
        for spelling in [json!(legacy), json!(current), json!(number), json!(current.replace("CELED", "CELLED"))] {
            assert_eq!(Log::of([send(0).result(task(spelling, None))]).show("transition", &["to"]), [&*current]);
        }
        let state: TaskState = current.parse().unwrap();
        assert_eq!(
            (state.is_terminal(), state.is_interrupted()),
            (TERMINAL.contains(&legacy), legacy.ends_with("required"))
        );
    }
}

#[test]
fn an_unknown_state_is_a_finding_and_no_transition() {
    for odd in [json!("paused"), json!(9), json!("TASK_STATE_DONE"), json!("COMPLETED"), json!(["working"])] {
        let polls = [10, 20].map(|at| poll(at).result(task(odd.clone(), None)));
        let log = Log::of([send(0).result(task("working", None))].into_iter().chain(polls));
        assert_eq!((log.story(), log.finding_kinds()), ("working".into(), vec!["unknown_state".into()]), "{odd}");
    }
}

#[test]
fn a_move_out_of_each_terminal_state_is_a_defect_on_every_channel() {
    for end in TERMINAL {
        for next in ["submitted", "working", "input-required", "auth-required"].into_iter().chain(TERMINAL) {
            let ended = |stamped| send(0).result(task(end, stamped));
            let captures = [
                vec![stream(0, &[(1, end, None), (2, next, None)])],
                vec![stream(0, &[(1, end, Some(1)), (2, next, Some(1))])],
                vec![stream(0, &[(1, end, Some(9)), (2, next, Some(1))])],
                vec![ended(None), poll(10).result(task(next, None)), poll(20).result(task(next, None))],
                vec![ended(Some(1)), resume(10).result(task(next, Some(12)))],
                vec![ended(Some(1)), webhook(10, update(next, Some(8))), poll(20).result(task(end, Some(1)))],
            ];
            for (nth, entries) in captures.into_iter().enumerate().filter(|_| next != end) {
                let log = Log::of(entries);
                assert_eq!(log.story(), format!("{end} !{next}"), "capture {nth}");
                assert_eq!(log.finding_kinds(), ["defect"]);
            }
        }
    }
}

#[test]
fn a_stale_state_is_neither_a_transition_nor_a_defect() {
    for stamp in [Some as fn(u64) -> Option<u64>, |_| None, |_| Some(1)] {
        let whole =
            || stream(0, &[(1, "submitted", stamp(1)), (10, "working", stamp(10)), (50, "completed", stamp(50))]);
        for late in [
            poll(20).lasting(100).result(task("working", stamp(10))),
            poll(2).lasting(20).result(task("submitted", stamp(1))),
            webhook(90, update("working", stamp(10))),
            rpc(20, "SubscribeToTask", json!({"id": "t"})).stream(&[(60, update("working", stamp(10)))]),
        ] {
            assert_eq!(Log::of([whole(), late]).story(), "submitted working completed");
        }
    }
    let replica = poll(100).result(task("working", Some(1)));
    assert_eq!(Log::of([send(0).result(task("completed", Some(4))), replica]).story(), "completed");
}

#[test]
fn a_slow_stream_is_overtaken_by_a_poll_without_harm() {
    let slow = stream(0, &[(1, "submitted", None), (50, "working", None), (60, "completed", None)]);
    assert_eq!(Log::of([slow, poll(20).result(task("completed", None))]).story(), "submitted completed");
}

#[test]
fn a_task_may_return_to_earlier_states_with_no_timestamps() {
    let second = [(1, update("working", None)), (30, update("input-required", None))];
    let log = Log::of([
        stream(0, &[(1, "working", None), (2, "input-required", None)]),
        poll(5).lasting(20).result(task("input-required", None)),
        rpc(10, "SendStreamingMessage", message(Some("t"))).stream(&second),
        resume(100).lasting(50).result(task("input-required", None)),
        poll(110).result(task("working", None)),
    ]);
    assert_eq!(log.story(), "working input-required working input-required working input-required");
}

#[test]
fn webhooks_before_the_reply_belong_to_its_agent_and_caller() {
    let hooks = [(1, "submitted"), (2, "working"), (3, "working"), (4, "completed")];
    let hooks = hooks.map(|(at, state)| webhook(at, update(state, None)).by("the-agent"));
    let log = Log::of([send(0).by("shop").lasting(10).result(task("submitted", None))].into_iter().chain(hooks));
    assert_eq!(log.story(), "submitted working completed");
    assert_eq!(log.show("transition", &["agent", "principal"]), vec![format!("{AGENT} shop"); 3]);
}

#[test]
fn webhooks_alone_are_recorded_under_an_unknown_agent() {
    let log = Log::of([webhook(0, update("working", None)), webhook(9, update("failed", None))]);
    assert_eq!((log.story(), log.task("t").agent), ("working failed".into(), "unknown".into()));
}

#[test]
fn one_task_id_at_two_agents_is_two_tasks() {
    for urls in [["https://a.example/rpc", "https://b.example/rpc"], ["https://h.example/a", "https://h.example/b"]] {
        let log = Log::of([
            send(0).at_url(urls[0]).result(task("completed", None)),
            send(10).at_url(urls[1]).result(task("working", None)),
            poll(20).at_url(urls[1]).result(task("failed", None)),
            poll(30).at_url(urls[0]).result(task("completed", None)),
        ]);
        let states: Vec<_> = log.tasks("t").iter().map(|task| task.states()).collect();
        assert_eq!(states, [vec![TaskState::Completed], vec![TaskState::Working, TaskState::Failed]]);
        assert!(log.finding_kinds().is_empty());
    }
}

#[test]
fn a_list_shows_the_states_of_all_its_tasks() {
    let tasks: Value = [task("completed", None), task_with_id("u", "working")].into_iter().collect();
    let list = request(10, "GET", "/tasks?pageSize=5", None).reply(200, json!({ "tasks": tasks }));
    let log = Log::of([send(0).result(task("working", None)), list]);
    assert_eq!((log.story(), log.task("u").states()), ("working completed".into(), vec![TaskState::Working]));
}

/// An honest agent, watched through polls and webhooks that are delayed at random.
#[test]
fn delays_never_make_a_defect_or_disorder() {
    use rand::{RngExt, SeedableRng};
    let course = ["submitted", "working", "input-required", "working", "auth-required", "working", "completed"];
    for seed in 0..200 {
        let mut random = rand::rngs::StdRng::seed_from_u64(seed);
        let stamped = |step: u64| (seed % 2 == 0).then_some(step * 100);
        let mut entries = vec![send(0).result(task(course[0], stamped(0)))];
        for _ in 0..12 {
            let (read_at, delay) = (random.random_range(10..700), random.random_range(1..300));
            let (state, stamp) = (course[read_at as usize / 100], stamped(read_at / 100));
            let by_webhook = stamp.is_some() && random.random();
            let polled = poll(read_at).lasting(delay).result(task(state, stamp));
            entries.push(if by_webhook { webhook(read_at + delay, update(state, stamp)) } else { polled });
        }
        let story = Log::of(entries).story();
        let mut rest = course.iter();
        assert!(story.split(' ').all(|state| rest.any(|step| *step == state)), "seed {seed}: {story}");
    }
}
