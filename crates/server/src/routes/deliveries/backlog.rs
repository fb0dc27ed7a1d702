//! Receipts that the client hasn't read yet.
//!
//! Many HTTP libraries send their whole body before they read any answer. Waiting for such a client would stall both
//! sides, and keeping its receipts in memory would have no bound, so they overflow to a file.
//! Only when the room for that is used up does the server wait for the client to read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use axum::body::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_blocking;

use crate::app::App;
use crate::problem::Problem;
use crate::routes::Answer;

const MEMORY_BYTES: usize = 1 << 20;
const FILE_BYTES: u64 = 16 << 20;

enum Piece {
    InMemory(Bytes, #[expect(dead_code, reason = "held until it is read")] OwnedSemaphorePermit),
    OnDisk { file: Arc<File>, at: u64, len: usize, _room: OwnedSemaphorePermit },
}

pub(super) struct Sender {
    app: Arc<App>,
    pieces: mpsc::UnboundedSender<Answer<Piece>>,
    memory: Arc<Semaphore>,
    /// The file, and its length.
    overflow: Option<(Arc<File>, u64)>,
}

pub(super) struct Receiver(mpsc::UnboundedReceiver<Answer<Piece>>);

pub(super) fn new(app: Arc<App>) -> (Sender, Receiver) {
    let (pieces, receiver) = mpsc::unbounded_channel();
    let memory = Arc::new(Semaphore::new(MEMORY_BYTES));
    (Sender { app, pieces, memory, overflow: None }, Receiver(receiver))
}

impl Sender {
    /// Says whether to go on.
    pub(super) async fn send(&mut self, lines: Answer<Vec<u8>>) -> bool {
        let piece = async { self.keep(lines?).await }.await;
        piece.is_ok() & self.pieces.send(piece).is_ok()
    }

    async fn keep(&mut self, mut lines: Vec<u8>) -> Answer<Piece> {
        let len = lines.len();
        let _room = tokio::select! {
            biased;
            Ok(room) = self.memory.clone().acquire_many_owned(len.min(MEMORY_BYTES) as u32) => {
                lines.shrink_to_fit();
                return Ok(Piece::InMemory(lines.into(), room));
            }
            room = self.app.backlog.clone().acquire_many_owned(len.min(FILE_BYTES as usize) as u32) => {
                room.map_err(Problem::unavailable)?
            }
        };
        // A full file is left to its readers, and goes when they are done.
        let (file, at) = match self.overflow.take().filter(|(_, end)| *end < FILE_BYTES) {
            Some(overflow) => overflow,
            None => (Arc::new(self.app.scratch_file()?), 0),
        };
        self.overflow = Some((file.clone(), at + len as u64));
        let writer = file.clone();
        spawn_blocking(move || writer.write_all_at(&lines, at)).await.map_err(io::Error::from)??;
        Ok(Piece::OnDisk { file, at, len, _room })
    }
}

impl Receiver {
    pub(super) async fn next(&mut self) -> Option<Answer<Bytes>> {
        let piece = self.0.recv().await?;
        let read = async {
            match piece? {
                Piece::InMemory(lines, _) => Ok(lines),
                Piece::OnDisk { file, at, len, .. } => {
                    let mut lines = vec![0; len];
                    let read = move || file.read_exact_at(&mut lines, at).map(|()| lines.into());
                    Ok(spawn_blocking(read).await.map_err(io::Error::from)??)
                }
            }
        };
        Some(read.await)
    }
}
