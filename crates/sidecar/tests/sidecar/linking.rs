//! Never a false fork, and never an invented link. These agents use the tower layers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use hopseal_core::{BranchStatus, Event};
use hopseal_engine::a2a::card::CardSigner;
use hopseal_engine::a2a::{Opening, TaskState};
use hopseal_sidecar::{CONTEXT, Route, Settings, Sidecar};
use parking_lot::Mutex;
use serde_json::json;
use tower::{Layer, ServiceExt};

use crate::world::*;

const B: &str = "http://b.example";

fn routing(agent: &str, adjust: impl FnOnce(&mut Route)) -> Settings {
    let mut settings = Settings::default();
    let mut route = Route::new(B, agent.parse().ok());
    route.same_instance = true;
    adjust(&mut route);
    settings.routes.push(route);
    settings
}

/// A, which calls `callee` this many times for each message.
fn calling(sidecar: &Sidecar, callee: Agent, times: usize) -> Agent {
    let client = Agent::new(sidecar.outbound().layer(callee));
    let work = move |request: Request| {
        let client = client.clone();
        let handle = request.headers()[CONTEXT].clone();
        async move {
            for _ in 0..times {
                let mut call = message(B);
                call.headers_mut().insert(CONTEXT, handle.clone());
                ask(&client, call).await;
            }
            completing().oneshot(request).await
        }
    };
    behind(sidecar, agent(work))
}

/// Keeps the headers of the last POST.
fn tapped(inner: Agent) -> (Agent, Arc<Mutex<HeaderMap>>) {
    let kept = Arc::new(Mutex::new(HeaderMap::new()));
    let keep = kept.clone();
    let tap = agent(move |request| {
        if request.method() == "POST" {
            keep.lock().clone_from(request.headers());
        }
        inner.clone().oneshot(request)
    });
    (tap, kept)
}

async fn assert_all_confirmed(world: &World, trails: usize) {
    let statuses: Vec<_> = world.trails().await.iter().map(|trail| trail.view.status).collect();
    assert_eq!(statuses, vec![BranchStatus::Confirmed; trails]);
}

#[tokio::test]
async fn a_retry_is_a_new_branch_and_the_agent_sees_only_its_own_handle() {
    let world = World::new().await;
    let (b, seen) = tapped(completing());
    let b = behind(&world.sidecar("b", Settings::default()).await, b);
    ask(&calling(&world.sidecar("a", routing("b", |_| {})).await, b, 2), message("")).await;

    assert_all_confirmed(&world, 1).await;
    let view = &world.trails().await[0].view;
    let branches: Vec<_> = view.branches.iter().map(|branch| (branch.branch.as_str(), branch.closed)).collect();
    assert_eq!(branches, [("main", true), ("main/b-1", true), ("main/b-3", true)]);
    let last_hops = view.branches[1..].iter().map(|branch| branch.hops.last().unwrap().hash.to_string());
    assert_eq!(world.members("result", "callee_hop").await, last_hops.collect::<Vec<_>>());
    assert!(seen.lock().contains_key(CONTEXT) && !seen.lock().contains_key("hopseal-call"));
}

#[tokio::test]
async fn a_call_that_is_repeated_altered_or_misdirected_is_served_under_a_root_of_its_own() {
    let world = World::new().await;
    let (b, seen) = tapped(behind(&world.sidecar("b", Settings::default()).await, completing()));
    ask(&calling(&world.sidecar("a", routing("b", |_| {})).await, b.clone(), 1), message("")).await;
    let genuine = seen.lock()["hopseal-call"].clone();

    let restarted = behind(&world.sidecar("b", Settings::default()).await, completing());
    let c = behind(&world.sidecar("c", Settings::default()).await, completing());
    let made = |author: &str, age: u64| {
        let key = Opening::from([7; 32]);
        let event =
            Event::new("call").with("method", "SendMessage").with("call_digest", &*key.digest(MESSAGE.as_bytes()));
        let author = signer(author);
        let callee = "b".parse().unwrap();
        let draft = author.start(&"default".parse().unwrap(), event).open("b", [&callee]);
        let hop = draft.sign(SystemTime::now() - Duration::from_secs(age)).unwrap();
        HeaderValue::try_from(format!("{}; key={key}", hop.hop())).unwrap()
    };
    let streamed = Request::post("/message:stream").body(Body::from(MESSAGE)).unwrap();
    let cases = [
        ("repeated", &b, genuine.clone(), message("")),
        ("repeated", &restarted, genuine.clone(), message("")),
        ("not_for_this_agent", &c, genuine.clone(), message("")),
        ("other_request", &b, genuine, message("").map(|_| MESSAGE.replace("pay", "pay more").into())),
        ("other_request", &b, made("a", 0), streamed),
        ("stale", &b, made("a", 3600), message("")),
        ("unknown_signer", &b, made("stranger", 0), message("")),
        ("malformed", &b, HeaderValue::from_static("x; key=y"), message("")),
    ];
    let trails = 1 + cases.len();
    for (cause, agent, header, mut request) in cases {
        request.headers_mut().insert("hopseal-call", header);
        assert_eq!(ask(agent, request).await, 200);
        assert_eq!(world.members("request", "link_error").await.pop().unwrap(), cause);
    }
    assert_all_confirmed(&world, trails).await;
}

#[tokio::test]
async fn a_hop_from_another_branch_is_not_joined() {
    let world = World::new().await;
    let b = behind(&world.sidecar("b", Settings::default()).await, completing());
    let first = Arc::new(Mutex::new(None));
    let stuck = agent(move |request| {
        let b = b.clone();
        let first = first.clone();
        async move {
            let mut response = b.oneshot(request).await.unwrap();
            if let Some(hop) = response.headers_mut().get_mut("hopseal-hop") {
                *hop = first.lock().get_or_insert(hop.clone()).clone();
            }
            response
        }
    });
    ask(&calling(&world.sidecar("a", routing("b", |_| {})).await, stuck, 2), message("")).await;
    assert_eq!(world.members("result", "link_error").await, ["-", "other_branch"]);
    assert_eq!(world.members("result", "callee_hop").await[1], "-");
}

#[tokio::test]
async fn a_callee_with_no_sidecar_gets_no_branch_and_a_call_with_no_handle_no_link() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", routing("plain", |_| {})).await;
    let (callee, seen) = tapped(completing());
    ask(&calling(&sidecar, callee.clone(), 1), message("")).await;
    assert_eq!(world.trails().await[0].view.branches.len(), 1);
    assert_eq!(world.members("result", "callee_state").await, ["TASK_STATE_COMPLETED"]);
    assert_eq!(world.members("transition", "agent").await, ["a"]);
    assert!(seen.lock().keys().all(|name| !name.as_str().starts_with("hopseal")));

    let client = Agent::new(sidecar.outbound().layer(callee));
    let mut guessed = message(B);
    guessed.headers_mut().insert(CONTEXT, HeaderValue::from_static("guess"));
    assert_eq!([ask(&client, message(B)).await, ask(&client, guessed).await], [200, 200]);
    assert_eq!(ask(&client, message("http://other.example")).await, 403);
    assert_all_confirmed(&world, 3).await;

    let coverage = world.coverage().await;
    let unlinked: Vec<_> = coverage.unlinked.iter().map(|tally| (&*tally.what, tally.count)).collect();
    assert_eq!(unlinked, [("no_context", 1), ("unknown_context", 1)]);
    assert_eq!((&*coverage.without_sidecar[0].what, coverage.without_sidecar[0].count), ("plain", 3));
    assert!(sidecar.metrics().contains(r#"hopseal_sidecar_calls_without_sidecar_total{callee="plain"} 3"#));
    assert!(sidecar.metrics().contains(r#"hopseal_sidecar_unlinked_total{cause="no_context"} 1"#));
}

#[tokio::test]
async fn the_callees_card_is_checked_and_may_be_required() {
    let card = json!({"name": "b", "description": "d", "version": "1", "url": B, "capabilities": {"streaming": true}});
    let signer = CardSigner::from_jwk(key("b").to_jwk().as_bytes()).unwrap();
    let signed = signer.sign(card.to_string().as_bytes(), &[]).unwrap();
    let mut altered = signed.clone();
    altered["name"] = "c".into();
    for (served, outcome, results) in [(signed, "valid", 1), (altered, "invalid", 0), (card, "unsigned", 0)] {
        let world = World::new().await;
        let callee = agent(move |request| {
            let card = (request.method() == "GET").then(|| Json(served.clone()));
            async move { card.ok_or(completing().oneshot(request).await) }
        });
        let sidecar = world.sidecar("a", routing("b", |route| route.require_card = true)).await;
        ask(&calling(&sidecar, callee, 1), message("")).await;
        assert_eq!(world.members("call", "card").await, [outcome]);
        assert_eq!(world.events("result").await.len(), results);
    }
}

#[tokio::test]
async fn after_a_restart_a_poll_records_only_what_is_new_and_closes_the_tasks_branch() {
    let world = World::new().await;
    let state = Arc::new(Mutex::new("WORKING"));
    let shown = state.clone();
    let a = agent(move |_| std::future::ready(Json(task("t-1", &shown.lock()))));
    let poll = || Request::get("/tasks/t-1").body(Body::empty()).unwrap();
    ask(&behind(&world.sidecar("a", Settings::default()).await, a.clone()), message("")).await;
    let restarted = behind(&world.sidecar("a", Settings::default()).await, a);
    ask(&restarted, poll()).await;
    assert_all_confirmed(&world, 1).await;
    let coverage = || world.coverage();
    assert_eq!(coverage().await.unfinished[0].task_id, "t-1");

    *state.lock() = "COMPLETED";
    futures_util::future::join_all((0..8).map(|_| ask(&restarted, poll()))).await;
    assert_all_confirmed(&world, 2).await;
    assert!(world.trails().await.iter().all(|trail| trail.view.branches[0].closed));
    assert_eq!(world.instance.task(None, "t-1").await.unwrap()[0].states(), [TaskState::Working, TaskState::Completed]);
    assert!(!coverage().await.has_gaps());
}

#[tokio::test]
async fn another_agents_webhook_is_no_transition_of_ours() {
    let world = World::new().await;
    let a = behind(&world.sidecar("a", Settings::default()).await, agent(|_| async {}));
    let pushed = json!({"task": task("theirs", "FAILED")}).to_string();
    assert_eq!(ask(&a, Request::post("/hook").body(pushed.into()).unwrap()).await, 200);
    assert_eq!(world.members("webhook", "callee_state").await, ["TASK_STATE_FAILED"]);
    assert!(world.instance.task(None, "theirs").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_subscription_that_shows_nothing_new_is_still_joined() {
    let world = World::new().await;
    let event = format!("data: {}\n\n", json!({"task": task("t-1", "COMPLETED")}));
    let stream = event.clone();
    let b = agent(move |request| {
        let events = ([("content-type", "text/event-stream")], stream.clone());
        std::future::ready(request.uri().path().starts_with("/tasks").then_some(events).ok_or(StatusCode::NOT_FOUND))
    });
    let b = behind(&world.sidecar("b", Settings::default()).await, b);
    let client = world.sidecar("a", routing("b", |_| {})).await.outbound().layer(b);
    for _ in 0..2 {
        let subscribe = Request::get(format!("{B}/tasks/t-1:subscribe")).body(Body::empty()).unwrap();
        let body = client.clone().oneshot(subscribe).await.unwrap().into_body();
        assert_eq!(axum::body::to_bytes(body, usize::MAX).await.unwrap(), event);
    }
    assert_eq!(world.events("transition").await.len(), 1);
    assert_eq!(world.members("result", "no_sidecar").await, ["-", "-"]);
    assert_all_confirmed(&world, 2).await;
}
