//! Sends a long answer while it is being written, without letting a slow reader hold up the writer.
//!
//! The writer may hold locks that others need. So what the client hasn't read waits in memory, and then in a file with
//! no name. Only when there is no room on disk either does the writer wait for the client.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use hopseal_api::{Download, Error};
use hopseal_service::Caller;
use parking_lot::{Condvar, Mutex};
use tokio::sync::mpsc;

use super::Answer;
use crate::app::{App, on_own_thread};
use crate::pools::Share;
use crate::problem::Problem;

pub(super) const PIECE_BYTES: usize = 64 << 10;
/// How many unread pieces of one answer may be in memory.
const PIECES_IN_MEMORY: usize = 16;
/// Lets the last line leave before the connection is broken.
const LAST_LINE_PAUSE: Duration = Duration::from_millis(100);

/// What happens when an answer fails after its status was sent. Either way the connection is then broken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    AddProblemLine,
    BreakOff,
}

/// The shares that an answer keeps.
pub(super) struct Turns {
    /// Kept until the answer is written.
    pub(super) query: Option<Share>,
    /// Kept until it is read. With this, the answer may take any room on disk.
    pub(super) file: Option<Share>,
}

struct Spool {
    app: Arc<App>,
    caller: Arc<Caller>,
    pieces: mpsc::UnboundedSender<Piece>,
    unread: Arc<Unread>,
    has_file_turn: bool,
    /// The file, and how much of it is in use.
    file: Option<(Arc<File>, u64)>,
}

#[derive(Default)]
struct Unread {
    in_memory: Mutex<usize>,
    /// Notified whenever the client has taken a piece.
    taken: Condvar,
}

struct Piece {
    place: Place,
    unread: Arc<Unread>,
    _share: Option<Share>,
}

enum Place {
    Memory(Bytes),
    Disk { file: Arc<File>, offset: u64, length: usize },
}

/// Starts to write `download`. A failure before its first piece is returned, so that it can be the answer's status.
pub(super) async fn stream(
    app: &Arc<App>,
    caller: &Arc<Caller>,
    download: Download,
    Turns { query, file }: Turns,
    on_failure: OnFailure,
) -> Answer<Body> {
    let (pieces, mut receiver) = mpsc::unbounded_channel();
    let spool = Spool {
        app: app.clone(),
        caller: caller.clone(),
        pieces,
        unread: Arc::default(),
        has_file_turn: file.is_some(),
        file: None,
    };
    let written = on_own_thread(async move || {
        let _query = query;
        download.write_to(Buffered(Some(BufWriter::with_capacity(PIECE_BYTES, spool)))).await
    });
    let Some(first) = receiver.recv().await else {
        written.await??;
        return Ok(Body::empty());
    };

    let rest = stream::unfold(receiver, async |mut receiver| Some((receiver.recv().await?, receiver)));
    let caller = caller.clone();
    let ending = stream::once(async move {
        let _file = file;
        let outcome: Result<Result<(), Error>, Problem> = written.await;
        let problem = outcome.and_then(|written| Ok(written?)).err()?.for_caller(&caller);
        // The line before may be cut short, so this starts a new one.
        Some(if on_failure == OnFailure::AddProblemLine { format!("\n{}\n", problem.to_json()) } else { String::new() })
    });
    let ending = ending.filter_map(std::future::ready).flat_map(|last_line| {
        let broken = async {
            tokio::time::sleep(LAST_LINE_PAUSE).await;
            Err(io::Error::other("the answer was broken off"))
        };
        stream::iter([Ok(Bytes::from(last_line))]).chain(stream::once(broken))
    });
    Ok(Body::from_stream(stream::iter([first]).chain(rest).then(Piece::into_bytes).chain(ending)))
}

/// Unlike a plain `BufWriter`, it writes nothing when it is dropped. So an answer that fails early has sent nothing.
struct Buffered(Option<BufWriter<Spool>>);

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().map_or(Ok(0), |writer| writer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        drop(self.0.take().map(BufWriter::into_parts));
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(PIECE_BYTES)];
        loop {
            if self.pieces.is_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Some(piece) = self.in_memory(bytes).or_else(|| self.on_disk(bytes)) {
                self.pieces.send(piece).map_err(|_| io::ErrorKind::BrokenPipe)?;
                return Ok(bytes.len());
            }
            let mut in_memory = self.unread.in_memory.lock();
            let timeout = self.app.settings.limits.client_timeout;
            if *in_memory > 0 && self.unread.taken.wait_for(&mut in_memory, timeout).timed_out() {
                return Err(io::Error::other("the client has stopped reading, and the disk has no room for the rest"));
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Spool {
    /// One piece is allowed even if the server's memory for unread answers is used up, so every answer makes progress.
    fn in_memory(&self, bytes: &[u8]) -> Option<Piece> {
        let mut in_memory = self.unread.in_memory.lock();
        if *in_memory >= PIECES_IN_MEMORY {
            return None;
        }
        let share = self.app.pools.unread.shares.try_take(&self.caller.name, bytes.len()).ok();
        if share.is_none() && *in_memory > 0 {
            return None;
        }
        *in_memory += 1;
        Some(Piece { place: Place::Memory(Bytes::copy_from_slice(bytes)), unread: self.unread.clone(), _share: share })
    }

    fn on_disk(&mut self, bytes: &[u8]) -> Option<Piece> {
        let share = match self.has_file_turn {
            true => None,
            false => Some(self.app.pools.backlog.shares.try_take(&self.caller.name, bytes.len()).ok()?),
        };
        let (file, used) = match &mut self.file {
            Some(open) => open,
            None => self.file.insert((Arc::new(self.app.scratch_file().ok()?), 0)),
        };
        if Arc::strong_count(file) == 1 {
            // The client has caught up, so the file is used again from its start.
            *used = 0;
        }
        if file.write_all_at(bytes, *used).is_err() {
            // The store needs the room more. Our part of it is freed once the client has caught up.
            self.file = None;
            return None;
        }
        let place = Place::Disk { file: file.clone(), offset: *used, length: bytes.len() };
        *used += bytes.len() as u64;
        Some(Piece { place, unread: self.unread.clone(), _share: share })
    }
}

impl Piece {
    async fn into_bytes(self) -> io::Result<Bytes> {
        let (file, offset, length) = match &self.place {
            Place::Memory(bytes) => return Ok(bytes.clone()),
            Place::Disk { file, offset, length } => (file.clone(), *offset, *length),
        };
        let read = move || {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mut in_memory = self.unread.in_memory.lock();
        if matches!(self.place, Place::Memory(_)) {
            *in_memory -= 1;
        }
        self.unread.taken.notify_one();
    }
}
