//! The stated limits, just under and far over, and what only a raw socket can send.

use hopseal_sidecar::{Proxy, Settings};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::world::*;

async fn send(url: &str, headers: &str, body: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(&url["http://".len()..]).await.unwrap();
    let request = format!("POST /message:send HTTP/1.1\r\nhost: a\r\n{headers}\r\n{body}");
    // A refusal may come before it is all sent.
    let _ = stream.write_all(request.as_bytes()).await;
    BufReader::new(stream)
}

async fn status(stream: &mut BufReader<TcpStream>) -> u16 {
    let mut line = String::new();
    soon(stream.read_line(&mut line)).await.unwrap();
    line[9..12].parse().unwrap()
}

#[tokio::test]
async fn a_body_and_its_headers_pass_at_their_limits_and_are_refused_at_once_beyond() {
    let world = World::new().await;
    let mut settings = Settings::default();
    settings.message_bytes = 1000;
    let url = world.proxy(completing(), settings).await;
    let many = |count| (0..count).map(|n| format!("x-{n}: y\r\n")).collect::<String>();
    let long = |bytes| format!("x: {}\r\n", "y".repeat(bytes));
    let chunked = "transfer-encoding: chunked\r\n".to_owned();
    let drip = |bytes| "1\r\n \r\n".repeat(bytes) + "0\r\n\r\n";
    for (headers, body, expected) in [
        ("content-length: 1000\r\n".to_owned(), " ".repeat(1000), 200),
        ("content-length: 1000000000000\r\n".to_owned(), String::new(), 413),
        (chunked.clone(), drip(1000), 200),
        (chunked, drip(1001), 413),
        (many(90), String::new(), 200),
        (many(1000), String::new(), 431),
        (long(120 << 10), String::new(), 200),
        (long(300 << 10), String::new(), 431),
    ] {
        assert_eq!(status(&mut send(&url, &headers, &body).await).await, expected, "{headers:.40}");
    }
}

#[tokio::test]
async fn a_stalled_body_is_given_up() {
    let world = World::new().await;
    let mut settings = Settings::default();
    settings.client_timeout = std::time::Duration::from_millis(500);
    let url = world.proxy(completing(), settings).await;
    assert_eq!(status(&mut send(&url, "content-length: 9\r\n", "{").await).await, 408);
}

#[tokio::test]
async fn a_reply_in_chunks_is_not_cut_by_a_length_beside_them() {
    let world = World::new().await;
    let mut settings = Settings::default();
    let agent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    settings.upstream = Some(format!("http://{}", agent.local_addr().unwrap()));
    settings.listen = Some("127.0.0.1:0".to_owned());
    let proxy = Proxy::bind(world.sidecar("a", settings).await).await.unwrap();
    let url = proxy.url();
    tokio::spawn(proxy.run(std::future::pending()));

    let mut client = send(&url, "connection: close\r\n", "").await;
    let mut request = BufReader::new(agent.accept().await.unwrap().0).lines();
    while !request.next_line().await.unwrap().unwrap().is_empty() {}
    let reply = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\ntransfer-encoding: chunked\r\nconnection: x\r\n\
        connection: private\r\nprivate: 1\r\n\r\n5\r\nwhole\r\n0\r\n\r\n";
    request.get_mut().write_all(reply.as_bytes()).await.unwrap();
    let mut passed = String::new();
    soon(client.read_to_string(&mut passed)).await.unwrap();
    assert!(
        passed.contains("content-length: 5") && passed.ends_with("whole") && !passed.contains("private"),
        "{passed}"
    );
}
