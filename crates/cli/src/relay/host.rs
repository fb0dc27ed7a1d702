//! The server's side: each relayed command runs on a thread of its own.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::sync::watch;

use super::{Request, SOCKET, at_socket};
use crate::caller::{self, Caller};
use crate::context::Served;
use crate::{Arguments, UNUSABLE};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Host {
    listener: UnixListener,
    served: Served,
    /// Each command in progress holds a receiver.
    running: watch::Sender<()>,
}

impl Host {
    pub(crate) fn bind(served: Served) -> Result<Self> {
        let path = served.folder.path().join(SOCKET);
        let bind = || {
            // We hold the folder, so a socket in it was left by a server that was killed.
            let _ = fs::remove_file(&path);
            let listener = at_socket(served.folder.path(), |path| UnixListener::bind(path))?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        let listener = bind().with_context(|| format!("can't listen for commands on {}", path.display()))?;
        Ok(Self { listener, served, running: watch::Sender::new(()) })
    }

    pub(crate) async fn run(&self) -> std::convert::Infallible {
        loop {
            let Ok(socket) = self.listener.accept().await.and_then(|(socket, _)| socket.into_std()) else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (served, running) = (self.served.clone(), self.running.subscribe());
            caller::spawn(move || {
                let _running = running;
                // If the caller is gone, there is nobody to tell.
                let _ = answer(socket, served);
            });
        }
    }

    /// Takes no more commands, and gives those in progress this long to end.
    pub(crate) async fn close(self, patience: Duration) {
        let running = self.running.clone();
        drop(self);
        let _ = tokio::time::timeout(patience, running.closed()).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.served.folder.path().join(SOCKET));
    }
}

fn answer(mut socket: UnixStream, served: Served) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let streams = receive_streams(&socket)?;
    let request = Request::deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(&socket)))?;
    let (directory, pid) = (request.directory.into(), request.pid);
    let caller = Arc::new(Caller { directory, pid, streams, socket: socket.try_clone()? });
    caller::adopt(Some(caller.clone()));

    let matches = with_resolved_paths(Arguments::command()).try_get_matches_from(request.arguments);
    let mut arguments = match matches.and_then(|matches| Arguments::from_arg_matches(&matches)) {
        Ok(arguments) => arguments,
        Err(error) => {
            writeln!(caller::stderr(), "{error}The server that holds the data folder may be another release.")?;
            return socket.write_all(&[UNUSABLE]);
        }
    };
    arguments.context.caller_named_data = arguments.context.data.is_some();
    arguments.context.data = Some(served.folder.path().to_owned());
    arguments.context.served = Some(served);

    let adopt = move || caller::adopt(Some(caller.clone()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_start(adopt).build()?;
    socket.set_nonblocking(true)?;
    let code = runtime.block_on(async {
        let mut watched = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        tokio::select! {
            code = arguments.run() => Ok(code),
            _ = watched.read_u8() => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
        }
    });
    socket.write_all(&[code?])
}

fn receive_streams(socket: &UnixStream) -> io::Result<[Arc<File>; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::empty())?;
    let files = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.map(|fd| Arc::new(fd.into())).collect(),
        _ => Vec::new(),
    };
    files.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// Threads share one working directory, so every path among the arguments is made absolute instead.
fn with_resolved_paths(command: clap::Command) -> clap::Command {
    let resolved = |argument: clap::Arg| {
        if argument.get_value_parser().type_id() == std::any::TypeId::of::<PathBuf>() {
            argument.value_parser(PathBufValueParser::new().map(caller::resolve))
        } else {
            argument
        }
    };
    command.mut_args(resolved).mut_subcommands(with_resolved_paths)
}
