//! Sends a long answer while it is being written, without letting a slow reader hold up the writer.
//!
//! The writer may hold locks that others need. So what the client hasn't read waits in memory, and then in a file with
//! no name. Only when there is no room on disk either does the writer wait for the client.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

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
/// While the writer waits for a client, it may hold a lock. So on average the client must then read this fast.
const MIN_BYTES_PER_SECOND: f64 = 1e6;
/// Lets the last line leave before the connection is broken.
const LAST_LINE_PAUSE: Duration = Duration::from_millis(100);

/// What happens when an answer fails after its status was sent. Either way the connection is then broken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    AddProblemLine,
    BreakOff,
}

/// How one answer is sent.
pub(super) struct Plan {
    /// Kept until the answer is written.
    pub(super) query_turn: Option<Share>,
    /// Kept until it is written and read. With this, the answer may take any room on disk.
    pub(super) file_turn: Option<Share>,
    pub(super) on_failure: OnFailure,
    /// Whether to send nothing until all is written, so that the length is known.
    pub(super) needs_length: bool,
}

struct Spool {
    app: Arc<App>,
    caller: Arc<Caller>,
    pieces: mpsc::UnboundedSender<Piece>,
    unread: Arc<Unread>,
    _query_turn: Option<Share>,
    file_turn: Option<Arc<Share>>,
    /// The file, and how much of it is in use.
    file: Option<(Arc<Backlog>, u64)>,
    /// How much longer the writer may wait for the client.
    wait_left: Duration,
    /// Nobody reads before all is written, so there is no use in waiting.
    needs_length: bool,
}

/// A file of unread pieces. It keeps their shares of the disk for as long as it keeps their bytes.
struct Backlog {
    file: File,
    shares: Mutex<Vec<Share>>,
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
}

enum Place {
    Memory { bytes: Bytes, _share: Option<Share> },
    Disk { backlog: Arc<Backlog>, offset: u64, length: usize },
}

/// Starts to write `download`, and returns the body with its length, if that is known.
///
/// A failure before the first piece is returned, so that it can be the answer's status.
pub(super) async fn stream(
    app: &Arc<App>,
    caller: &Arc<Caller>,
    download: Download,
    Plan { query_turn, file_turn, on_failure, needs_length }: Plan,
) -> Answer<(Body, Option<usize>)> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let file_turn = file_turn.map(Arc::new);
    let spool = Spool {
        app: app.clone(),
        caller: caller.clone(),
        pieces: sender,
        unread: Arc::default(),
        _query_turn: query_turn,
        file_turn: file_turn.clone(),
        file: None,
        wait_left: app.settings.limits.client_timeout,
        needs_length,
    };
    let written = on_own_thread(|| download.write_to(Buffered(Some(BufWriter::with_capacity(PIECE_BYTES, spool)))));
    let mut ready = Vec::new();
    let mut is_whole = false;
    while !is_whole && (needs_length || ready.is_empty()) {
        is_whole = receiver.recv_many(&mut ready, PIECES_IN_MEMORY).await == 0;
    }
    let length = is_whole.then(|| ready.iter().map(Piece::len).sum());
    let written = if is_whole {
        written.await??;
        None
    } else {
        Some(written)
    };

    let rest = stream::unfold(receiver, async |mut receiver| Some((receiver.recv().await?, receiver)));
    let reader = caller.clone();
    let pieces = stream::iter(ready).chain(rest).then(move |piece| piece.read_for(reader.clone()));
    let caller = caller.clone();
    let ending = stream::once(async move {
        let _file_turn = file_turn;
        let outcome: Result<Result<(), Error>, Problem> = written?.await;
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
    Ok((Body::from_stream(pieces.chain(ending)), length))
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
                let earned = Duration::from_secs_f64(bytes.len() as f64 / MIN_BYTES_PER_SECOND);
                self.wait_left = (self.wait_left + earned).min(self.app.settings.limits.client_timeout);
                return Ok(bytes.len());
            }
            self.wait_for_client()?;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Spool {
    fn wait_for_client(&mut self) -> io::Result<()> {
        if self.needs_length {
            return Err(io::Error::other(
                "the disk has no room for an answer over HTTP/1.0; have the proxy use HTTP/1.1",
            ));
        }
        let start = Instant::now();
        let mut in_memory = self.unread.in_memory.lock();
        if *in_memory > 0 && self.unread.taken.wait_for(&mut in_memory, self.wait_left).timed_out() {
            return Err(io::Error::other("the client reads too slowly, and the disk has no room for the rest"));
        }
        self.wait_left = self.wait_left.saturating_sub(start.elapsed());
        Ok(())
    }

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
        let place = Place::Memory { bytes: Bytes::copy_from_slice(bytes), _share: share };
        Some(Piece { place, unread: self.unread.clone() })
    }

    fn on_disk(&mut self, bytes: &[u8]) -> Option<Piece> {
        // Once the client has caught up, the file's room is given back.
        self.file.take_if(|(backlog, _)| Arc::strong_count(backlog) == 1);
        let share = match self.file_turn {
            Some(_) => None,
            None => Some(self.app.pools.backlog.shares.try_take(&self.caller.name, bytes.len()).ok()?),
        };
        let (backlog, used) = match &mut self.file {
            Some(open) => open,
            None => {
                let backlog = Backlog { file: self.app.scratch_file().ok()?, shares: Mutex::default() };
                self.file.insert((Arc::new(backlog), 0))
            }
        };
        if backlog.file.write_all_at(bytes, *used).is_err() {
            // The store needs the room more. Our part of it is freed once the client has caught up.
            self.file = None;
            return None;
        }
        backlog.shares.lock().extend(share);
        let place = Place::Disk { backlog: backlog.clone(), offset: *used, length: bytes.len() };
        *used += bytes.len() as u64;
        Some(Piece { place, unread: self.unread.clone() })
    }
}

impl Piece {
    fn len(&self) -> usize {
        match &self.place {
            Place::Memory { bytes, .. } => bytes.len(),
            Place::Disk { length, .. } => *length,
        }
    }

    /// Fails once the reader's token is revoked.
    async fn read_for(self, reader: Arc<Caller>) -> io::Result<Bytes> {
        if reader.is_revoked() {
            return Err(io::Error::other("the token has been revoked"));
        }
        let (backlog, offset, length) = match &self.place {
            Place::Memory { bytes, .. } => return Ok(bytes.clone()),
            Place::Disk { backlog, offset, length } => (backlog.clone(), *offset, *length),
        };
        let read = move || {
            let mut bytes = vec![0; length];
            backlog.file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mut in_memory = self.unread.in_memory.lock();
        if matches!(self.place, Place::Memory { .. }) {
            *in_memory -= 1;
        }
        self.unread.taken.notify_one();
    }
}
