//! Receipts that the client hasn't read yet.
//!
//! Many HTTP libraries send their whole body before they read any answer. Waiting for such a client would stall both
//! sides, and keeping its receipts in memory would have no bound, so they overflow to a file.
//! Only when the room for that, or the caller's share of it, is used up does the server wait for the client to read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use axum::body::Bytes;
use hopseal_core::Submitter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_blocking;

use crate::app::App;
use crate::pools::{Share, counted};
use crate::routes::Answer;

/// What one stream may keep in memory.
const MEMORY_BYTES: usize = 1 << 20;
const FILE_BYTES: u64 = 16 << 20;
/// How much is read back from disk at a time. A stalled client keeps this much in memory.
const READ_BYTES: usize = 64 << 10;

enum Piece {
    InMemory(Bytes, #[expect(dead_code, reason = "held until it is read")] OwnedSemaphorePermit),
    OnDisk(Extent),
}

struct Extent {
    file: Arc<File>,
    at: u64,
    len: usize,
    _disk_space: Share,
}

pub(super) struct Sender {
    app: Arc<App>,
    caller: Submitter,
    pieces: mpsc::UnboundedSender<Answer<Piece>>,
    memory: Arc<Semaphore>,
    /// The file, and its length.
    overflow: Option<(Arc<File>, u64)>,
}

pub(super) struct Receiver {
    pieces: mpsc::UnboundedReceiver<Answer<Piece>>,
    /// The rest of a piece that has been read in part.
    rest: Option<Extent>,
}

pub(super) fn new(app: Arc<App>, caller: Submitter) -> (Sender, Receiver) {
    let (pieces, receiver) = mpsc::unbounded_channel();
    let memory = Arc::new(Semaphore::new(MEMORY_BYTES));
    (Sender { app, caller, pieces, memory, overflow: None }, Receiver { pieces: receiver, rest: None })
}

impl Sender {
    /// Returns false if the client is gone or an error was sent. Nothing more should be sent then.
    pub(super) async fn send(&mut self, lines: Answer<Vec<u8>>) -> bool {
        let pieces = self.pieces.clone();
        let piece = tokio::select! {
            biased;
            () = pieces.closed() => return false,
            piece = async { self.buffer(lines?).await } => piece,
        };
        let is_error = piece.is_err();
        let is_sent = pieces.send(piece).is_ok();
        is_sent && !is_error
    }

    /// Buffers the lines in memory, or on disk if that has room first.
    async fn buffer(&mut self, lines: Vec<u8>) -> Answer<Piece> {
        let len = lines.len();
        let pools = &self.app.pools;
        let in_memory = async {
            let own = self.memory.clone().acquire_many_owned(len.min(MEMORY_BYTES) as u32).await.ok()?;
            Some((own, pools.unread.shares.take(&self.caller, len).await))
        };
        let _disk_space = tokio::select! {
            biased;
            Some((own, share)) = in_memory => return Ok(Piece::InMemory(counted(lines, share), own)),
            space = pools.backlog.shares.take(&self.caller, len) => space,
        };
        // Start a new file when this one is full. The old one is deleted once its last extent is read.
        let (file, at) = match self.overflow.take().filter(|(_, end)| *end < FILE_BYTES) {
            Some(overflow) => overflow,
            None => (Arc::new(self.app.scratch_file()?), 0),
        };
        self.overflow = Some((file.clone(), at + len as u64));
        let writer = file.clone();
        spawn_blocking(move || writer.write_all_at(&lines, at)).await.map_err(io::Error::from)??;
        Ok(Piece::OnDisk(Extent { file, at, len, _disk_space }))
    }
}

impl Receiver {
    pub(super) async fn next(&mut self) -> Option<Answer<Bytes>> {
        let extent = match self.rest.take() {
            Some(extent) => extent,
            None => match self.pieces.recv().await? {
                Ok(Piece::OnDisk(extent)) => extent,
                Ok(Piece::InMemory(lines, _)) => return Some(Ok(lines)),
                Err(problem) => return Some(Err(problem)),
            },
        };
        Some(self.read_start(extent).await)
    }

    async fn read_start(&mut self, mut extent: Extent) -> Answer<Bytes> {
        let mut lines = vec![0; extent.len.min(READ_BYTES)];
        let file = extent.file.clone();
        let read = move || file.read_exact_at(&mut lines, extent.at).map(|()| lines);
        let mut lines = spawn_blocking(read).await.map_err(io::Error::from)??;
        if let Some(last) = lines.iter().rposition(|byte| *byte == b'\n') {
            lines.truncate(last + 1);
        }
        extent.at += lines.len() as u64;
        extent.len -= lines.len();
        if extent.len > 0 {
            self.rest = Some(extent);
        }
        Ok(lines.into())
    }
}
