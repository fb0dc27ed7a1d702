//! Gathers a stream's bytes into batches of whole events, which are recorded and passed on together.

use std::sync::Arc;

use axum::body::Bytes;
use hopseal_engine::a2a::Redactor;
use hopseal_engine::a2a::wire::{Replies, Reply};

use crate::Error;
use crate::budget::{BodyKind, Budgets};
use crate::buffer::BufferedBody;
use crate::sse::{EventSplitter, HOP_COMMENT};

/// How much of a chunk goes into one batch. This bounds the events in a batch, since one may be as short as 6 bytes.
const MAX_BATCH_BYTES: usize = 64 << 10;
/// No hop is this long, even in base64.
const MAX_HOP_BYTES: usize = 128 << 10;

pub(crate) struct Batcher {
    budgets: Arc<Budgets>,
    splitter: EventSplitter,
    /// The event that has begun and not ended.
    partial: BufferedBody,
    has_returned_events: bool,
}

/// Whole events and comments.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) buffers: Vec<BufferedBody>,
    /// The latest hop that the other side sent. Its comment is taken out of the stream.
    pub(crate) hop: Option<Vec<u8>>,
    starts_stream: bool,
}

impl Batcher {
    pub(crate) fn new(budgets: &Arc<Budgets>) -> Self {
        let partial = BufferedBody::new(budgets, BodyKind::Events);
        Self { budgets: budgets.clone(), splitter: EventSplitter::default(), partial, has_returned_events: false }
    }

    /// Consumes bytes from the start of `chunk`, and returns the events and comments that they complete.
    pub(crate) async fn next_batch(&mut self, chunk: &mut Bytes) -> Result<Batch, Error> {
        let mut bytes = chunk.split_to(chunk.len().min(MAX_BATCH_BYTES));
        let mut batch = Batch { starts_stream: !self.has_returned_events, ..Batch::default() };
        let mut events = Vec::new();
        while let Some(length) = self.splitter.next_boundary(&bytes) {
            let piece = bytes.split_to(length);
            if self.partial.is_empty() {
                self.partial.check_length(length as u64)?;
                if !batch.take_hop(&piece) {
                    events.extend_from_slice(&piece);
                }
            } else {
                self.partial.push(piece).await?;
                batch.add(std::mem::replace(&mut self.partial, BufferedBody::new(&self.budgets, BodyKind::Events)));
            }
        }
        batch.add(BufferedBody::of_events(&self.budgets, events).await?);
        self.partial.push(bytes).await?;
        self.has_returned_events |= !batch.buffers.is_empty();
        Ok(batch)
    }

    /// The last event, if no blank line followed it. Some clients act on such an event, so it must be recorded.
    pub(crate) fn finish(self) -> Batch {
        let mut batch = Batch { starts_stream: !self.has_returned_events, ..Batch::default() };
        batch.add(self.partial);
        batch
    }
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.buffers.is_empty() && self.hop.is_none()
    }

    pub(crate) fn is_abridged(&self) -> bool {
        self.buffers.iter().any(BufferedBody::is_abridged)
    }

    pub(crate) fn decode(&self, redactor: &Redactor<'_>) -> Vec<Reply> {
        // A decoder's buffer stays as large as its largest event, so each batch gets a new one.
        let mut decoder = Replies::new(200, "text/event-stream");
        let mut replies = Vec::new();
        if !self.starts_stream {
            // The decoder skips a leading byte order mark, which is right only at the very start of a stream.
            replies.extend(decoder.push(b"\n", redactor));
        }
        for buffer in &self.buffers {
            replies.extend(decoder.push(buffer.text(), redactor));
        }
        replies.extend(decoder.finish(redactor));

        // Of the events with nothing to record, keep one readable and one unreadable one. More would add no
        // information.
        let mut has_empty = false;
        let mut has_unreadable = false;
        replies.retain(|reply| {
            if reply.records() > 0 {
                return true;
            }
            let has_kept_one = if reply.is_unreadable() { &mut has_unreadable } else { &mut has_empty };
            let is_first = !*has_kept_one;
            *has_kept_one = true;
            is_first
        });
        replies.shrink_to_fit();
        replies
    }

    fn add(&mut self, buffer: BufferedBody) {
        if !buffer.is_empty() && !self.take_hop(buffer.text()) {
            self.buffers.push(buffer);
        }
    }

    /// If `piece` is a comment with a hop, keeps the hop and returns true.
    fn take_hop(&mut self, piece: &[u8]) -> bool {
        let Some(hop) = piece.strip_prefix(HOP_COMMENT.as_bytes()) else { return false };
        self.hop = Some(hop[..hop.len().min(MAX_HOP_BYTES)].to_vec());
        true
    }
}
