//! Files of deliveries, read on a thread of their own.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use hopseal::{Line, Lines};
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use crate::{caller, files};

const CHUNK_LINES: usize = 2048;

/// Consecutive lines of one file.
pub(crate) struct Chunk<T> {
    pub(crate) file: usize,
    pub(crate) numbers: Vec<u64>,
    pub(crate) lines: T,
}

/// `None` if one is a stream. It fails if one can't be read.
pub(crate) fn total_size(paths: &[PathBuf]) -> Result<Option<u64>> {
    Ok(paths.iter().map(|path| files::size(path)).collect::<Result<Vec<_>>>()?.into_iter().sum())
}

pub(crate) fn chunks(paths: Vec<PathBuf>, progress: &ProgressBar) -> mpsc::Receiver<Result<Chunk<Vec<Line>>>> {
    let ((read, chunks), progress) = (mpsc::channel(2), progress.clone());
    caller::spawn(move || read_files(&paths, &progress, &read).map_err(|error| read.blocking_send(Err(error)).is_ok()));
    chunks
}

fn read_files(
    paths: &[PathBuf],
    progress: &ProgressBar,
    chunks: &mpsc::Sender<Result<Chunk<Vec<Line>>>>,
) -> Result<()> {
    for (file, path) in paths.iter().enumerate() {
        let mut reader = Lines::new(files::open(path, progress)?);
        let (mut numbers, mut lines) = (Vec::new(), Vec::new());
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
