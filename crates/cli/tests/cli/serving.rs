//! Runs `hopseal serve` on a free port of loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hopseal_client::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::shell::Shell;

/// It is killed when dropped.
pub(crate) struct Serving {
    child: Child,
    pub(crate) url: String,
}

impl Shell {
    /// Returns once it listens.
    pub(crate) fn serve(&self, arguments: &str) -> Serving {
        Serving::start(&mut self.command(&format!("serve --listen 127.0.0.1:0 {arguments}")))
    }

    pub(crate) fn token(&self, arguments: &str) -> String {
        self.expect(0, &format!("token create {arguments}")).stdout.trim().to_owned()
    }
}

impl Serving {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut serving = Self { child: command.stdout(Stdio::piped()).spawn().unwrap(), url: String::new() };
        let line = BufReader::new(serving.child.stdout.take().unwrap()).lines().next().expect("it ended").unwrap();
        serving.url = line.strip_prefix("listening on ").unwrap().to_owned();
        serving
    }

    /// It doesn't try again.
    pub(crate) fn client(&self, token: &str) -> Client {
        Client::builder(&self.url, token).retries(0).build().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The status of a `GET` with no token.
    pub(crate) async fn probe(&self, path: &str) -> u16 {
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
        http.get(format!("{}{path}", self.url)).send().await.unwrap().status().as_u16()
    }

    pub(crate) async fn await_probe(&self, path: &str, status: u16) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.probe(path).await != status {
            assert!(Instant::now() < deadline, "{path} never gave {status}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Returns the exit code, if it had one.
    pub(crate) fn stop(mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        eventually(|| self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
