//! A PostgreSQL server: the one whose programs are in `HOPSEAL_POSTGRES_BIN`, or else the newest that Debian installed.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{free_port, wait_for};

/// The superuser's password.
pub const PASSWORD: &str = "superuser-test-password";

/// A server with durable commits and password logins, on a port of 127.0.0.1 and nowhere else.
pub struct Postgres {
    dir: TempDir,
    port: u16,
    /// The user and group to run as, since PostgreSQL refuses to be root.
    account: Option<(u32, u32)>,
    process: Mutex<Option<Child>>,
    databases: AtomicU32,
}

impl Postgres {
    /// Makes a new server in a temporary directory, and waits until it answers.
    pub fn start() -> Result<Self> {
        let id = |which| anyhow::Ok(output(Command::new("id").args([which, "postgres"]))?.parse()?);
        let account = if geteuid().is_root() { Some((id("-u")?, id("-g")?)) } else { None };
        let (dir, port) = (tempfile::tempdir()?, free_port()?);
        let server = Self { dir, port, account, process: Mutex::default(), databases: AtomicU32::default() };
        server.hand_over(server.dir.path())?;
        server.write_file("password", PASSWORD)?;
        let options = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
        output(server.command(program("initdb")).args(options.split(' ')))?;
        server.resume()?;
        Ok(server)
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Where its files are.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// The superuser's URL for the database `postgres`, which starts empty.
    pub fn url(&self) -> String {
        self.url_as("postgres", PASSWORD, "postgres")
    }

    /// The URL for any login and database.
    pub fn url_as(&self, user: &str, password: &str, database: &str) -> String {
        format!("postgres://{user}:{password}@127.0.0.1:{}/{database}", self.port)
    }

    /// Makes another empty database, and gives the superuser's URL for it.
    pub fn new_database(&self) -> Result<String> {
        let name = format!("db{}", self.databases.fetch_add(1, Relaxed));
        psql(&self.url(), &format!("CREATE DATABASE {name}"))?;
        Ok(self.url_as("postgres", PASSWORD, &name))
    }

    /// Changes a setting and reloads, as an administrator would. Returns once new sessions see it.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        psql(&self.url(), &format!("ALTER SYSTEM SET {name} = '{value}'"))?;
        psql(&self.url(), "SELECT pg_reload_conf()")?;
        wait_for("the new setting", || psql(&self.url(), &format!("SHOW {name}")).is_ok_and(|shown| shown == value))
    }

    /// Writes a file that only the server can read, such as a TLS key, and says where.
    pub fn write_file(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.dir.path().join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        self.hand_over(&path)?;
        Ok(path)
    }

    /// Crashes it, and starts it again on the same port.
    pub fn restart(&self) -> Result<()> {
        self.crash()?;
        self.resume()
    }

    /// Stops it in immediate mode, so that the next start must recover from the write-ahead log.
    pub fn crash(&self) -> Result<()> {
        if let Some(mut process) = self.process().take() {
            kill_process(Pid::from_child(&process), Signal::QUIT)?;
            process.wait()?;
        }
        Ok(())
    }

    /// Stops all its processes with SIGSTOP, until the result is dropped. The kernel still accepts connections.
    pub fn freeze(&self) -> Result<Frozen> {
        let postmaster = Pid::from_child(self.process().as_ref().context("PostgreSQL isn't running")?);
        let mut frozen = Frozen(vec![postmaster]);
        // First, so that it starts no more children.
        kill_process(postmaster, Signal::STOP)?;
        wait_for("PostgreSQL to stop", || state_and_parent(postmaster).is_none_or(|(state, _)| state == "T"))?;
        let processes = fs::read_dir("/proc")?.flatten();
        let pids = processes.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        // Each child has a process group of its own, so they are signalled one by one.
        for child in pids.filter(|pid| state_and_parent(*pid).is_some_and(|(_, parent)| parent == postmaster)) {
            kill_process(child, Signal::STOP)?;
            frozen.0.push(child);
        }
        Ok(frozen)
    }

    /// Starts it after [`Postgres::crash`], and waits until it answers.
    pub fn resume(&self) -> Result<()> {
        let (log, port) = (self.dir.path().join("log"), self.port.to_string());
        let mut command = self.command(program("postgres"));
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", ""]);
        let mut process = self.process();
        ensure!(process.is_none(), "PostgreSQL is running already");
        let child = process.insert(command.stderr(File::options().create(true).append(true).open(&log)?).spawn()?);
        let mut ended = false;
        wait_for("PostgreSQL to start", || {
            ended = !matches!(child.try_wait(), Ok(None));
            let status = fs::read_to_string(self.data_dir().join("postmaster.pid")).unwrap_or_default();
            ended || (status.lines().next() == Some(&child.id().to_string()) && status.trim_end().ends_with("ready"))
        })?;
        process.take_if(|_| ended);
        ensure!(!ended, "PostgreSQL didn't start: {}", fs::read_to_string(log)?);
        Ok(())
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hand_over(&self, path: &Path) -> Result<()> {
        Ok(chown(path, self.account.map(|(user, _)| user), self.account.map(|(_, group)| group))?)
    }

    /// Runs in the server's directory, and as its user.
    pub(crate) fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir);
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}

/// A frozen server's processes, which go on when this is dropped.
#[must_use]
pub struct Frozen(Vec<Pid>);

impl Drop for Frozen {
    fn drop(&mut self) {
        // The postmaster last, so that no child's id is given out again before its signal.
        for pid in self.0.iter().rev() {
            let _ = kill_process(*pid, Signal::CONT);
        }
    }
}

fn state_and_parent(pid: Pid) -> Option<(String, Pid)> {
    let status = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let mut fields = status.rsplit_once(") ")?.1.split(' ');
    let state = fields.next()?.to_owned();
    Some((state, Pid::from_raw(fields.next()?.parse().ok()?)?))
}

/// Restores a plain dump with `psql`, and stops at the first error.
pub fn restore(url: &str, dump: &Path) -> Result<()> {
    output(Command::new(program("psql")).args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", url, "-f"]).arg(dump)).map(drop)
}

/// Runs SQL with `psql`, and gives the rows a line each. An error holds the server's message.
pub fn psql(url: &str, sql: &str) -> Result<String> {
    output(Command::new(program("psql")).args(["-XAtq", "-d", url, "-c", sql]))
}

fn program(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("HOPSEAL_POSTGRES_BIN") {
        return Path::new(&folder).join(name);
    }
    // Debian keeps the server's programs off the path, in a directory for each version.
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists());
    found.max().unwrap_or_else(|| name.into())
}

fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("can't run {name}; install PostgreSQL"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
