//! The accept loop, before a service that answers `/` and `/large` at once and anything else never.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use hopseal_net::{Connection, ConnectionMetrics, Listener, Serving};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const HOUR: Duration = Duration::from_secs(3600);
/// More than a socket's buffers take.
const LARGE_BYTES: usize = 32 << 20;
const ASK: &str = "GET / HTTP/1.1\r\n\r\n";
const HANG: &str = "GET /hang HTTP/1.1\r\n\r\n";

async fn serve(connections: usize, client_timeout: Duration) -> SocketAddr {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = listener.address();
    let serving = Serving {
        connections,
        client_timeout,
        shutdown_timeout: HOUR,
        stopping: CancellationToken::new(),
        metrics: ConnectionMetrics::default(),
    };
    tokio::spawn(listener.serve(serving, || None, tower::service_fn(answer)));
    address
}

async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let open = request.extensions().get::<Connection>().unwrap().keep_open();
    let padding = match request.uri().path() {
        "/" => 0,
        "/large" => LARGE_BYTES,
        _ => std::future::pending().await,
    };
    let body = Full::new(Bytes::from(" ".repeat(padding) + "done"));
    // The closure makes the body own the guard. Unlike `map_frame`, `map_err` keeps the body's length known.
    Ok(Response::new(body.map_err(move |never| {
        let _owned = &open;
        never
    })))
}

async fn send(from: &str, to: SocketAddr, text: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{from}:0").parse().unwrap()).unwrap();
    let mut stream = socket.connect(to).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// One answer, or nothing if the connection is closed.
async fn read(stream: &mut TcpStream) -> String {
    let mut read = Vec::new();
    while !read.ends_with(b"done") {
        if !matches!(timeout(Duration::from_secs(60), stream.read_buf(&mut read)).await.unwrap(), Ok(1..)) {
            break;
        }
    }
    String::from_utf8(read).unwrap()
}

#[tokio::test]
async fn the_client_with_the_most_idle_connections_loses_its_oldest() {
    let address = serve(4, HOUR).await;
    let mut oldest = send("127.0.0.2", address, "").await;
    let mut flood = Vec::new();
    for _ in 0..10 {
        flood.push(send("127.0.0.1", address, "").await);
    }
    for stream in &mut flood[..7] {
        assert_eq!(read(stream).await, "");
    }
    for stream in flood[7..].iter_mut().chain([&mut oldest]) {
        stream.write_all(ASK.as_bytes()).await.unwrap();
        assert!(read(stream).await.ends_with("done"));
    }
}

#[tokio::test]
async fn a_guard_in_a_body_of_known_length_lasts_until_the_body_is_written() {
    let address = serve(1, HOUR).await;
    let mut slow = send("127.0.0.1", address, "GET /large HTTP/1.1\r\n\r\n").await;
    slow.readable().await.unwrap();
    // Long enough for the socket's buffers to fill, so that this connection has been idle for the longest.
    sleep(Duration::from_millis(500)).await;
    let mut newer = send("127.0.0.1", address, "").await;
    assert_eq!(read(&mut newer).await, "");
    let response = read(&mut slow).await;
    assert!(response[..200].contains("content-length") && response.ends_with("done"));
}

#[tokio::test]
async fn a_trickle_of_bytes_does_not_keep_a_place() {
    let address = serve(1, HOUR).await;
    let _kept = send("127.0.0.1", address, HANG).await;
    let mut slow = send("127.0.0.1", address, "GET /").await;
    for _ in 0..2000 {
        if slow.write_all(b"x").await.is_err() {
            return;
        }
        sleep(Duration::from_millis(20)).await;
    }
    panic!("it is still open");
}

#[tokio::test]
async fn over_the_limit_a_busy_connection_is_closed_after_its_answer() {
    let address = serve(1, HOUR).await;
    let mut first = send("127.0.0.1", address, ASK).await;
    assert!(!read(&mut first).await.contains("connection: close"));
    first.write_all(HANG.as_bytes()).await.unwrap();
    assert!(read(&mut send("127.0.0.1", address, ASK).await).await.contains("connection: close"));
}

#[tokio::test]
async fn a_client_that_closes_its_sending_side_is_answered_but_not_awaited_for_ever() {
    let address = serve(10, Duration::from_secs(1)).await;
    for (request, answers) in [(ASK.to_owned(), true), (HANG.to_owned(), false), (HANG.repeat(1000), false)] {
        let mut stream = send("127.0.0.1", address, &request).await;
        stream.shutdown().await.unwrap();
        assert_eq!(read(&mut stream).await.ends_with("done"), answers);
    }
}
