//! The sidecar's cases: `hopseal proxy` in one process, and a trivial agent with its clients in another.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use hopseal::Backend;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use crate::cases::Bench;
use crate::http::{Server, connect, memory_mib};
use crate::job::{Job, rate_and_waits};
use crate::process;
use crate::report::Unit;

const CONNECTIONS: u64 = 128;
const STREAMS: usize = 2000;
const ARTIFACT_MEGABYTES: usize = 100;
const SEND: &str = r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"m-1","role":"ROLE_USER","parts":[{"text":"Book the flight to Lisbon"}]}}}"#;

#[derive(Serialize, Deserialize)]
pub(crate) enum Calls {
    /// Blocking calls. Gives calls a second, and the median wait with the sidecar and without, in microseconds.
    Blocking { calls: u64, connections: u64 },
    /// Streams that stay open after their first event. Gives the sidecar's peak memory.
    Streams,
    /// One large artifact in a reply, and one in a stream. Gives the sidecar's peak memory.
    Artifacts,
}

impl Bench<'_> {
    pub(crate) fn sidecar(&mut self, backend: Backend) -> Result<()> {
        let (seed, trails) = (self.options.seed, self.options.trails);
        let [rate, _, _] = self.proxied(backend, Calls::Blocking { calls: trails * 3, connections: CONNECTIONS })?;
        let [_, lone, direct] = self.proxied(backend, Calls::Blocking { calls: trails / 10, connections: 1 })?;
        let (data, name) = (self.fresh("scratch")?, backend.to_string());
        let [_, commit, _] =
            Job::Appends { data, backend: name, seed, trails: trails / 60, submitters: 1 }.run(self.folder)?;
        let ([streams], [artifacts]) =
            (self.proxied(backend, Calls::Streams)?, self.proxied(backend, Calls::Artifacts)?);
        self.row("sidecar", backend)
            .add("recorded calls", Unit::CallsASecond, rate)
            .add("lone call", Unit::Microseconds, lone)
            .add("lone call with no sidecar", Unit::Microseconds, direct)
            .add("two durable commits", Unit::Microseconds, 2.0 * commit)
            .add("lone call, beyond those two", Unit::Microseconds, lone - direct - 2.0 * commit)
            .add("2,000 open streams", Unit::Mebibytes, streams)
            .add("100 MB artifacts", Unit::Mebibytes, artifacts);
        Ok(())
    }

    /// Requires afterwards that each call left its request and its task on record.
    fn proxied<const N: usize>(&self, backend: Backend, calls: Calls) -> Result<[f64; N]> {
        let (expected, unfinished) = match calls {
            Calls::Blocking { calls, connections } => (calls.div_ceil(connections) * connections, 0),
            Calls::Streams => (STREAMS as u64, STREAMS),
            Calls::Artifacts => (2, 0),
        };
        let folder = format!("--data {} --backend {backend}", self.fresh("scratch")?);
        let figures = Job::Sidecar(folder.clone(), calls).run(self.folder)?;
        let coverage = self.hopseal(i32::from(unfinished > 0), &format!("coverage {folder} --json"))?.last_line;
        let coverage: serde_json::Value = serde_json::from_str(&coverage)?;
        let recorded = (coverage["requests"].as_u64(), coverage["unfinished"].as_array().map(Vec::len));
        ensure!(
            recorded == (Some(expected), Some(unfinished)),
            "{expected} calls were made, and {recorded:?} recorded"
        );
        Ok(figures)
    }
}

impl Calls {
    pub(crate) async fn make(self, folder: &str) -> Result<Vec<f64>> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let agent = listener.local_addr()?.to_string();
        tokio::spawn(serve(listener));
        let arguments = format!("proxy {folder} --listen 127.0.0.1:0 --upstream http://{agent}");
        let (proxy, address) = Server::start(process::hopseal(".".as_ref(), &arguments)?)?;
        let mut open = Vec::new();
        match self {
            Self::Blocking { calls, connections } => {
                let (with, without) =
                    (block(&address, calls, connections).await?, block(&agent, calls, connections).await?);
                return Ok(vec![with[0], with[1], without[1]]);
            }
            Self::Streams => {
                for _ in 0..STREAMS {
                    let mut events = post(&mut connect(&address).await?, "/open").await?;
                    events.frame().await.context("a stream ended")??;
                    open.push(events);
                }
            }
            Self::Artifacts => {
                for path in ["/large", "/large-stream"] {
                    let (mut body, mut bytes) = (post(&mut connect(&address).await?, path).await?, 0);
                    while let Some(frame) = body.frame().await {
                        bytes += frame?.data_ref().map_or(0, Bytes::len);
                    }
                    ensure!(bytes > ARTIFACT_MEGABYTES * 1_000_000, "only {bytes} bytes came");
                }
            }
        }
        Ok(vec![memory_mib(proxy.pid(), "VmHWM:")?])
    }
}

async fn block(address: &str, calls: u64, connections: u64) -> Result<Vec<f64>> {
    let (each, mut clients) = (calls.div_ceil(connections), Vec::new());
    for _ in 0..connections {
        let mut sender = connect(address).await?;
        clients.push(async move {
            let mut waits = Vec::new();
            for _ in 0..each {
                let started = Instant::now();
                post(&mut sender, "/").await?.collect().await?;
                waits.push(started.elapsed().as_secs_f64());
            }
            Ok(waits)
        });
    }
    rate_and_waits(each * connections, clients).await
}

async fn post(sender: &mut SendRequest<Full<Bytes>>, path: &str) -> Result<Incoming> {
    let request = Request::post(path).header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
    sender.ready().await?;
    let response = sender.send_request(request.header(AUTHORIZATION, "Bearer tok-1").body(SEND.into())?).await?;
    ensure!(response.status() == 200, "a call was answered with {}", response.status());
    Ok(response.into_body())
}

async fn serve(listener: TcpListener) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let http = hyper::server::conn::http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(socket), hyper::service::service_fn(answer)));
    }
}

/// A new task for each request, in the form that its path names.
async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>> {
    let path = request.uri().path().to_owned();
    request.collect().await?;
    let (is_open, is_stream) = (path == "/open", path == "/open" || path == "/large-stream");
    let (id, state) = (rand::random::<u128>(), if is_open { "WORKING" } else { "COMPLETED" });
    let (kind, lead, end) =
        if is_stream { ("text/event-stream", "data: ", "\n\n") } else { ("application/json", "", "") };
    let task = format!(
        r#"{lead}{{"jsonrpc":"2.0","id":1,"result":{{"task":{{"id":"{id:032x}","contextId":"{:032x}","status":{{"state":"TASK_STATE_{state}"}}"#,
        !id
    );
    let mut chunks: Vec<Bytes> = Vec::new();
    if path.starts_with("/large") {
        chunks.push(format!(r#"{task},"artifacts":[{{"artifactId":"a","parts":[{{"raw":""#).into());
        chunks.extend(std::iter::repeat_n(Bytes::from("QUJD".repeat(250_000)), ARTIFACT_MEGABYTES));
        chunks.push(format!(r#""}}]}}]}}}}}}{end}"#).into());
    } else {
        chunks.push(format!("{task}}}}}}}{end}").into());
    }
    let frames = stream::iter(chunks).chain(stream::pending().take(is_open.into())).map(|chunk| Ok(Frame::data(chunk)));
    Ok(Response::builder().header(CONTENT_TYPE, kind).body(StreamBody::new(frames))?)
}
