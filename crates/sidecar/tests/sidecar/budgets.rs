//! All bodies share one budget of memory and one of scratch space.

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use hopseal_sidecar::{Proxy, Route, Settings, Sidecar};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tower::{Layer, ServiceExt};

use crate::world::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

/// Bodies get 768 KiB of this: large requests 384 KiB, other requests 480 KiB, replies 576 KiB and events 672 KiB.
fn least_memory() -> Settings {
    settings(|settings| settings.memory_bytes = MIB as u64)
}

fn metric(sidecar: &Sidecar, name: &str) -> u64 {
    let prefix = format!("hopseal_sidecar_{name} ");
    sidecar.metrics().lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0, |value| value.parse().unwrap())
}

fn refusals(sidecar: &Sidecar, limit: &str) -> u64 {
    metric(sidecar, &format!("refused_bodies_total{{limit=\"{limit}\"}}"))
}

/// A message of exactly this size.
fn text(bytes: usize) -> String {
    let [start, end] = [r#"{"message": {"messageId": "m", "parts": [{"text": ""#, r#""}]}}"#];
    [start, &"x".repeat(bytes - start.len() - end.len()), end].concat()
}

fn post(body: impl Into<Body>) -> Request {
    Request::post("http://b.example/message:send").body(body.into()).unwrap()
}

/// A body that announces no length.
fn unannounced(text: String) -> Body {
    Body::from_stream(Body::from(text).into_data_stream())
}

fn answering(content_type: &'static str, body: String) -> Agent {
    agent(move |_| std::future::ready(([("content-type", content_type)], body.clone())))
}

async fn call(service: &Agent, request: Request) -> Response {
    soon(service.clone().oneshot(request)).await.unwrap()
}

async fn assert_refused(response: Response, status: u16, cause: &str) {
    assert_eq!(response.status(), status);
    assert_eq!(response.headers().contains_key("retry-after"), status == 503);
    let body = to_bytes(response.into_body(), MIB).await.unwrap();
    assert!(str::from_utf8(&body).unwrap().contains(cause), "{body:?}");
}

/// Uploads this much and then stalls. `None` if the sidecar refuses it.
async fn stall(service: &Agent, bytes: usize) -> Option<JoinHandle<u16>> {
    let (taken, was_taken) = oneshot::channel();
    let stalled = stream::once(async {
        let _ = taken.send(());
        std::future::pending().await
    });
    let chunks = stream::iter([Ok::<_, std::io::Error>(Bytes::from(text(bytes)))]).chain(stalled);
    let service = service.clone();
    let upload = tokio::spawn(async move { ask(&service, post(Body::from_stream(chunks))).await });
    // A refused body is read on too, but only after the refusal has been given.
    soon(was_taken).await.unwrap();
    (!upload.is_finished()).then_some(upload)
}

async fn hang_up(uploads: impl IntoIterator<Item = JoinHandle<u16>>) {
    for upload in uploads {
        upload.abort();
        assert!(upload.await.unwrap_err().is_cancelled());
    }
}

#[tokio::test]
async fn stalled_uploads_leave_room_for_small_calls_and_for_their_replies() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", least_memory()).await;
    let mut done = task("t-1", "COMPLETED");
    done["padding"] = "x".repeat(90 * KIB).into();
    let a = behind(&sidecar, answering("application/json", done.to_string()));
    let mut uploads = Vec::new();
    for size in [256 * KIB, 16 * KIB] {
        while let Some(upload) = stall(&a, size).await {
            uploads.push(upload);
        }
    }
    assert_eq!(metric(&sidecar, "body_memory_bytes"), 480 << 10);
    assert_refused(call(&a, post(text(9 * KIB))).await, 503, "`memory_bytes`").await;
    assert_eq!(refusals(&sidecar, "memory"), 3);
    assert_eq!(ask(&a, post(text(8 * KIB))).await, 200);

    hang_up(uploads).await;
    assert_eq!(ask(&a, post(text(384 * KIB))).await, 200);
    assert_refused(call(&a, post(text(385 * KIB))).await, 413, "`memory_bytes`").await;
    assert_eq!(metric(&sidecar, "body_memory_bytes"), 0);
}

#[tokio::test]
async fn both_directions_share_the_budget_and_a_reply_counts_until_it_is_read() {
    let world = World::new().await;
    let mut settings = least_memory();
    settings.routes.push(Route::new("http://b.example", None));
    let sidecar = world.sidecar("a", settings).await;
    let large = answering("application/json", text(400 * KIB));
    let outbound = Agent::new(sidecar.outbound().layer(large));
    let inbound = behind(&sidecar, completing());
    for request in
        [post(MESSAGE), Request::get("http://b.example/.well-known/agent-card.json").body(Body::empty()).unwrap()]
    {
        let unread = call(&outbound, request).await;
        assert_eq!(unread.status(), 200);
        assert_eq!(ask(&inbound, post(text(100 * KIB))).await, 503);
        drop(unread);
        assert_eq!(ask(&inbound, post(text(100 * KIB))).await, 200);
    }
}

#[tokio::test]
async fn a_reply_that_cannot_fit_is_withheld_and_that_is_recorded() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", least_memory()).await;
    let whole = behind(&sidecar, answering("application/json", text(MIB)));
    assert_refused(call(&whole, post(MESSAGE)).await, 502, "`memory_bytes`").await;
    let streamed = behind(&sidecar, answering("text/event-stream", format!("data: {}\n\n", text(MIB))));
    assert!(to_bytes(call(&streamed, post(MESSAGE)).await.into_body(), usize::MAX).await.is_err());
    assert_eq!(world.members("end", "outcome").await, ["withheld", "withheld"]);
    assert_eq!(metric(&sidecar, "body_memory_bytes"), 0);
}

#[tokio::test]
async fn allow_unrecorded_records_whether_a_reply_that_it_cannot_read_was_passed_on() {
    let world = World::new().await;
    let mut settings = least_memory();
    settings.allow_unrecorded = true;
    let sidecar = world.sidecar("a", settings).await;
    let too_large = behind(&sidecar, answering("application/json", text(MIB)));
    assert_refused(call(&too_large, post(MESSAGE)).await, 502, "`memory_bytes`").await;
    let compressed = behind(&sidecar, agent(|_| async { ([("content-encoding", "gzip")], "bytes") }));
    assert_eq!(ask(&compressed, post(MESSAGE)).await, 200);
    assert_eq!(world.members("end", "outcome").await, ["withheld", "unreadable"]);
}

#[tokio::test]
async fn unread_large_replies_leave_room_for_the_events_of_a_stream() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", least_memory()).await;
    let too_large = behind(&sidecar, answering("application/json", text(577 * KIB)));
    assert_refused(call(&too_large, post(MESSAGE)).await, 502, "`memory_bytes`").await;
    let unread = call(&behind(&sidecar, answering("application/json", text(576 * KIB))), post(MESSAGE)).await;
    assert_eq!(unread.status(), 200);

    let event = format!("data: {}\n\n", task("t-1", "COMPLETED"));
    let streamed = call(&behind(&sidecar, answering("text/event-stream", event.clone())), post(MESSAGE)).await;
    assert_eq!(to_bytes(streamed.into_body(), MIB).await.unwrap(), event);
}

#[tokio::test]
async fn a_card_that_the_sidecar_has_no_memory_for_is_not_recorded_as_unavailable() {
    let world = World::new().await;
    let mut settings = least_memory();
    settings.routes.push(Route::new("http://b.example", None));
    let sidecar = world.sidecar("a", settings).await;
    let card = json!({"name": "b", "description": "d".repeat(20 * KIB), "version": "1", "url": "http://b.example"});
    let callee = agent(move |request| {
        let body = if request.method() == "GET" { card.clone() } else { task("t-1", "COMPLETED") };
        std::future::ready(axum::Json(body))
    });
    let outbound = Agent::new(sidecar.outbound().layer(callee));

    let unread = call(&behind(&sidecar, answering("application/json", text(576 * KIB))), post(MESSAGE)).await;
    assert_refused(call(&outbound, post(MESSAGE)).await, 503, "`memory_bytes`").await;
    drop(unread);
    assert_eq!(ask(&outbound, post(MESSAGE)).await, 200);
    assert_eq!(world.members("call", "card").await, ["unsigned"]);
}

#[tokio::test]
async fn requests_take_half_of_the_scratch_space_and_replies_the_rest() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", settings(|settings| settings.scratch_bytes = 12 * MIB as u64)).await;
    let a = behind(&sidecar, answering("application/json", text(5 * MIB)));
    let upload = stall(&a, 5 * MIB).await.unwrap();
    assert_eq!(metric(&sidecar, "scratch_bytes"), 5 << 20);
    for body in [Body::from(text(5 * MIB)), unannounced(text(5 * MIB))] {
        assert_refused(call(&a, post(body)).await, 503, "`scratch_bytes`").await;
    }
    assert_refused(call(&a, post(text(7 * MIB))).await, 413, "`scratch_bytes`").await;
    assert_eq!(refusals(&sidecar, "scratch"), 3);

    let reply = call(&a, post(MESSAGE)).await;
    assert_eq!(metric(&sidecar, "scratch_bytes"), 10 << 20);
    assert!(to_bytes(reply.into_body(), usize::MAX).await.unwrap() == text(5 * MIB));
    hang_up([upload]).await;
    assert_eq!(metric(&sidecar, "scratch_bytes"), 0);
    assert_eq!(metric(&sidecar, "body_memory_bytes"), 0);
}

#[tokio::test]
async fn no_scratch_file_is_written_to_a_disk_with_too_little_free() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", settings(|settings| settings.min_free_bytes = Some(u64::MAX))).await;
    let a = behind(&sidecar, completing());
    for body in [Body::from(text(5 * MIB)), unannounced(text(5 * MIB))] {
        assert_refused(call(&a, post(body)).await, 503, "`min_free_bytes`").await;
    }
    let large = behind(&sidecar, answering("application/json", text(5 * MIB)));
    assert_refused(call(&large, post(MESSAGE)).await, 502, "`min_free_bytes`").await;
    assert_eq!(refusals(&sidecar, "disk"), 3);
    assert_eq!(ask(&a, post(text(4 * MIB))).await, 200);
}

#[tokio::test]
async fn a_stream_of_tiny_events_passes_unchanged_in_a_budget_smaller_than_one_chunk() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", least_memory()).await;
    let noise = format!("data:1\n\n\n:{}\n", " ".repeat(100)).repeat(5000);
    let [first, last] = ["WORKING", "COMPLETED"].map(|state| format!("data: {}\n\n", task("t-1", state)));
    let sent = format!("\u{feff}{first}{noise}{noise}{last}");
    let a = behind(&sidecar, answering("text/event-stream", sent.clone()));
    let mut chunks = call(&a, post(MESSAGE)).await.into_body().into_data_stream();
    let mut passed = Vec::new();
    while let Some(chunk) = soon(chunks.next()).await {
        passed.extend_from_slice(&chunk.unwrap());
    }
    assert!(passed == sent.as_bytes());
    assert_eq!(world.members("transition", "to").await, ["TASK_STATE_WORKING", "TASK_STATE_COMPLETED"]);
}

#[tokio::test]
async fn a_message_with_too_many_artifacts_to_record_is_not_passed_on() {
    let world = World::new().await;
    let sidecar =
        world.sidecar("a", settings(|settings| settings.routes.push(Route::new("http://b.example", None)))).await;
    let mut done = task("t-1", "COMPLETED");
    done["artifacts"] = vec![json!({}); 16_384].into();
    let a = behind(&sidecar, answering("application/json", done.to_string()));
    assert_refused(call(&a, post(MESSAGE)).await, 502, "16,384").await;
    assert_eq!(world.members("end", "outcome").await, ["withheld"]);

    let webhook = Request::post("http://b.example/hook").body(done.to_string().into()).unwrap();
    assert_refused(call(&Agent::new(sidecar.outbound().layer(completing())), webhook).await, 413, "16,384").await;
    assert_eq!(refusals(&sidecar, "items"), 2);
}

/// The public and the local URL of a proxy with the least memory.
async fn small_proxy(world: &World) -> (String, String) {
    let mut settings = least_memory();
    settings.listen = Some("127.0.0.1:0".to_owned());
    settings.local = Some("127.0.0.1:0".to_owned());
    settings.upstream = Some(serve(completing()).await);
    let proxy = Proxy::bind(world.sidecar("a", settings).await).await.unwrap();
    let urls = (proxy.url(), proxy.local_url().unwrap());
    tokio::spawn(proxy.run(std::future::pending()));
    urls
}

#[tokio::test]
async fn a_client_that_reads_only_after_sending_everything_gets_its_refusal() {
    let world = World::new().await;
    let (url, _) = small_proxy(&world).await;
    let mut client = tokio::net::TcpStream::connect(&url["http://".len()..]).await.unwrap();
    let request = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{}", 16 * MIB, text(16 * MIB));
    soon(client.write_all(request.as_bytes())).await.unwrap();
    let mut response = String::new();
    soon(client.read_to_string(&mut response)).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 413"), "{response}");
}

#[tokio::test]
async fn reports_are_within_the_budget_and_their_shape_is_checked_first() {
    let world = World::new().await;
    let (_, local) = small_proxy(&world).await;
    let http = client().build().unwrap();
    let action = |content| json!({"type": "action", "task_id": "t-1", "name": "pay", "content": content}).to_string();
    for (body, content_type, status, cause) in [
        (action(json!("x".repeat(300 * KIB))), "application/json", 204, ""),
        (action(json!("x".repeat(400 * KIB))), "application/json", 413, "`memory_bytes`"),
        (action(json!("x")), "text/plain", 415, "Content-Type"),
        // The list is refused where it begins, so the syntax error in it is never reached.
        (r#"{"type": "action", "content": [0, 0, oops"#.to_owned(), "application/json", 422, "expected a string"),
    ] {
        let request = http.post(format!("{local}/v1/reports")).header("content-type", content_type).body(body);
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status);
        assert!(response.text().await.unwrap().contains(cause));
    }
    assert_eq!(world.members("action", "name").await, ["pay"]);
}
