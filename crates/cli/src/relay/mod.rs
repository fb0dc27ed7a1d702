//! Commands while a server holds the data folder.
//!
//! The server listens on a socket inside the folder, which only the folder's owner can reach. A command that finds it
//! there sends its arguments, working directory and standard streams. The server runs the command on its own instance,
//! and answers with the exit code.

mod host;

use std::ffi::OsString;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

use anyhow::{Context as _, Result};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::{Deserialize, Serialize};

pub(crate) use self::host::Host;

const SOCKET: &str = "serve.sock";

#[derive(Serialize, Deserialize)]
struct Request {
    arguments: Vec<OsString>,
    directory: OsString,
    pid: u32,
}

/// The server that holds this folder, if one does.
pub(crate) fn find_server(folder: &Path) -> Option<UnixStream> {
    at_socket(folder, |path| UnixStream::connect(path)).ok()
}

/// Has the server run this process's command, and returns the exit code.
#[allow(clippy::disallowed_methods, reason = "it hands over this process's own streams")]
pub(crate) fn run_there(mut server: UnixStream) -> Result<u8> {
    let directory = std::env::current_dir().context("the working directory can't be read")?.into();
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if let Some(url) = std::env::var("HOPSEAL_DATABASE_URL").ok().filter(|url| !url.trim().is_empty()) {
        name_database(&mut arguments, &url);
    }
    let request = Request { arguments, directory, pid: std::process::id() };
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&streams));

    let mut exchange = || -> io::Result<u8> {
        sendmsg(&server, &[IoSlice::new(&[0])], &mut rights, SendFlags::empty())?;
        io::Write::write_all(&mut server, &serde_json::to_vec(&request)?)?;
        let mut code = [0];
        server.read_exact(&mut code).map(|()| code[0])
    };
    exchange().ok().context("the server that holds the data folder stopped before the command ended; run it again")
}

/// `--backend postgres` means the database in the caller's environment, which the server can't see.
fn name_database(arguments: &mut [OsString], url: &str) {
    for at in 1..arguments.len() {
        if arguments[at].eq_ignore_ascii_case("--backend=postgres") {
            arguments[at] = format!("--backend={url}").into();
        } else if arguments[at - 1] == "--backend" && arguments[at].eq_ignore_ascii_case("postgres") {
            arguments[at] = url.into();
        }
    }
}

/// A socket's path may have only about 100 bytes, so a deep folder is named through a descriptor.
fn at_socket<T>(folder: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(SOCKET);
    if SocketAddr::from_pathname(&path).is_ok() {
        return with(&path);
    }
    let folder = std::fs::File::open(folder)?;
    with(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_backend_is_given_the_callers_database() {
        let mut arguments = ["migrate", "--backend", "Postgres", "postgres", "--backend=postgres"].map(OsString::from);
        name_database(&mut arguments, "postgres://db");
        assert_eq!(arguments, ["migrate", "--backend", "postgres://db", "postgres", "--backend=postgres://db"]);
    }
}
