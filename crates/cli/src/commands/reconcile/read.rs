//! Files of deliveries, read on a thread of their own.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use hopseal::{Line, Lines};
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use crate::files;

pub(crate) const CHUNK_LINES: usize = 2048;
/// How many chunks may be read ahead. A server gets all that are ready in one request.
pub(crate) const CHUNKS_AHEAD: usize = 16;

/// Consecutive lines of one file.
pub(crate) struct Chunk {
    pub(crate) file: usize,
    pub(crate) numbers: Vec<u64>,
    pub(crate) lines: Vec<Line>,
}

pub(crate) type Chunks = mpsc::Receiver<Result<Chunk>>;

/// `None` if one is a stream. It fails if one can't be read.
pub(crate) fn total_size(paths: &[PathBuf]) -> Result<Option<u64>> {
    Ok(paths.iter().map(|path| files::size(path)).collect::<Result<Vec<_>>>()?.into_iter().sum())
}

pub(crate) fn chunks(paths: Vec<PathBuf>, progress: &ProgressBar) -> Chunks {
    let progress = progress.clone();
    on_own_thread(move |chunks| read_files(&paths, &progress, chunks))
}

/// The chunks that `read` sends, and then its error, if it fails.
pub(crate) fn on_own_thread(read: impl FnOnce(&mpsc::Sender<Result<Chunk>>) -> Result<()> + Send + 'static) -> Chunks {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    std::thread::spawn(move || {
        if let Err(error) = read(&sender) {
            // If the command has ended, there is nobody to tell.
            let _ = sender.blocking_send(Err(error));
        }
    });
    chunks
}

fn read_files(paths: &[PathBuf], progress: &ProgressBar, chunks: &mpsc::Sender<Result<Chunk>>) -> Result<()> {
    for (file, path) in paths.iter().enumerate() {
        let mut reader = Lines::new(files::open(path, progress)?);
        let mut numbers = Vec::new();
        let mut lines = Vec::new();
        while let Some((number, line)) = reader.next().transpose().with_context(|| files::cannot_read(path))? {
            numbers.push(number);
            lines.push(line);
            // What has come is decided before waiting for more, which also sends a file's last lines.
            if lines.len() == CHUNK_LINES || !reader.has_line_ready() {
                let chunk = Chunk { file, numbers: std::mem::take(&mut numbers), lines: std::mem::take(&mut lines) };
                if chunks.blocking_send(Ok(chunk)).is_err() {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}
