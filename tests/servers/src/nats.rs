//! A NATS server with JetStream.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::{free_port, wait_for};

/// `nats-server`, or the program that `HOPSEAL_NATS_SERVER` names, storing in a temporary folder.
pub struct Nats {
    process: Option<Child>,
    port: u16,
    folder: TempDir,
    has_jetstream: bool,
}

impl Nats {
    /// Starts one on a free loopback port, and waits until it is ready.
    pub fn start() -> Result<Self> {
        Self::start_with("")
    }

    /// As [`Nats::start`], with these lines in its configuration file, such as for TLS or accounts.
    pub fn start_with(configuration: &str) -> Result<Self> {
        Self::launch(configuration, true)
    }

    /// Starts one that takes leaf nodes, with JetStream in the domain `hub`. Returns it with their configuration.
    pub fn start_hub() -> Result<(Self, String)> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let hub = Self::start_with(&format!("jetstream {{ domain: hub }}\nleafnodes {{ listen: '{address}' }}"))?;
        Ok((hub, format!("leafnodes {{ remotes: [{{ url: 'nats://{address}' }}] }}\n")))
    }

    /// Starts a leaf node, and waits until it has reached its hub. It has JetStream only if `configuration` says so.
    pub fn start_leaf(configuration: &str) -> Result<Self> {
        let leaf = Self::launch(configuration, configuration.contains("jetstream"))?;
        wait_for("the leaf node's hub", || leaf.request("$JS.hub.API.INFO", "", "").is_ok())?;
        Ok(leaf)
    }

    fn launch(configuration: &str, has_jetstream: bool) -> Result<Self> {
        let mut nats = Self { process: None, port: free_port()?, folder: tempfile::tempdir()?, has_jetstream };
        nats.configure(configuration)?;
        nats.restart()?;
        Ok(nats)
    }

    /// Replaces its configuration file, which it reads on a restart or on SIGHUP.
    pub fn configure(&self, configuration: &str) -> Result<()> {
        // A reload forgets a `--store_dir`, and is then refused for changing it.
        let store = format!("store_dir: {:?}", self.folder.path());
        Ok(fs::write(self.folder.path().join("nats.conf"), format!("{store}\n{configuration}"))?)
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("nats.log")).unwrap_or_default()
    }

    /// Such as `nats://127.0.0.1:4222`.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Its process, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Sends one message as any client might, with no checks, and returns the answer. `headers` end in CRLF each.
    pub fn request(&self, subject: impl AsRef<[u8]>, headers: &str, body: impl AsRef<[u8]>) -> Result<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let (headers, body) = (format!("NATS/1.0\r\n{headers}\r\n"), body.as_ref());
        let start = b"CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\nSUB answer 1\r\nHPUB ";
        let middle = format!(" answer {} {}\r\n{headers}", headers.len(), headers.len() + body.len());
        stream.write_all(&[start, subject.as_ref(), middle.as_bytes(), body, b"\r\n"].concat())?;
        let mut lines = BufReader::new(stream).lines();
        while let Some(line) = lines.next().transpose()? {
            ensure!(!line.starts_with("-ERR"), "nats-server says {line}");
            ensure!(!line.starts_with("NATS/1.0 503"), "nothing answers on that subject");
            if line.starts_with("MSG ") {
                return Ok(lines.next().context("the answer has no body")??);
            }
        }
        bail!("nats-server hung up")
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Kills it if it runs, and starts it on the same port and store.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = self.folder.path().join("nats.log");
        let mut command = Command::new(program());
        command.args(["--addr", "127.0.0.1", "--port", &self.port.to_string()]);
        if self.has_jetstream {
            command.arg("--jetstream");
        }
        command.arg("--config").arg(self.folder.path().join("nats.conf"));
        let started = command.stderr(File::create(&log)?).spawn();
        let process = self.process.insert(started.context("can't start nats-server; install it")?);

        let said = || fs::read_to_string(&log).unwrap_or_default();
        let is_ready = || said().contains("Server is ready");
        wait_for("nats-server", || is_ready() || !matches!(process.try_wait(), Ok(None)))?;
        ensure!(is_ready(), "nats-server ended:\n{}", said());
        Ok(())
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

fn program() -> PathBuf {
    // Debian puts it where only root's PATH looks.
    let debian = Some(PathBuf::from("/usr/sbin/nats-server")).filter(|path| path.exists());
    std::env::var_os("HOPSEAL_NATS_SERVER").map(PathBuf::from).or(debian).unwrap_or_else(|| "nats-server".into())
}
