//! A long submission, which is answered while it is still arriving.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::{Stream, StreamExt, stream};
use hopseal_core::Lines;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{CHUNK_LINES, Queued, backlog};
use crate::app::App;
use crate::auth::Caller;
use crate::problem::Problem;
use crate::routes::{Answer, extract};

const BUFFER_BYTES: usize = 256 << 10;
/// How many chunks of one stream may be between the socket and their receipts.
const CHUNKS_AHEAD: usize = 128;
/// Lets the last line leave before the connection is broken.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// A failure before the first receipt is the answer's status. A later one is its last line, and breaks it off.
pub(super) async fn answer(app: Arc<App>, caller: Arc<Caller>, body: Body) -> Answer<Body> {
    let turn = app.queued(app.streams.clone().acquire_owned()).await?;
    let (queue, mut queued) = mpsc::channel(CHUNKS_AHEAD);
    let (mut sender, mut receiver) = backlog::new(app.clone());

    let reading = app.clone();
    // Not the runtime's pool of threads, which the store needs.
    let runtime = Handle::current();
    std::thread::Builder::new().name("hopseal-stream".to_owned()).spawn(move || {
        let _context = runtime.enter();
        if let Err(problem) = read(&reading, &caller, body, &queue) {
            let _ = queue.blocking_send(Err(problem));
        }
    })?;
    tokio::spawn(async move {
        let _turn = turn;
        while let Some(chunk) = queued.recv().await {
            if !sender.send(async { chunk?.answer(&app).await }.await).await {
                return;
            }
        }
    });

    let first = receiver.next().await.transpose()?;
    let rest = stream::unfold(receiver, |mut receiver| async { Some((receiver.next().await?, receiver)) });
    let pieces = stream::iter(first.map(Ok)).chain(rest).flat_map(|piece| match piece {
        Ok(lines) => stream::iter([Ok(lines)]).left_stream(),
        Err(problem) => {
            let broken = async {
                tokio::time::sleep(LAST_WORDS).await;
                Err(io::Error::other("the submission was broken off"))
            };
            stream::iter([Ok(Bytes::from(problem.to_json() + "\n"))]).chain(stream::once(broken)).right_stream()
        }
    });
    Ok(Body::from_stream(pieces))
}

fn read(app: &Arc<App>, caller: &Arc<Caller>, body: Body, queue: &mpsc::Sender<Answer<Queued>>) -> Answer<()> {
    let bytes = SyncIoBridge::new(StreamReader::new(Box::pin(bounded(app.clone(), caller.clone(), body))));
    let (mut reader, mut lines) = (Lines::new(BufReader::with_capacity(BUFFER_BYTES, bytes)), Vec::new());
    while let Some(line) = reader.next() {
        lines.push(line.map_err(|error| error.downcast().unwrap_or_else(Problem::from))?);
        // What has come is decided before waiting for more.
        if lines.len() == CHUNK_LINES || !reader.has_line_ready() {
            let chunk = Handle::current().block_on(Queued::new(app, caller, std::mem::take(&mut lines)))?;
            if queue.blocking_send(Ok(chunk)).is_err() {
                break;
            }
        }
    }
    Ok(())
}

/// The body, for as long as it keeps coming, is within the limit, and both its token and the server last.
fn bounded(app: Arc<App>, caller: Arc<Caller>, body: Body) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold((app, caller, body.into_data_stream(), 0), |(app, caller, mut body, mut size)| async move {
        let limits = &app.settings.limits;
        let piece = app.stopping.run_until_cancelled(timeout(limits.client_timeout, body.next())).await;
        let piece = piece.ok_or_else(|| Problem::from(hopseal_engine::Error::Closed))?;
        let Some(piece) = piece.map_err(|_| extract::too_slow())? else { return Ok(None) };
        let piece = piece.map_err(|_| extract::cut_short())?;
        size += piece.len() as u64;
        if size > limits.body_bytes {
            return Err(extract::too_large(limits.body_bytes));
        }
        caller.is_current(&app)?;
        Ok(Some((piece, (app, caller, body, size))))
    })
    .map(|piece| piece.map_err(io::Error::other))
}
