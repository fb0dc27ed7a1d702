//! Floods, shares, clients that close their sending side, and the probes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use hopseal_core::{Signer, Tenants, Trust};
use hopseal_engine::{Config, Instance};
use hopseal_sidecar::{Proxy, Settings};
use hopseal_store::Storage;
use hopseal_store::fault::{Disk, Failure};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::world::*;

const HERE: &str = "127.0.0.1";
const ELSEWHERE: &str = "127.0.0.2";

struct Running {
    url: String,
    local: String,
    probes: String,
    /// Each permit lets one of the agent's streams or blocking calls end.
    finish: Arc<Semaphore>,
    stop: Option<oneshot::Sender<()>>,
    stopped: JoinHandle<()>,
}

impl Running {
    async fn start(world: &World, mut settings: Settings) -> Self {
        let finish = Arc::new(Semaphore::new(0));
        settings.upstream = Some(serve(streaming(finish.clone())).await);
        for address in [&mut settings.listen, &mut settings.local, &mut settings.metrics] {
            *address = Some("127.0.0.1:0".to_owned());
        }
        let proxy = Proxy::bind(world.sidecar("a", settings).await).await.unwrap();
        let (stop, is_stopped) = oneshot::channel();
        Self {
            url: proxy.url(),
            local: proxy.local_url().unwrap(),
            probes: proxy.metrics_url().unwrap(),
            finish,
            stop: Some(stop),
            stopped: tokio::spawn(proxy.run(async { _ = is_stopped.await })),
        }
    }

    async fn post(&self, from: &str, path: &str) -> TcpStream {
        let length = MESSAGE.len();
        send(from, &self.url, &format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n{MESSAGE}"))
            .await
    }

    async fn open_stream(&self) -> TcpStream {
        let mut stream = self.post(HERE, "/message:stream").await;
        read_until(&mut stream, "WORKING").await;
        stream
    }

    async fn metric(&self, name: &str) -> u64 {
        let text = get(&self.probes, "/metrics").await.text().await.unwrap();
        text.lines().find_map(|line| line.strip_prefix(&format!("hopseal_sidecar_{name} "))).unwrap().parse().unwrap()
    }

    /// The statuses of `/healthz` and `/readyz`, on which both addresses and the metrics agree.
    async fn probe(&self) -> [u16; 2] {
        let mut statuses = [0; 2];
        for (status, (path, metric)) in statuses.iter_mut().zip([("/healthz", "healthy"), ("/readyz", "ready")]) {
            *status = get(&self.probes, path).await.status().as_u16();
            assert_eq!(get(&self.local, path).await.status(), *status);
            assert_eq!(self.metric(metric).await == 1, *status == 200);
        }
        statuses
    }
}

fn streaming(finish: Arc<Semaphore>) -> Agent {
    agent(move |request| {
        let finish = finish.clone();
        async move {
            if request.uri().path() == "/blocking/message:send" {
                finish.acquire().await.unwrap().forget();
            }
            if request.uri().path() == "/large/message:send" {
                return axum::http::Response::new(Body::from(" ".repeat(4 << 20)));
            }
            if request.uri().path() != "/message:stream" {
                return completing().oneshot(request).await.unwrap();
            }
            let id = rand::random::<u64>().to_string();
            let [first, last] =
                ["WORKING", "COMPLETED"].map(|state| format!("data: {}\n\n", json!({"task": task(&id, state)})));
            let last = async move {
                finish.acquire().await.unwrap().forget();
                last
            };
            let events = stream::iter([first]).chain(stream::once(last)).map(Ok::<_, std::io::Error>);
            let response = axum::http::Response::builder().header("content-type", "text/event-stream");
            response.body(Body::from_stream(events)).unwrap()
        }
    })
}

async fn get(url: &str, path: &str) -> reqwest::Response {
    client().build().unwrap().get(format!("{url}{path}")).send().await.unwrap()
}

async fn send(from: &str, url: &str, text: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{from}:0").parse().unwrap()).unwrap();
    // Small, so that the system can't buffer all of a large response that the test doesn't read.
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(url["http://".len()..].parse().unwrap()).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn read_until(stream: &mut TcpStream, text: &str) -> String {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(text) {
        assert_ne!(soon(stream.read_buf(&mut read)).await.unwrap(), 0, "{}", String::from_utf8_lossy(&read));
    }
    String::from_utf8(read).unwrap()
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

fn limited_to(connections: usize) -> Settings {
    let mut settings = Settings::default();
    settings.connections = connections;
    settings.client_timeout = Duration::from_secs(3600);
    settings
}

#[tokio::test]
async fn a_flood_of_idle_and_slow_connections_shuts_out_no_caller_and_no_probe() {
    let world = World::new().await;
    let proxy = Running::start(&world, limited_to(4)).await;
    let mut quiet = proxy.open_stream().await;
    let mut flood = Vec::new();
    for url in [&proxy.url, &proxy.local, &proxy.probes] {
        for text in [
            "",
            "POST / HTTP/1.1\r\nho",
            "POST /v1/reports HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{",
        ] {
            for _ in 0..12 {
                flood.push(send(HERE, url, text).await);
            }
        }
    }
    read_until(&mut proxy.post(HERE, "/message:send").await, "COMPLETED").await;
    assert_eq!(proxy.probe().await, [200, 200]);
    assert!(proxy.metric("http_connections_evicted_total").await > 0);
    proxy.finish.add_permits(1);
    read_until(&mut quiet, "COMPLETED").await;
}

#[tokio::test]
async fn one_client_gets_three_quarters_of_the_connections_and_another_is_still_served() {
    let world = World::new().await;
    let proxy = Running::start(&world, limited_to(4)).await;
    let _streams = [proxy.open_stream().await, proxy.open_stream().await, proxy.open_stream().await];
    let refused = read_until(&mut proxy.post(HERE, "/message:send").await, "full share").await;
    assert!(refused.starts_with("HTTP/1.1 429") && refused.contains("retry-after: 1"), "{refused}");
    assert_eq!(world.events("request").await.len(), 3);
    assert_eq!(proxy.metric("limit_refusals_total").await, 1);
    read_until(&mut proxy.post(ELSEWHERE, "/message:send").await, "COMPLETED").await;
}

#[tokio::test]
async fn a_request_counts_against_its_clients_share_after_the_connection_is_reset() {
    let world = World::new().await;
    let proxy = Running::start(&world, limited_to(4)).await;
    for count in 1..=3 {
        let stream = proxy.post(HERE, "/blocking/message:send").await;
        eventually(async || world.events("request").await.len() == count).await;
        stream.set_zero_linger().unwrap();
    }
    // The one that remains is the connection that asks for the metric.
    eventually(async || proxy.metric("http_connections").await == 1).await;
    let refused = read_until(&mut proxy.post(HERE, "/message:send").await, "\r\n\r\n").await;
    assert!(refused.starts_with("HTTP/1.1 429"), "{refused}");

    proxy.finish.add_permits(3);
    eventually(async || read_until(&mut proxy.post(HERE, "/message:send").await, "\r\n\r\n").await.contains("200 OK"))
        .await;
}

#[tokio::test]
async fn a_response_counts_against_its_clients_share_until_it_is_written() {
    let world = World::new().await;
    let proxy = Running::start(&world, limited_to(4)).await;
    let mut unread = Vec::new();
    for _ in 0..3 {
        let mut stream = proxy.post(HERE, "/large/message:send").await;
        read_until(&mut stream, "200 OK").await;
        unread.push(stream);
    }
    let refused = read_until(&mut proxy.post(HERE, "/message:send").await, "\r\n\r\n").await;
    assert!(refused.starts_with("HTTP/1.1 429"), "{refused}");
}

#[tokio::test]
async fn a_client_that_closes_its_sending_side_gets_its_answer_and_is_not_recorded_as_gone() {
    let world = World::new().await;
    let proxy = Running::start(&world, Settings::default()).await;
    let mut blocking = proxy.post(HERE, "/message:send").await;
    blocking.shutdown().await.unwrap();
    read_until(&mut blocking, "COMPLETED").await;

    let mut streamed = proxy.open_stream().await;
    streamed.shutdown().await.unwrap();
    read_until(&mut streamed, "\r\n:\n\r\n").await;
    proxy.finish.add_permits(1);
    assert!(read_until(&mut streamed, "0\r\n\r\n").await.contains("COMPLETED"));
    assert!(world.events("end").await.is_empty());
}

#[tokio::test]
async fn a_client_that_leaves_a_quiet_stream_is_recorded_as_gone_without_a_timeout() {
    let world = World::new().await;
    let proxy = Running::start(&world, limited_to(100)).await;
    drop(proxy.open_stream().await);
    eventually(async || world.members("end", "outcome").await == ["abandoned"]).await;
}

#[tokio::test]
async fn a_draining_proxy_is_healthy_but_not_ready_and_finishes_its_streams() {
    let world = World::new().await;
    let mut proxy = Running::start(&world, Settings::default()).await;
    let mut stream = proxy.open_stream().await;
    assert_eq!(proxy.probe().await, [200, 200]);
    drop(proxy.stop.take());
    eventually(async || get(&proxy.probes, "/readyz").await.status() == 503).await;
    assert_eq!(proxy.probe().await, [200, 503]);
    proxy.finish.add_permits(1);
    read_until(&mut stream, "COMPLETED").await;
    soon(proxy.stopped).await.unwrap();
}

#[tokio::test]
async fn a_failed_store_fails_both_probes() {
    let disk = Disk::default();
    let world = World::on(disk.open().unwrap()).await;
    let proxy = Running::start(&world, Settings::default()).await;
    read_until(&mut proxy.post(HERE, "/message:send").await, "COMPLETED").await;
    disk.fail_write(0, Failure::Lost);
    read_until(&mut proxy.post(HERE, "/message:send").await, "HTTP/1.1 503").await;
    assert_eq!(proxy.probe().await, [503, 503]);
}

#[tokio::test]
async fn a_proxy_whose_key_is_not_trusted_is_not_ready_until_it_is() {
    let world = World::new().await;
    let proxy = Running::start(&world, Settings::default()).await;
    for (key, readiness) in [(key("z"), 503), (key("a"), 200)] {
        let member = Signer::new("a".parse().unwrap(), key).member(Tenants::All).unwrap();
        world.instance.set_trust(&"operator".parse().unwrap(), [member].into_iter().collect()).await.unwrap();
        assert_eq!(proxy.probe().await, [200, readiness]);
    }
}

#[tokio::test]
async fn a_proxy_adds_its_agent_to_a_replaced_trust_again_unless_its_key_is_revoked() {
    let world = World { instance: Instance::open(Storage::memory(), Config::default()).await.unwrap() };
    let proxy = Running::start(&world, Settings::default()).await;
    let operator = "operator".parse().unwrap();
    let only_b: Trust = [signer("b").member(Tenants::All).unwrap()].into_iter().collect();

    world.instance.set_trust(&operator, only_b.clone()).await.unwrap();
    assert_eq!(proxy.probe().await, [200, 200]);
    read_until(&mut proxy.post(HERE, "/message:send").await, "COMPLETED").await;
    assert_eq!(world.members("transition", "to").await, ["TASK_STATE_COMPLETED"]);
    assert!(world.instance.trust().agent(signer("b").id()).is_some());

    let kid = "a-1".parse().unwrap();
    world.instance.revoke_key(&operator, signer("a").id(), &kid, world.instance.now()).await.unwrap();
    world.instance.set_trust(&operator, only_b).await.unwrap();
    read_until(&mut proxy.post(HERE, "/message:send").await, "HTTP/1.1").await;
    assert_eq!(proxy.probe().await, [200, 503]);
    assert!(world.instance.trust().agent(signer("a").id()).unwrap().key(&kid).unwrap().revoked.is_some());
}

#[tokio::test]
async fn a_proxy_whose_agent_came_from_the_trust_file_is_not_ready_once_that_is_removed() {
    let world = World::new().await;
    let proxy = Running::start(&world, Settings::default()).await;
    world.instance.set_trust(&"operator".parse().unwrap(), Trust::default()).await.unwrap();
    read_until(&mut proxy.post(HERE, "/message:send").await, "HTTP/1.1").await;
    assert_eq!(proxy.probe().await, [200, 503]);
}
