//! A long submission, which is answered while it is still arriving.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use hopseal_core::Line;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::splitter::Splitter;
use super::{CHUNK_LINES, Queued, Submission, backlog, memory_for};
use crate::app::App;
use crate::pools::Share;
use crate::routes::{Answer, extract};

/// How many chunks of one stream may be read but not yet answered.
const CHUNKS_AHEAD: usize = 512;
/// Time for the final error line to be sent before the connection is aborted.
const FLUSH_DELAY: Duration = Duration::from_millis(100);

/// Lines that the instance has queued, with the memory that is reserved for them.
type Chunk = (Queued, Share);

/// A failure before the first receipt sets the HTTP status. A later one is sent as the last line, and aborts the body.
pub(super) async fn answer(app: Arc<App>, submission: Submission, body: Body) -> Answer<Body> {
    let slot = app.pools.streams.take(1).await?;
    let (queue, mut queued) = mpsc::channel(CHUNKS_AHEAD);
    let (mut sender, mut receiver) = backlog::new(app.clone(), submission.caller.name.clone());
    let caller = submission.caller.clone();

    let reading = app.clone();
    tokio::spawn(async move {
        tokio::select! {
            read = read(&reading, &submission, body, &queue) => {
                if let Err(problem) = read {
                    let _ = queue.send(Err(problem)).await;
                }
            }
            () = queue.closed() => {}
        }
    });
    tokio::spawn(async move {
        let _slot = slot;
        while let Some(chunk) = queued.recv().await {
            let (lines, _memory) = match chunk {
                Ok((queued, memory)) => (queued.answer(&app).await, Some(memory)),
                Err(problem) => (Err(problem), None),
            };
            if !sender.send(lines).await {
                return;
            }
        }
    });

    let first = receiver.next().await.transpose()?;
    let rest = stream::unfold(receiver, |mut receiver| async { Some((receiver.next().await?, receiver)) });
    let pieces = stream::iter(first.map(Ok)).chain(rest).flat_map(move |piece| match piece {
        Ok(lines) => stream::iter([Ok(lines)]).left_stream(),
        Err(problem) => {
            let broken = async {
                tokio::time::sleep(FLUSH_DELAY).await;
                Err(io::Error::other("the submission was broken off"))
            };
            stream::iter([Ok(Bytes::from(problem.for_caller(&caller).to_json() + "\n"))])
                .chain(stream::once(broken))
                .right_stream()
        }
    });
    Ok(Body::from_stream(pieces))
}

/// Reads the body to its end. Fails on a timeout, at the size limit, at shutdown, or if the token becomes invalid.
async fn read(app: &App, submission: &Submission, body: Body, queue: &mpsc::Sender<Answer<Chunk>>) -> Answer<()> {
    let limits = &app.settings.limits;
    let mut pieces = body.into_data_stream();
    let mut splitter = Splitter::default();
    let mut size = 0;
    loop {
        let piece = app.stopping.run_until_cancelled(timeout(limits.client_timeout, pieces.next())).await;
        let piece = piece.ok_or(hopseal_engine::Error::Closed)?.map_err(|_| extract::too_slow())?;
        let Some(piece) = piece else {
            // The last line needs no line ending.
            return enqueue(app, submission, splitter.push(b"\n"), queue).await;
        };
        let piece = piece.map_err(|_| extract::cut_short())?;
        size += piece.len() as u64;
        if size > limits.body_bytes {
            return Err(extract::too_large(limits.body_bytes));
        }
        app.require_valid(&submission.caller)?;
        // What has come is decided before waiting for more.
        enqueue(app, submission, splitter.push(&piece), queue).await?;
    }
}

/// Waits for memory with no timeout: a stream that has begun gets backpressure, not an error.
async fn enqueue(
    app: &App,
    submission: &Submission,
    mut lines: impl Iterator<Item = io::Result<(u64, Line)>>,
    queue: &mpsc::Sender<Answer<Chunk>>,
) -> Answer<()> {
    loop {
        let chunk = lines.by_ref().take(CHUNK_LINES).collect::<io::Result<Vec<_>>>()?;
        if chunk.is_empty() {
            return Ok(());
        }
        let bytes = chunk.iter().filter_map(|(_, line)| line.bytes()).map(<[u8]>::len).sum();
        let memory = app.pools.deciding.shares.take(&submission.caller.name, memory_for(chunk.len(), bytes)).await;
        let queued = Queued::new(app, submission, chunk).await?;
        if queue.send(Ok((queued, memory))).await.is_err() {
            return Ok(());
        }
    }
}
