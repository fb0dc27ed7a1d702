//! The replies of one entry, each with its time of arrival in microseconds since 1970.
//!
//! A decoded event can be many times larger than its text. So a long stream stays as text, and is decoded as it is
//! played.

use std::collections::VecDeque;

use hopseal_core::Timestamp;

use super::Gap;
use crate::Redactor;
use crate::wire::{Replies, Reply};

/// The text that is decoded in one step.
const STEP_BYTES: usize = 4 << 10;
/// The size limit of the queue of decoded events. It is an eighth of the stream's size if that is more.
const MIN_QUEUE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Arrivals {
    /// Empty only if there is nothing left to decode.
    queue: VecDeque<(u64, Reply)>,
    queue_bytes: usize,
    stream: Option<Box<Stream>>,
    has_any: bool,
    has_unreadable: bool,
    has_truncated: bool,
    has_empty_body: bool,
}

struct Stream {
    decoder: Replies,
    body: Vec<u8>,
    position: usize,
    timing: Timing,
}

/// When the events of a stream arrived.
pub(super) enum Timing {
    /// The time of each read, and where in the body it ended. The last read ends the body.
    Reads(VecDeque<(u64, usize)>),
    /// Most captures give only a stream's first and last moment.
    Between {
        at: u64,
        last: u64,
        /// The latest event. It gets its time once it is known whether another follows.
        latest: Option<Reply>,
    },
}

impl Arrivals {
    pub(super) fn whole(at: u64, reply: Reply, body: &[u8]) -> Self {
        let mut arrivals = Self { has_empty_body: body.is_empty(), ..Self::default() };
        arrivals.push(at, reply);
        arrivals
    }

    pub(super) fn stream(decoder: Replies, body: Vec<u8>, timing: Timing, redactor: &Redactor<'_>) -> Self {
        let mut arrivals = Self { has_empty_body: body.is_empty(), ..Self::default() };
        arrivals.stream = Some(Box::new(Stream { decoder, body, position: 0, timing }));
        arrivals.decode(redactor);
        arrivals
    }

    pub(super) fn next_time(&self) -> Option<u64> {
        self.queue.front().map(|(at, _)| *at)
    }

    pub(super) fn next(&mut self, redactor: &Redactor<'_>) -> Option<Reply> {
        let (_, reply) = self.queue.pop_front()?;
        self.queue_bytes -= reply.footprint();
        if self.queue.is_empty() {
            self.decode(redactor);
        }
        Some(reply)
    }

    /// About how much memory this holds.
    pub(super) fn footprint(&self) -> usize {
        let Some(stream) = &self.stream else { return self.queue_bytes };
        let timing = match &stream.timing {
            Timing::Reads(reads) => reads.capacity() * size_of::<(u64, usize)>(),
            Timing::Between { latest, .. } => latest.as_ref().map_or(0, Reply::footprint),
        };
        self.queue_bytes + stream.body.len() + timing
    }

    /// What is missing from the replies, once they have all been taken.
    pub(super) fn gap(&self, broke_off: bool) -> Option<Gap> {
        if self.has_empty_body && (self.has_unreadable || !self.has_any && !broke_off) {
            Some(Gap::NoReplyBody)
        } else if self.has_unreadable {
            Some(Gap::UnreadableReply)
        } else {
            self.has_truncated.then_some(Gap::TooManyItems)
        }
    }

    fn push(&mut self, at: u64, reply: Reply) {
        self.has_unreadable |= reply.is_unreadable();
        self.has_truncated |= reply.is_truncated();
        // The first reply is kept to show that the agent answered. Later ones matter only if they yield a record.
        if self.has_any && reply.records() == 0 {
            return;
        }
        self.has_any = true;
        self.queue_bytes += reply.footprint();
        self.queue.push_back((at, reply));
    }

    /// Fills the queue, and frees the stream if it ends.
    fn decode(&mut self, redactor: &Redactor<'_>) {
        let Some(mut stream) = self.stream.take() else { return };
        let max_queue_bytes = MIN_QUEUE_BYTES.max(stream.body.len() / 8);
        while stream.position < stream.body.len() {
            if self.queue_bytes >= max_queue_bytes {
                self.stream = Some(stream);
                return;
            }
            let end = stream.timing.end_of_read(stream.position).min(stream.position + STEP_BYTES);
            let end = end.min(stream.body.len());
            for reply in stream.decoder.push(&stream.body[stream.position..end], redactor) {
                self.time(reply, &mut stream.timing);
            }
            stream.position = end;
        }
        let Stream { decoder, mut timing, .. } = *stream;
        timing.end_of_read(usize::MAX);
        for reply in decoder.finish(redactor) {
            self.time(reply, &mut timing);
        }
        if let Timing::Between { at, last, latest: Some(reply) } = timing {
            let otherwise = if self.has_any { last } else { at };
            self.push(agent_time(&reply, at, last).unwrap_or(otherwise), reply);
        }
    }

    fn time(&mut self, mut reply: Reply, timing: &mut Timing) {
        match timing {
            Timing::Reads(reads) => self.push(reads.front().map_or(0, |(at, _)| *at), reply),
            Timing::Between { at, last, latest } => {
                reply.arrived_by = Some(Timestamp::from_millis(*last / 1000));
                if let Some(earlier) = latest.replace(reply) {
                    *at = agent_time(&earlier, *at, *last).unwrap_or(*at);
                    self.push(*at, earlier);
                }
            }
        }
    }
}

impl Timing {
    /// Moves on to the read that holds `position`, and gives its end.
    fn end_of_read(&mut self, position: usize) -> usize {
        let Self::Reads(reads) = self else { return usize::MAX };
        while reads.len() > 1 && reads[0].1 <= position {
            reads.pop_front();
        }
        reads.front().map_or(usize::MAX, |(_, end)| *end)
    }
}

/// Between a stream's first and last moment, the agent's timestamps are the best guide.
fn agent_time(reply: &Reply, earliest: u64, latest: u64) -> Option<u64> {
    let (time, _) = reply.said.updates().first()?.status.as_ref()?.time.as_ref()?;
    u64::try_from(*time).ok().filter(|time| (earliest..=latest).contains(time))
}
