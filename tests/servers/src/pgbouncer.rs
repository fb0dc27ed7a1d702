//! A PgBouncer before a PostgreSQL server.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::{Context, Result, ensure};

use crate::postgres::{PASSWORD, Postgres, psql};
use crate::{free_port, wait_for};

/// A pooler on a port of 127.0.0.1. It offers each database under its own name, and `postgres` as `alias` too.
pub struct PgBouncer<'a> {
    server: &'a Postgres,
    port: u16,
    process: Child,
}

impl<'a> PgBouncer<'a> {
    /// Starts one whose `auth_file` has only the superuser. `settings` are more lines for the section `[pgbouncer]`.
    pub fn start(server: &'a Postgres, settings: &str) -> Result<Self> {
        let port = free_port()?;
        Ok(Self { server, port, process: spawn(server, port, settings)? })
    }

    /// Kills it, and starts it on the same port with other settings.
    pub fn restart(&mut self, settings: &str) -> Result<()> {
        self.process.kill()?;
        self.process.wait()?;
        self.process = spawn(self.server, self.port, settings)?;
        Ok(())
    }

    /// Changes a setting while clients stay connected.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        psql(&self.url("pgbouncer"), &format!("SET {name} = '{value}'")).map(drop)
    }

    /// The superuser's URL for a database.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{PASSWORD}@127.0.0.1:{}/{database}", self.port)
    }
}

impl Drop for PgBouncer<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn spawn(server: &Postgres, port: u16, settings: &str) -> Result<Child> {
    let users = server.write_file("pgbouncer.users", &format!("\"postgres\" \"{PASSWORD}\"\n"))?;
    let upstream = format!("host=127.0.0.1 port={}", server.port());
    let text = format!(
        "[databases]\nalias = {upstream} dbname=postgres\n* = {upstream}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nadmin_users = postgres\n\
         auth_type = scram-sha-256\nauth_file = {}\n{settings}\n",
        users.display()
    );
    let file = server.write_file(&format!("pgbouncer-{port}.ini"), &text)?;
    let log = file.with_extension("log");
    let mut command = server.command(program());
    let mut process =
        command.arg(file).stderr(File::create(&log)?).spawn().context("can't run pgbouncer; install PgBouncer")?;
    let mut ended = false;
    wait_for("PgBouncer to start", || {
        ended = !matches!(process.try_wait(), Ok(None));
        ended || TcpStream::connect(("127.0.0.1", port)).is_ok()
    })?;
    ensure!(!ended, "PgBouncer didn't start: {}", fs::read_to_string(log)?);
    Ok(process)
}

/// Debian keeps it off an ordinary user's path.
fn program() -> PathBuf {
    let debian = Path::new("/usr/sbin/pgbouncer");
    if debian.exists() { debian.into() } else { "pgbouncer".into() }
}
