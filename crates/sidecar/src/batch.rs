//! Gathers a stream's bytes into batches of whole events, which are recorded and passed on together.

use std::sync::Arc;

use axum::body::Bytes;
use hopseal_engine::a2a::Redactor;
use hopseal_engine::a2a::wire::{Replies, Reply};

use crate::Error;
use crate::budget::{Budgets, Kind};
use crate::buffer::Buffer;
use crate::sse::{Cutter, HOP_COMMENT};

/// The most of a chunk that goes into one batch. It bounds the number of events, which may be 6 bytes each.
const STEP_BYTES: usize = 64 << 10;
/// No hop is this long, even in base64.
const MAX_HOP_BYTES: usize = 128 << 10;

pub(crate) struct Batcher {
    budgets: Arc<Budgets>,
    cutter: Cutter,
    /// The event that has begun and not ended.
    partial: Buffer,
    has_given_any: bool,
}

/// Whole events and comments.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) buffers: Vec<Buffer>,
    /// The latest hop that the other side sent. Its comment is taken out of the stream.
    pub(crate) hop: Option<Vec<u8>>,
    starts_stream: bool,
}

impl Batcher {
    pub(crate) fn new(budgets: &Arc<Budgets>) -> Self {
        let partial = Buffer::new(budgets, Kind::Events);
        Self { budgets: budgets.clone(), cutter: Cutter::default(), partial, has_given_any: false }
    }

    /// Takes bytes from the start of `chunk`, and gives the events and comments that they complete.
    pub(crate) async fn take(&mut self, chunk: &mut Bytes) -> Result<Batch, Error> {
        let mut step = chunk.split_to(chunk.len().min(STEP_BYTES));
        let mut batch = Batch { starts_stream: !self.has_given_any, ..Batch::default() };
        let mut events = Vec::new();
        while let Some(length) = self.cutter.cut(&step) {
            let piece = step.split_to(length);
            if self.partial.is_empty() {
                self.partial.check_length(length as u64)?;
                if !batch.take_hop(&piece) {
                    events.extend_from_slice(&piece);
                }
            } else {
                self.partial.push(piece).await?;
                batch.add(std::mem::replace(&mut self.partial, Buffer::new(&self.budgets, Kind::Events)));
            }
        }
        batch.add(Buffer::of_events(&self.budgets, events).await?);
        self.partial.push(step).await?;
        self.has_given_any |= !batch.buffers.is_empty();
        Ok(batch)
    }

    /// A last event that no blank line follows, which some clients take all the same.
    pub(crate) fn finish(self) -> Batch {
        let mut batch = Batch { starts_stream: !self.has_given_any, ..Batch::default() };
        batch.add(self.partial);
        batch
    }
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.buffers.is_empty() && self.hop.is_none()
    }

    pub(crate) fn is_abridged(&self) -> bool {
        self.buffers.iter().any(Buffer::is_abridged)
    }

    pub(crate) fn decode(&self, redactor: &Redactor<'_>) -> Vec<Reply> {
        // A decoder keeps room for the largest event that it has met, so each batch gets a new one.
        let mut decoder = Replies::new(200, "text/event-stream");
        let mut replies = Vec::new();
        if !self.starts_stream {
            // Only the very start of a stream may have a byte order mark.
            replies.extend(decoder.push(b"\n", redactor));
        }
        for buffer in &self.buffers {
            replies.extend(decoder.push(buffer.text(), redactor));
        }
        replies.extend(decoder.finish(redactor));

        // Of the events with nothing to record, one that was read and one that wasn't tell all there is to know.
        let mut has_empty = false;
        let mut has_unreadable = false;
        replies.retain(|reply| {
            let has_such = if reply.is_unreadable() { &mut has_unreadable } else { &mut has_empty };
            reply.records() > 0 || !std::mem::replace(has_such, true)
        });
        replies.shrink_to_fit();
        replies
    }

    fn add(&mut self, buffer: Buffer) {
        if !buffer.is_empty() && !self.take_hop(buffer.text()) {
            self.buffers.push(buffer);
        }
    }

    /// Whether `piece` is a comment with a hop, which is then kept.
    fn take_hop(&mut self, piece: &[u8]) -> bool {
        let Some(hop) = piece.strip_prefix(HOP_COMMENT.as_bytes()) else { return false };
        self.hop = Some(hop[..hop.len().min(MAX_HOP_BYTES)].to_vec());
        true
    }
}
