//! Bounds on bodies, connections and slow clients, and a store that fails.

use std::time::Duration;

use hopseal_server::{Grant, Role};
use hopseal_store::fault::{Disk, Failure};
use hopseal_tests::{acme, diamond};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::rig::{Reply, Rig, eventually, read_rest, read_until, send_chunk};

const CHUNKED: &str = "Transfer-Encoding: chunked";

fn asks_to_retry(reply: &Reply, status: u16) -> bool {
    reply.status == status && reply.headers.contains_key("retry-after") && reply.json()["status"] == status
}

async fn metric(rig: &Rig, name: &str) -> u64 {
    let text = rig.get("/metrics").await.body;
    text.lines().find_map(|line| line.strip_prefix(&format!("hopseal_{name} "))).unwrap().parse().unwrap()
}

/// A request that stays in progress, and its status.
async fn follow(rig: &Rig, token: &str) -> (TcpStream, String) {
    let request = format!("GET /v1/tenants/acme/decisions HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n");
    let mut stream = rig.raw(&request).await;
    let answer = read_until(&mut stream, "\r\n\r\n").await;
    (stream, answer["HTTP/1.1 ".len()..][..3].to_owned())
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
async fn a_flood_of_idle_and_slow_connections_shuts_out_no_probe_and_no_caller() {
    let rig = Rig::with(|settings| {
        settings.limits.connections = 4;
        settings.limits.client_timeout = Duration::from_secs(3600);
    })
    .await;
    let [root, from_b, ..] = diamond(&acme(), "1");
    let mut quiet = rig.begin_post(&rig.admin, CHUNKED).await;
    send_chunk(&mut quiet, root).await;
    read_until(&mut quiet, "verdict").await;
    let mut flood = Vec::new();
    for text in [
        "",
        "GET /healthz HTTP/1.1\r\nHo",
        "GET /healthz HTTP/1.1\r\n\r\n",
        "POST /ui/sign-in HTTP/1.1\r\nContent-Length: 9\r\n\r\nt",
    ] {
        for _ in 0..24 {
            flood.push(rig.raw(text).await);
        }
        for path in ["/healthz", "/readyz", "/v1/whoami"] {
            let request = format!("GET {path} HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n", rig.admin);
            read_until(&mut rig.raw(&request).await, "200 OK").await;
        }
    }
    send_chunk(&mut quiet, &from_b).await;
    read_until(&mut quiet, &from_b.hop().hash().to_string()).await;
    assert!(metric(&rig, "http_connections_evicted_total").await >= 50);
    assert!(metric(&rig, "http_connections_over_limit_total").await >= 50);
}

#[tokio::test]
async fn a_caller_gets_three_quarters_of_the_connections_and_probes_need_none() {
    let rig = Rig::with(|settings| settings.limits.connections = 4).await;
    let greedy = rig.token(Role::Read, "acme").await;
    let late = rig.token(Role::Read, "*").await;
    let mut open = Vec::new();
    let callers = [&greedy, &greedy, &greedy, &greedy, &rig.admin, &late];
    for (token, expected) in callers.into_iter().zip(["200", "200", "200", "429", "200", "503"]) {
        let (stream, status) = follow(&rig, token).await;
        assert_eq!(status, expected);
        open.push(stream);
    }
    assert_eq!(rig.get("/healthz").await.status, 200);
    drop(open);
    eventually(async || rig.get("/v1/whoami").await.status == 200).await;
    assert!(metric(&rig, r#"limit_refusals_total{limit="requests"}"#).await >= 2);
}

#[tokio::test]
async fn a_caller_leaves_streams_and_followers_for_the_others() {
    let rig = Rig::with(|settings| {
        settings.limits.streams = 4;
        settings.limits.followers = 4;
        settings.limits.queue_timeout = Duration::from_millis(100);
    })
    .await;
    let greedy = rig.token(Role::Admin, "acme").await;
    let mut open = Vec::new();
    let callers = [&greedy, &greedy, &greedy, &greedy, &rig.admin];
    for (token, expected) in callers.into_iter().zip(["200", "200", "200", "503", "200"]) {
        let mut stream = rig.begin_post(token, CHUNKED).await;
        send_chunk(&mut stream, "garbage").await;
        assert!(read_until(&mut stream, "\r\n").await.contains(expected));
        let (follower, status) = follow(&rig, token).await;
        assert_eq!(status, expected);
        open.extend([stream, follower]);
    }
    for limit in ["streams", "followers"] {
        assert_eq!(metric(&rig, &format!(r#"limit_refusals_total{{limit="{limit}"}}"#)).await, 1);
    }
}

#[tokio::test]
async fn bodies_that_are_read_whole_share_a_fixed_amount_of_memory() {
    let rig = Rig::with(|settings| settings.limits.queue_timeout = Duration::from_millis(100)).await;
    let other = rig.tokens.create("other".parse().ok(), Grant::new([Role::Admin], "*".parse()), None).await.unwrap().1;
    let mut open = Vec::new();
    for (token, expected) in [(&rig.admin, "100"), (&rig.admin, "503"), (&other, "100")] {
        let headers = format!("Authorization: Bearer {token}\r\nExpect: 100-continue\r\nContent-Length: {}", 60 << 20);
        let mut stream = rig.raw(&format!("PUT /v1/trust HTTP/1.1\r\n{headers}\r\n\r\n")).await;
        assert!(read_until(&mut stream, "\r\n").await.starts_with(&format!("HTTP/1.1 {expected}")));
        open.push(stream);
    }
}

#[tokio::test]
async fn a_follower_that_closes_its_sending_side_is_served_and_one_that_leaves_is_freed() {
    let rig = Rig::with(|settings| {
        settings.limits.followers = 1;
        settings.limits.client_timeout = Duration::from_secs(3600);
        // Less than the pause between keep-alive comments, which would reveal it too.
        settings.limits.queue_timeout = Duration::from_secs(10);
    })
    .await;
    drop(follow(&rig, &rig.admin).await);
    let (mut stream, status) = follow(&rig, &rig.admin).await;
    assert_eq!(status, "200");
    stream.shutdown().await.unwrap();
    read_until(&mut stream, "\r\n:\n\r\n").await;
    rig.submit(diamond(&acme(), "1")).await;
    read_until(&mut stream, "delivered").await;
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
