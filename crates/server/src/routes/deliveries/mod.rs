//! Submitting deliveries: JSON Lines in, and a line out for each decision once it is on disk.

mod backlog;
mod splitter;
mod stream;

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use hopseal_api::deliveries::SubmitOptions;
use hopseal_api::wire::JSON_LINES;
use hopseal_core::{Line, Lines};
use hopseal_service::{Caller, Submitted};

use super::Answer;
use super::extract::{self, Calling, Shared};
use crate::app::App;
use crate::pools::counted;
use crate::problem::Problem;

/// A body within both bounds is decided in one piece. Any other is streamed.
const WHOLE_BYTES: usize = 128 << 10;
const CHUNK_LINES: usize = 2048;
/// About what a line takes in memory beside its own bytes, as an input, a receipt and a line of the answer.
const LINE_OVERHEAD_BYTES: usize = 1024;
/// After writing this many, the task yields, so that health probes don't wait behind many long answers.
const RECEIPTS_PER_POLL: usize = 64;

/// Who submits, and how.
struct Submission {
    caller: Arc<Caller>,
    options: SubmitOptions,
}

/// Consecutive lines, with their numbers, that the instance has queued for deciding.
struct Queued {
    numbers: Vec<u64>,
    submitted: Submitted,
}

pub(super) async fn submit(app: Shared, caller: Calling, request: Request) -> Answer {
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed"));
    }
    let options = SubmitOptions::from_query(request.uri().query().unwrap_or_default())?;
    let submission = Submission { caller: caller.0, options };
    let mut body = request.into_body();
    let limit = app.settings.limits.body_bytes;
    if body.size_hint().lower() > limit {
        return Err(extract::too_large(limit));
    }
    if body.size_hint().exact().is_some_and(|size| size <= WHOLE_BYTES as u64) {
        let bytes = extract::bytes(&app, body, WHOLE_BYTES).await?;
        // Lines are counted before they are split, since many short ones take far more memory than the body.
        let count = bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).count();
        if count <= CHUNK_LINES {
            let memory = app.pools.deciding.take(memory_for(count, bytes.len())).await?;
            let lines = Lines::new(&bytes[..]).collect::<Result<_, _>>()?;
            drop(bytes);
            let queued = app.queued(Queued::new(&app, &submission, lines)).await??;
            let answer = counted(queued.answer(&app).await?, memory);
            return Ok(([(header::CONTENT_TYPE, JSON_LINES)], answer).into_response());
        }
        body = bytes.into();
    }
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], stream::answer(app.0, submission, body).await?).into_response())
}

/// The memory to reserve for deciding and answering so many lines, of so many bytes in all.
fn memory_for(lines: usize, bytes: usize) -> usize {
    bytes + lines * LINE_OVERHEAD_BYTES
}

impl Queued {
    async fn new(app: &App, submission: &Submission, lines: Vec<(u64, Line)>) -> Answer<Self> {
        let (numbers, lines): (_, Vec<_>) = lines.into_iter().unzip();
        Ok(Self { numbers, submitted: app.service.submit(&submission.caller, lines, &submission.options).await? })
    }

    /// Each receipt is followed by the new decisions that it caused for held deliveries.
    async fn answer(self, app: &App) -> Answer<Vec<u8>> {
        let receipts = self.submitted.receipts().await?;
        let mut answer = Vec::with_capacity(384 * receipts.len());
        let mut decisions = Vec::with_capacity(receipts.len());
        for (number, mut receipt) in self.numbers.into_iter().zip(receipts) {
            receipt.line = Some(number);
            for line in std::iter::once(&receipt).chain(receipt.redecided()) {
                serde_json::to_writer(&mut answer, line)?;
                answer.push(b'\n');
            }
            decisions.push(receipt.decision);
            if decisions.len() % RECEIPTS_PER_POLL == 0 {
                tokio::task::yield_now().await;
            }
        }
        for run in decisions.chunk_by(|a, b| a.reason == b.reason) {
            app.metrics.decided(run[0], run.len());
        }
        Ok(answer)
    }
}
