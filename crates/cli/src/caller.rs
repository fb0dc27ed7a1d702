//! Whose command this thread runs: this process's own, or one that another process [relayed](crate::relay).
//!
//! Commands take their standard streams and start their threads here, so that they work the same in both cases.
#![allow(clippy::disallowed_methods, reason = "this is the one place that may use them")]

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::ProgressDrawTarget;
use rustix::event::{PollFd, PollFlags, poll};

/// The process that relayed a command.
pub(crate) struct Caller {
    pub(crate) directory: PathBuf,
    pub(crate) pid: u32,
    /// Standard input, output and error.
    pub(crate) streams: [Arc<File>; 3],
    /// It becomes readable when the process is gone.
    pub(crate) socket: UnixStream,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Caller>>> = const { RefCell::new(None) };
}

/// Has this thread work for `caller` from now on.
pub(crate) fn adopt(caller: Option<Arc<Caller>>) {
    CURRENT.set(caller);
}

fn current() -> Option<Arc<Caller>> {
    CURRENT.with_borrow(Clone::clone)
}

pub(crate) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
    let caller = current();
    std::thread::spawn(move || {
        adopt(caller);
        work()
    })
}

pub(crate) fn stdin() -> Box<dyn Read + Send> {
    current().map_or_else(|| Box::new(io::stdin()) as _, |caller| Box::new(Input(caller)) as _)
}

pub(crate) fn stdout() -> Box<dyn Write + Send> {
    current().map_or_else(|| Box::new(io::stdout()) as _, |caller| Box::new(caller.streams[1].clone()) as _)
}

pub(crate) fn stderr() -> Box<dyn Write + Send> {
    current().map_or_else(|| Box::new(io::stderr()) as _, |caller| Box::new(caller.streams[2].clone()) as _)
}

pub(crate) fn progress_target() -> ProgressDrawTarget {
    current().map_or_else(ProgressDrawTarget::stderr, |caller| {
        let [input, _, errors] = caller.streams.clone();
        ProgressDrawTarget::term(console::Term::read_write_pair(input, errors), 20)
    })
}

/// What a path that the caller typed is called in this process. `-` stays as it is.
pub(crate) fn resolve(path: PathBuf) -> PathBuf {
    let Some(caller) = current().filter(|_| path != Path::new("-")) else { return path };
    // A shell's `<(…)` and `/dev/stdin` name descriptors of the caller's.
    let standard = ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().position(|name| path == Path::new(name));
    let numbered =
        ["/dev/fd", "/proc/self/fd"].iter().find_map(|all| path.strip_prefix(all).ok()?.to_str()?.parse().ok());
    match standard.or(numbered) {
        Some(number) => format!("/proc/{}/fd/{number}", caller.pid).into(),
        None => caller.directory.join(".").join(path),
    }
}

/// A [resolved](resolve) path as the caller typed it.
pub(crate) fn as_typed(path: &Path) -> String {
    let shown = path.display().to_string();
    let typed = current().and_then(|caller| shown.strip_prefix(caller.directory.join("./").to_str()?));
    typed.unwrap_or(&shown).to_owned()
}

/// Stops reading once the caller is gone, since its terminal's input is then meant for someone else.
struct Input(Arc<Caller>);

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Caller { streams: [input, ..], socket, .. } = &*self.0;
        let mut ready = [PollFd::new(socket, PollFlags::IN), PollFd::new(input, PollFlags::IN)];
        poll(&mut ready, None)?;
        if ready[0].revents().is_empty() {
            (&**input).read(buffer)
        } else {
            Err(io::ErrorKind::ConnectionAborted.into())
        }
    }
}
