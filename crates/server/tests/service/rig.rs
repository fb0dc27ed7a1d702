//! A server on a free port, and ways to talk to it.

use std::time::Duration;

use hopseal_client::Client;
use hopseal_core::{Delivery, Event};
use hopseal_engine::Instance;
use hopseal_server::{Grant, Role, Server, Settings, Tokens};
use hopseal_store::Storage;
use hopseal_tests::{Clock, START, acme, agent, trusting};
use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(crate) struct Rig {
    pub(crate) instance: Instance,
    pub(crate) clock: Clock,
    pub(crate) tokens: Tokens,
    pub(crate) url: String,
    /// An admin's token for every tenant.
    pub(crate) admin: String,
    http: reqwest::Client,
    stop: oneshot::Sender<()>,
    running: JoinHandle<()>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub(crate) async fn with(set: impl FnOnce(&mut Settings)) -> Self {
        Self::on(Storage::memory(), set).await
    }

    pub(crate) async fn on(storage: Storage, set: impl FnOnce(&mut Settings)) -> Self {
        let clock = Clock::default();
        let instance = Instance::open(storage, clock.config(trusting(&["a", "b", "c", "d"]))).await.unwrap();
        Self::serving(instance, clock, set).await
    }

    pub(crate) async fn serving(instance: Instance, clock: Clock, set: impl FnOnce(&mut Settings)) -> Self {
        let mut rig = Self::without_admin(instance, clock, set).await;
        rig.admin = rig.token(Role::Admin, "*").await;
        rig
    }

    pub(crate) async fn without_admin(instance: Instance, clock: Clock, set: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        settings.listen = "127.0.0.1:0".to_owned();
        set(&mut settings);
        let server = Server::bind(instance.clone(), settings).await.unwrap();
        let (url, tokens, (stop, stopped)) = (server.url(), server.tokens(), oneshot::channel());
        let running = tokio::spawn(server.run(async { _ = stopped.await }));
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
        Self { instance, clock, tokens, url, admin: String::new(), http, stop, running }
    }

    pub(crate) async fn stop(self) -> (Instance, Clock) {
        drop(self.stop);
        soon(self.running).await.unwrap();
        (self.instance, self.clock)
    }

    /// It is named `ROLE in TENANT`.
    pub(crate) async fn token(&self, role: Role, tenant: &str) -> String {
        let (name, grant) = (format!("{role} in {tenant}").parse().ok(), Grant::new([role], tenant.parse()));
        self.tokens.create(name, grant, None).await.unwrap().1
    }

    /// It doesn't try again.
    pub(crate) fn client(&self, token: &str) -> Client {
        Client::builder(&self.url, token).retries(0).build().unwrap()
    }

    pub(crate) async fn submit(&self, deliveries: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.client(&self.admin).submit_all(deliveries).await.unwrap();
    }

    /// `line` is a method and a path. An endless answer is left unread.
    pub(crate) async fn call(&self, token: Option<&str>, line: &str, body: impl Into<reqwest::Body>) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body);
        let response =
            soon(token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth).send()).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let is_endless = headers.get("content-type").is_some_and(|kind| kind == "text/event-stream");
        Reply { status, headers, body: if is_endless { String::new() } else { soon(response.text()).await.unwrap() } }
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.call(Some(&self.admin), &format!("GET {path}"), "").await
    }

    /// Every item of a listing. `path` has a query already.
    pub(crate) async fn all(&self, path: &str) -> Vec<Value> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}{after}")).await.json();
            items.extend(page["items"].as_array().unwrap_or_else(|| panic!("{page}")).clone());
            let Some(next) = page["next"].as_str() else { return items };
            after = format!("&after={next}");
        }
    }

    /// A connection on which `text` has been sent.
    pub(crate) async fn raw(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.split_once("//").unwrap().1).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    /// A submission whose headers have been sent, with this one among them.
    pub(crate) async fn begin_post(&self, token: &str, header: &str) -> TcpStream {
        self.raw(&format!(
            "POST /v1/deliveries HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n{header}\r\n\r\n"
        ))
        .await
    }
}

impl Reply {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        self.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub(crate) async fn send_chunk(stream: &mut TcpStream, line: impl std::fmt::Display) {
    let line = format!("{line}\n");
    stream.write_all(format!("{:x}\r\n{line}\r\n", line.len()).as_bytes()).await.unwrap();
}

/// Reads until `text` has come, and returns all that has.
pub(crate) async fn read_until(stream: &mut TcpStream, text: &str) -> String {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(text) {
        assert_ne!(soon(stream.read_buf(&mut read)).await.unwrap(), 0, "{}", String::from_utf8_lossy(&read));
    }
    String::from_utf8(read).unwrap()
}

/// Reads until the server ends the connection.
pub(crate) async fn read_rest(stream: &mut TcpStream) -> String {
    let mut read = Vec::new();
    let _ = soon(stream.read_to_end(&mut read)).await;
    String::from_utf8(read).unwrap()
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it never happened")
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Stands in for an issuer or a webhook, and returns its URL.
pub(crate) async fn mock(routes: impl FnOnce(String) -> axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes(url.clone())).into_future());
    url
}

/// A trail of one hop, in which A says that a task reached `state` so many seconds after the start.
pub(crate) fn transition(task: &str, state: &str, seconds: u64) -> Delivery {
    let event = Event::new("transition").with("task_id", task).with("to", format!("TASK_STATE_{state}"));
    agent("a").start(&acme(), event).sign(START.after(Duration::from_secs(seconds))).unwrap()
}
