//! Bounds on bodies, connections and slow clients, and a store that fails.

use std::time::Duration;

use hopseal_server::Role;
use hopseal_store::fault::{Disk, Failure};
use hopseal_tests::{acme, diamond};
use tokio::io::AsyncWriteExt;

use crate::rig::{Reply, Rig, eventually, read_rest, read_until, send_chunk};

const CHUNKED: &str = "Transfer-Encoding: chunked";

fn asks_to_retry(reply: &Reply, status: u16) -> bool {
    reply.status == status && reply.headers.contains_key("retry-after") && reply.json()["status"] == status
}

#[tokio::test]
async fn a_body_that_is_too_long_or_compressed_is_refused() {
    let rig = Rig::with(|settings| settings.limits.body_bytes = 1000).await;
    let mut declared = rig.begin_post(&rig.admin, "Content-Length: 1001").await;
    read_until(&mut declared, "HTTP/1.1 413").await;
    let mut streamed = rig.begin_post(&rig.admin, CHUNKED).await;
    send_chunk(&mut streamed, " ".repeat(1000)).await;
    read_until(&mut streamed, "HTTP/1.1 413").await;
    let mut compressed = rig.begin_post(&rig.admin, "Content-Encoding: gzip\r\nContent-Length: 10").await;
    read_until(&mut compressed, "HTTP/1.1 415").await;
    assert_eq!(rig.call(Some(&rig.admin), "POST /v1/tokens", " ".repeat(70_000)).await.status, 413);
}

#[tokio::test]
async fn a_client_that_sends_everything_first_still_gets_its_refusal() {
    let (rig, body) = (Rig::new().await, vec![b'\n'; 16 << 20]);
    let mut refused = rig.begin_post("wrong", &format!("Content-Length: {}", body.len())).await;
    refused.write_all(&body).await.unwrap();
    assert!(read_rest(&mut refused).await.starts_with("HTTP/1.1 401"));
}

#[tokio::test]
async fn a_slow_client_is_cut_off() {
    let rig = Rig::with(|settings| settings.limits.client_timeout = Duration::from_millis(300)).await;
    for unfinished in ["", "GET /healthz HTTP/1.1\r\nHost", "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"] {
        read_rest(&mut rig.raw(unfinished).await).await;
    }
    for header in ["Content-Length: 10", CHUNKED] {
        assert!(read_rest(&mut rig.begin_post(&rig.admin, header).await).await.starts_with("HTTP/1.1 408"));
    }
    // It asks for more than the sockets' buffers hold, and reads none of it.
    let request = format!("GET /openapi.json HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n", rig.admin);
    let mut deaf = rig.raw(&request.repeat(600)).await;
    // On a busy machine this client may be too slow as well, and then asks again.
    let metrics = request.replace("/openapi.json", "/metrics").replace("Host: x", "Connection: close\r\nHost: x");
    let has_connections =
        async |count| read_rest(&mut rig.raw(&metrics).await).await.contains(&format!("http_connections {count}\n"));
    eventually(async || has_connections(2).await).await;
    eventually(async || has_connections(1).await).await;
    assert!(read_rest(&mut deaf).await.matches("HTTP/1.1 200").count() < 600);
}

#[tokio::test]
async fn past_the_connection_limit_a_client_is_told_to_come_back() {
    let rig = Rig::with(|settings| settings.limits.connections = 1).await;
    let mut first = rig.raw("GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n").await;
    read_until(&mut first, "200 OK").await;
    assert!(asks_to_retry(&rig.get("/healthz").await, 503));
    let client = hopseal_client::Client::new(&rig.url, &rig.admin).unwrap();
    let leave = async move {
        tokio::time::sleep(Duration::from_millis(300)).await;
        drop(first);
    };
    let [root, ..] = diamond(&acme(), "1");
    assert_eq!(tokio::join!(client.submit(root), leave).0.unwrap().reason(), None);
}

#[tokio::test]
async fn a_busy_caller_is_slowed_and_others_are_not() {
    let rig = Rig::with(|settings| settings.limits.requests_per_caller = 1).await;
    let busy = rig.token(Role::Read, "acme").await;
    let follow = rig.client(&busy).follow(&acme(), None).await.unwrap();
    assert!(asks_to_retry(&rig.call(Some(&busy), "GET /v1/whoami", "").await, 429));
    assert_eq!(rig.get("/v1/whoami").await.status, 200);
    drop(follow);
    eventually(async || rig.call(Some(&busy), "GET /v1/whoami", "").await.status == 200).await;
}

#[tokio::test]
async fn with_every_stream_taken_short_bodies_still_pass() {
    let rig = Rig::with(|settings| {
        (settings.limits.streams, settings.limits.queue_timeout) = (1, Duration::from_millis(200))
    })
    .await;
    let [root, from_b, ..] = diamond(&acme(), "1");
    let mut first = rig.begin_post(&rig.admin, CHUNKED).await;
    send_chunk(&mut first, root).await;
    read_until(&mut first, "verdict").await;
    assert!(read_until(&mut rig.begin_post(&rig.admin, CHUNKED).await, "overloaded").await.contains("retry-after: 1"));
    rig.submit([from_b]).await;
    drop(first);
    eventually(async || rig.call(Some(&rig.admin), "POST /v1/deliveries", "\n".repeat(140_000)).await.status == 200)
        .await;
}

#[tokio::test]
async fn after_a_failed_write_nothing_is_acknowledged_and_health_says_so() {
    let disk = Disk::default();
    let rig = Rig::on(disk.open().unwrap(), |_| {}).await;
    let [root, from_b, ..] = diamond(&acme(), "1");
    let mut stream = rig.begin_post(&rig.admin, CHUNKED).await;
    send_chunk(&mut stream, root).await;
    read_until(&mut stream, "verdict").await;
    disk.fail_write(0, Failure::Lost);
    send_chunk(&mut stream, &from_b).await;
    let rest = read_rest(&mut stream).await;
    assert!(rest.contains(r#""status":503"#) && !rest.contains(&from_b.hop().hash().to_string()), "{rest}");
    for line in ["POST /v1/deliveries", "GET /healthz", "GET /readyz"] {
        assert!(asks_to_retry(&rig.call(Some(&rig.admin), line, from_b.to_string()).await, 503), "{line}");
    }
    assert!(rig.get("/metrics").await.body.contains("hopseal_ready 0"));
}
