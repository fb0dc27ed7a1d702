//! Submitting deliveries: JSON Lines in, and a line out for each decision once it is on disk.

mod backlog;
mod splitter;
mod stream;

use std::fmt::Display;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use hopseal_core::{Line, Lines, Verdict};
use hopseal_engine::{Input, Pending};
use serde::Serialize;

use super::Answer;
use super::extract::{self, Calling, Shared};
use crate::app::App;
use crate::auth::Caller;
use crate::pools::counted;
use crate::problem::Problem;

pub(crate) const JSON_LINES: &str = "application/x-ndjson";
/// A body within both bounds is decided in one piece. Any other is streamed.
const WHOLE_BYTES: usize = 128 << 10;
const CHUNK_LINES: usize = 2048;
/// About what a line takes in memory beside its own bytes, as an input, a receipt and a line of the answer.
const LINE_OVERHEAD_BYTES: usize = 1024;
/// After writing this many, other tasks get a turn, so that probes don't wait behind many long answers.
const RECEIPTS_PER_POLL: usize = 64;

/// Consecutive lines, with their numbers, that the instance has taken.
struct Queued {
    numbers: Vec<u64>,
    pending: Pending,
}

#[derive(Serialize)]
struct Shown<'a, T> {
    #[serde(flatten)]
    decided: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    redecided: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<String>,
}

pub(super) async fn submit(app: Shared, caller: Calling, request: Request) -> Answer {
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed"));
    }
    let (mut body, limit) = (request.into_body(), app.settings.limits.body_bytes);
    if body.size_hint().lower() > limit {
        return Err(extract::too_large(limit));
    }
    if body.size_hint().exact().is_some_and(|size| size <= WHOLE_BYTES as u64) {
        let bytes = extract::bytes(&app, body, WHOLE_BYTES).await?;
        // Lines are counted before they are split, since many short ones take far more memory than the body.
        let count = bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).count();
        if count <= CHUNK_LINES {
            let memory = app.pools.deciding.take(weight(count, bytes.len())).await?;
            let lines = Lines::new(&bytes[..]).collect::<Result<_, _>>()?;
            drop(bytes);
            let queued = app.queued(Queued::new(&app, &caller, lines)).await??;
            let answer = counted(queued.answer(&app).await?, memory);
            return Ok(([(header::CONTENT_TYPE, JSON_LINES)], answer).into_response());
        }
        body = bytes.into();
    }
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], stream::answer(app.0, caller.0, body).await?).into_response())
}

/// The memory to reserve for deciding and answering so many lines, of so many bytes in all.
fn weight(lines: usize, bytes: usize) -> usize {
    bytes + lines * LINE_OVERHEAD_BYTES
}

impl Queued {
    async fn new(app: &App, caller: &Caller, lines: Vec<(u64, Line)>) -> Answer<Self> {
        let confined = |(number, line)| (number, Input::from(line).confined_to(&caller.grant.tenants));
        let (numbers, inputs): (_, Vec<_>) = lines.into_iter().map(confined).unzip();
        Ok(Self { numbers, pending: app.instance.enqueue(&caller.name, inputs).await? })
    }

    /// Each receipt is followed by the new decisions on held deliveries that it moved.
    async fn answer(self, app: &App) -> Answer<Vec<u8>> {
        let receipts = self.pending.receipts().await?;
        for run in receipts.chunk_by(|a, b| a.reason() == b.reason()) {
            app.metrics.decided(run[0].decision(), run.len());
        }
        let mut answer = Vec::with_capacity(384 * receipts.len());
        for (written, (number, receipt)) in self.numbers.into_iter().zip(&receipts).enumerate() {
            if written > 0 && written % RECEIPTS_PER_POLL == 0 {
                tokio::task::yield_now().await;
            }
            let is_plain =
                receipt.verdict() == Verdict::Accept && receipt.outcome().is_some_and(|outcome| !outcome.forks);
            write(&mut answer, receipt, Some(number), is_plain)?;
            for outcome in receipt.redecided() {
                write(&mut answer, outcome, None, outcome.decision.verdict() == Verdict::Accept && !outcome.forks)?;
            }
        }
        Ok(answer)
    }
}

fn write(answer: &mut Vec<u8>, decided: &(impl Serialize + Display), line: Option<u64>, is_plain: bool) -> Answer<()> {
    let explanation = (!is_plain).then(|| decided.to_string());
    serde_json::to_writer(&mut *answer, &Shown { decided, line, redecided: line.is_none(), explanation })?;
    answer.push(b'\n');
    Ok(())
}
