//! What goes through a proxy is unchanged, and on disk first.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::{Body, to_bytes};
use hopseal_engine::a2a::TaskState;
use hopseal_sidecar::Settings;
use hopseal_store::fault::{Disk, Failure};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, mpsc};
use tower::ServiceExt;

use crate::world::*;

type Feed = mpsc::UnboundedSender<std::io::Result<String>>;

/// An agent whose one stream has what is fed to it.
fn streaming() -> (Agent, Feed) {
    let (feed, fed) = mpsc::unbounded_channel();
    let fed = Arc::new(Mutex::new(fed));
    let answer = move |_| {
        let fed = fed.clone();
        let body = Body::from_stream(futures_util::stream::poll_fn(move |context| fed.lock().poll_recv(context)));
        async { ([("content-type", "text/event-stream")], body) }
    };
    (agent(answer), feed)
}

fn event(state: &str) -> String {
    format!("data: {}\r\n\r\n", json!({"task": task("t-1", state)}))
}

async fn post(url: &str, path: &str, body: impl Into<reqwest::Body>) -> reqwest::Response {
    client().build().unwrap().post(format!("{url}{path}")).body(body).send().await.unwrap()
}

async fn read(response: &mut reqwest::Response, expected: &str) {
    let mut got = Vec::new();
    while got.len() < expected.len() {
        got.extend(response.chunk().await.unwrap().unwrap());
    }
    assert_eq!(String::from_utf8(got).unwrap(), expected);
}

#[tokio::test]
async fn each_event_is_passed_on_at_once_byte_for_byte_and_a_broken_stream_stays_broken() {
    let world = World::new().await;
    let (agent, feed) = streaming();
    let mut response = post(&world.proxy(agent, Settings::default()).await, "/message:stream", MESSAGE).await;
    for (piece, recorded) in [(": ping\n".to_owned(), 0), (event("SUBMITTED"), 1), (event("WORKING"), 2)] {
        let (start, end) = piece.split_at(5);
        [start, end].into_iter().for_each(|part| feed.send(Ok(part.to_owned())).unwrap());
        read(&mut response, &piece).await;
        assert_eq!(world.events("transition").await.len(), recorded);
    }
    feed.send(Ok(": last\ndata: {\"cut".to_owned())).unwrap();
    read(&mut response, ": last\n").await;
    feed.send(Err(std::io::ErrorKind::Other.into())).unwrap();
    read(&mut response, "data: {\"cut").await;
    assert!(response.chunk().await.is_err());
    assert_eq!(world.members("end", "outcome").await, ["broken"]);
}

#[tokio::test]
async fn what_cannot_be_recorded_is_refused_unless_the_operator_allows_it() {
    for (allowed, status, reached) in [(false, 503, 0), (true, 200, 2)] {
        let disk = Disk::default();
        let calls = Arc::new(AtomicUsize::new(0));
        let mut settings = Settings::default();
        let world = World::on(disk.open().unwrap()).await;
        let counted = calls.clone();
        settings.allow_unrecorded = allowed;
        let counting = agent(move |request| {
            counted.fetch_add(1, SeqCst);
            completing().oneshot(request)
        });
        let url = world.proxy(counting, settings).await;
        assert_eq!(post(&url, "/message:send", MESSAGE).await.status(), 200);
        calls.store(0, SeqCst);
        disk.fail_write(0, Failure::Lost);
        for path in ["/message:send", "/anything"] {
            assert_eq!(post(&url, path, MESSAGE).await.status(), status);
        }
        assert_eq!(calls.load(SeqCst), reached);
    }
}

#[tokio::test]
async fn an_event_that_cannot_be_recorded_breaks_the_stream_and_all_before_it_survives_a_power_cut() {
    let disk = Disk::default();
    let (agent, feed) = streaming();
    let world = World::on(disk.open().unwrap()).await;
    let mut response = post(&world.proxy(agent, Settings::default()).await, "/message:stream", MESSAGE).await;
    feed.send(Ok(event("WORKING"))).unwrap();
    read(&mut response, &event("WORKING")).await;
    disk.cut_power();
    feed.send(Ok(event("COMPLETED"))).unwrap();
    assert!(response.chunk().await.is_err());
    let reopened = World::on(disk.open().unwrap()).await;
    assert_eq!(reopened.instance.task(None, "t-1").await.unwrap()[0].states(), [TaskState::Working]);
}

#[tokio::test]
async fn a_blocking_call_is_recorded_to_its_end_after_its_client_has_gone() {
    let world = World::new().await;
    let signals = Arc::new([Notify::new(), Notify::new()]);
    let theirs = signals.clone();
    let slow = agent(move |request| {
        let signals = theirs.clone();
        async move {
            signals[0].notify_one();
            signals[1].notified().await;
            completing().oneshot(request).await
        }
    });
    let a = behind(&world.sidecar("a", Settings::default()).await, slow);
    tokio::select! {
        _ = ask(&a, message("")) => panic!("the agent hasn't answered"),
        () = signals[0].notified() => {}
    }
    let mut decisions = world.instance.follow(&"default".parse().unwrap(), None);
    signals[1].notify_one();
    assert_eq!(soon(decisions.next()).await.unwrap()[0].delivery.hop().event().kind(), "transition");
}

#[tokio::test]
async fn large_messages_pass_unchanged_and_their_digests_can_be_proved() {
    let mut done = task("t-1", "COMPLETED");
    done["artifacts"] = json!([{"artifactId": "big", "parts": [{"raw": "QUJD".repeat(1_200_000)}]}]);
    let reply = json!({"task": done}).to_string();
    for (kind, body) in [("application/json", reply.clone()), ("text/event-stream", format!("data: {reply}\n\n"))] {
        let world = World::new().await;
        let echo = agent(move |request| async move {
            ([("content-type", kind)], to_bytes(request.into_body(), usize::MAX).await.unwrap())
        });
        let response = post(&world.proxy(echo, Settings::default()).await, "/message:send", body.clone()).await;
        assert!(response.text().await.unwrap() == body);
        assert_eq!(world.members("artifact", "abridged").await, ["true"]);
        let keys = hopseal_engine::a2a::Redactor::new(world.instance.vault(), "default");
        let mut digests = Vec::new();
        let _ = hopseal_engine::a2a::wire::visit_digested::<()>(body.as_bytes(), |part| {
            digests.push(keys.digest(&part.to_vec()).to_string());
            std::ops::ControlFlow::Continue(())
        });
        assert!(digests.contains(&world.members("artifact", "digest").await[0]));
        assert!(digests.contains(&world.members("request", "request_digest").await[0]));
        assert_eq!(world.members("transition", "to").await, ["TASK_STATE_COMPLETED"]);
    }
}

#[tokio::test]
async fn grpc_and_oversized_requests_are_refused_and_other_pages_pass() {
    let world = World::new().await;
    let mut settings = Settings::default();
    settings.message_bytes = 1000;
    let url = world.proxy(agent(|request| async move { request.uri().to_string() }), settings).await;
    let http = client().build().unwrap();
    assert_eq!(http.post(&url).header("content-type", "application/grpc").send().await.unwrap().status(), 501);
    assert_eq!(post(&url, "/", vec![b' '; 1001]).await.status(), 413);
    assert_eq!(http.get(format!("{url}/health?a=%2F")).send().await.unwrap().text().await.unwrap(), "/health?a=%2F");
    assert!(world.trails().await.is_empty());
    assert_eq!(http.put(format!("{url}/odd")).send().await.unwrap().status(), 200);
    assert_eq!(world.events("request").await.len(), 1);
}

#[tokio::test]
async fn a_message_that_is_dressed_as_a_read_or_a_webhook_is_recorded_all_the_same() {
    let as_read = json!({"method": "GetTask", "message": {}});
    let as_webhook = json!({"task": task("theirs", "WORKING"), "message": {}});
    for (path, body) in [("/message:send", as_read), ("/MESSAGE:SEND", as_webhook)] {
        let world = World::new().await;
        post(&world.proxy(completing(), Settings::default()).await, path, body.to_string()).await;
        assert_eq!(world.events("request").await.len(), 1);
        assert_eq!(world.members("transition", "to").await, ["TASK_STATE_COMPLETED"]);
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped_and_that_is_recorded() {
    let world = World::new().await;
    let (agent, feed) = streaming();
    let mut settings = Settings::default();
    settings.client_timeout = std::time::Duration::from_secs(1);
    let _unread = post(&world.proxy(agent, settings).await, "/message:stream", MESSAGE).await;
    let mut decisions = world.instance.follow(&"default".parse().unwrap(), None);
    (0..64).for_each(|_| feed.send(Ok(format!(":{}\n", " ".repeat(1 << 20)))).unwrap());
    assert_eq!(soon(decisions.next()).await.unwrap()[0].delivery.hop().event().text("outcome"), Some("abandoned"));
}
