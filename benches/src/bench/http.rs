//! The service's cases: `hopseal serve` in one process, and its clients in another on the same cores.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hopseal::Backend;
use hopseal_benches::{HOPS_A_TRAIL, Load};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::cases::Bench;
use crate::job::{Job, Share, rate_and_waits, shares};
use crate::process;
use crate::report::Unit;

const CONNECTIONS: u64 = 256;
pub(crate) const BATCH_CONNECTIONS: u64 = 8;
pub(crate) const BATCH_LINES: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(120);
/// Ten minutes at the default load.
const SOAK_A_TRAIL: Duration = Duration::from_millis(30);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) address: String,
    token: String,
    pid: u32,
}

/// Each gives hops a second first, unless it says otherwise.
#[derive(Serialize, Deserialize)]
pub(crate) enum Traffic {
    /// `hops.jsonl` as one body.
    Stream,
    /// Connections each wait for one post before the next. Gives the median and 99th percentile of the wait too.
    Posts { seed: u64, trails: u64, connections: u64, lines: usize },
    /// New trails for a time, a hop a post. Gives the server's highest memory in each quarter of it too.
    Soak { seed: u64, time: Duration },
    /// New trails in every tenant, until a post is accepted whole. Gives nothing.
    Insist { seed: u64 },
}

/// It is killed when dropped.
pub(crate) struct Server(Child);

impl Server {
    /// Gives its address too, once it listens.
    pub(crate) fn start(mut command: Command) -> Result<(Self, String)> {
        let mut server = Self(command.stdout(Stdio::piped()).spawn()?);
        let announced = BufReader::new(server.0.stdout.take().context("no pipe")?).lines().next();
        Ok((server, announced.context("the server didn't start")??.replace("listening on http://", "")))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Bench<'_> {
    pub(crate) fn http(&mut self, backend: Backend) -> Result<()> {
        let (seed, trails) = (self.options.seed, self.options.trails);
        let hops = trails * HOPS_A_TRAIL;
        let reconcile = hops as f64 / self.reconcile("scratch", backend, "hops.jsonl", hops, 0)?.seconds;
        let posts = |connections, lines| Traffic::Posts { seed, trails, connections, lines };
        let [stream] = self.served(backend, Traffic::Stream)?;
        let [batches, _, _] = self.served(backend, posts(BATCH_CONNECTIONS, BATCH_LINES))?;
        let [single, median, tail] = self.served(backend, posts(CONNECTIONS, 1))?;
        self.row("http", backend)
            .add("one stream", Unit::HopsASecond, stream)
            .add("one stream / reconcile", Unit::Ratio, stream / reconcile)
            .add("batches", Unit::HopsASecond, batches)
            .add("batches / reconcile", Unit::Ratio, batches / reconcile)
            .add("single hops", Unit::HopsASecond, single)
            .add("single hops, median wait", Unit::Microseconds, median)
            .add("single hops, 99th percentile", Unit::Microseconds, tail);
        Ok(())
    }

    pub(crate) fn soak(&mut self, backend: Backend) -> Result<()> {
        let time = SOAK_A_TRAIL * u32::try_from(self.options.trails)?;
        eprintln!("soak: {backend}, {} s", time.as_secs());
        let [rate, first, second, third, last] =
            self.served(backend, Traffic::Soak { seed: self.options.seed, time })?;
        self.row("soak", backend)
            .add("rate", Unit::HopsASecond, rate)
            .add("memory, first quarter", Unit::Mebibytes, first)
            .add("memory, second quarter", Unit::Mebibytes, second)
            .add("memory, third quarter", Unit::Mebibytes, third)
            .add("memory, last quarter", Unit::Mebibytes, last)
            .add("last quarter / second", Unit::Ratio, last / second);
        Ok(())
    }

    /// Sends traffic to a new server on loopback. The token names its tenants, so that each hop's is checked.
    fn served<const N: usize>(&self, backend: Backend, traffic: Traffic) -> Result<[f64; N]> {
        let folder = format!("--data {} --backend {backend}", self.fresh("scratch")?);
        let (_server, target) = self.serve(&folder, "submit")?;
        Job::Http(vec![target], traffic).run(self.folder)
    }

    /// Starts a server on the folder that these options name, with a token for this role.
    pub(crate) fn serve(&self, folder: &str, role: &str) -> Result<(Server, Target)> {
        let load = Load::new(self.options.seed)?;
        let tenants = String::from_iter(load.tenants().iter().map(|tenant| format!(" --tenant {tenant}")));
        let token = self.hopseal(0, &format!("token create {folder} --role {role}{tenants}"))?.last_line;
        let (server, address) = Server::start(process::hopseal(
            self.folder,
            &format!("serve {folder} --trust trust.json --listen 127.0.0.1:0"),
        )?)?;
        let pid = server.pid();
        Ok((server, Target { address, token, pid }))
    }
}

impl Traffic {
    /// Only [`Traffic::Posts`] uses more than the first server: its connections take them in turn.
    pub(crate) async fn send(self, targets: Vec<Target>) -> Result<Vec<f64>> {
        let target = targets.first().context("no server")?.clone();
        match self {
            Self::Stream => {
                let body = Bytes::from(std::fs::read("hops.jsonl")?);
                let (hops, mut connection) = (count(&body, b"\n"), target.connect().await?);
                Ok(vec![hops as f64 / connection.post(body, hops).await?])
            }
            Self::Posts { seed, trails, connections, lines } => {
                let mut clients = Vec::new();
                for (Share { lines: share, .. }, target) in
                    shares(seed, trails, connections, 0)?.into_iter().zip(targets.iter().cycle())
                {
                    let bodies = share.chunks(lines).map(|lines| (Bytes::from(lines.join(&b'\n')), lines.len()));
                    clients.push(target.connect().await?.post_each(Vec::from_iter(bodies)));
                }
                rate_and_waits(trails * HOPS_A_TRAIL, clients).await
            }
            Self::Soak { seed, time } => soak(target, Load::new(seed)?.into(), time).await,
            Self::Insist { seed } => insist(target, &Load::new(seed)?).await.map(|()| vec![]),
        }
    }
}

async fn insist(target: Target, load: &Load) -> Result<()> {
    let (started, mut roots) =
        (Instant::now(), (0..).map_while(|number| load.diamond(number).ok()?.into_iter().next()));
    loop {
        let mut body = String::new();
        for tenant in load.tenants() {
            body += &format!("{}\n", roots.find(|root| root.hop().tenant() == tenant).context("no trail")?);
        }
        match target.connect().await?.post(body.into(), load.tenants().len()).await {
            Err(_) if started.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(50)).await,
            posted => return posted.map(drop),
        }
    }
}

async fn soak(target: Target, load: Arc<Load>, time: Duration) -> Result<Vec<f64>> {
    let (started, trails, mut clients) = (Instant::now(), Arc::new(AtomicU64::new(0)), JoinSet::new());
    for _ in 0..CONNECTIONS {
        let (mut connection, load, trails) = (target.connect().await?, load.clone(), trails.clone());
        clients.spawn(async move {
            while started.elapsed() < time {
                for hop in load.diamond(trails.fetch_add(1, Ordering::Relaxed))? {
                    connection.post(hop.to_string().into(), 1).await?;
                }
            }
            anyhow::Ok(())
        });
    }
    let mut highest = [0.0; 4];
    while let Some(quarter) = highest.get_mut((4.0 * started.elapsed().div_duration_f64(time)) as usize) {
        *quarter = memory_mib(target.pid, "VmRSS:")?.max(*quarter);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    clients.join_all().await.into_iter().collect::<Result<()>>()?;
    let rate = (trails.load(Ordering::Relaxed) * HOPS_A_TRAIL) as f64 / started.elapsed().as_secs_f64();
    Ok([rate].into_iter().chain(highest).collect())
}

impl Target {
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let sender = connect(&self.address).await?;
        Ok(Connection { sender, bearer: format!("Bearer {}", self.token).parse()? })
    }
}

pub(crate) async fn connect(address: &str) -> Result<SendRequest<Full<Bytes>>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// One of a process's figures in `/proc`.
pub(crate) fn memory_mib(pid: u32, figure: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(figure)?.split_whitespace().next());
    Ok(kib.context("the server has ended")?.parse::<f64>()? / 1024.0)
}

pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    bearer: HeaderValue,
}

impl Connection {
    /// Requires that all `hops` are plainly accepted, and gives the wait in seconds.
    async fn post(&mut self, body: Bytes, hops: usize) -> Result<f64> {
        let (waited, answer) = self.send(hyper::Request::post("/v1/deliveries"), body).await?;
        let accepted = count(&answer, br#""verdict":"accept","reason":null"#);
        ensure!(accepted == hops, "{accepted} of {hops} hops were accepted: {:.300}", String::from_utf8_lossy(&answer));
        Ok(waited)
    }

    /// Requires that the answer has `text`, and gives the wait in seconds.
    pub(crate) async fn get(&mut self, path: &str, text: &str) -> Result<f64> {
        let (waited, answer) = self.send(hyper::Request::get(path), Bytes::new()).await?;
        ensure!(count(&answer, text.as_bytes()) > 0, "{path} lacks {text:?}: {}", String::from_utf8_lossy(&answer));
        Ok(waited)
    }

    async fn send(&mut self, request: hyper::http::request::Builder, body: Bytes) -> Result<(f64, Bytes)> {
        let (started, request) =
            (Instant::now(), request.header(HOST, "localhost").header(AUTHORIZATION, &self.bearer));
        self.sender.ready().await?;
        let answer = self.sender.send_request(request.body(body.into())?).await?.collect().await?;
        Ok((started.elapsed().as_secs_f64(), answer.to_bytes()))
    }

    async fn post_each(mut self, bodies: Vec<(Bytes, usize)>) -> Result<Vec<f64>> {
        let mut waits = Vec::with_capacity(bodies.len());
        for (body, hops) in bodies {
            waits.push(self.post(body, hops).await?);
        }
        Ok(waits)
    }
}

fn count(bytes: &[u8], text: &[u8]) -> usize {
    memchr::memmem::find_iter(bytes, text).count()
}
