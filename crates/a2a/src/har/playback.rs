//! Plays a capture's entries to an observer in order of arrival, in bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufReader, Read, Seek};
use std::vec;

use hopseal_core::Timestamp;

use super::arrivals::Arrivals;
use super::entry::{self, Captured};
use super::scan::Slot;
use super::{Capture, Gap, HarError, MAX_OPEN, Summary, Tally};
use crate::{AuditEvent, Exchange, Observer, Redactor, Safe};

/// The memory limit of all open exchanges. The next entry waits until it fits, or until none is open.
const MAX_OPEN_BYTES: usize = 256 << 20;
/// The most memory that a request takes for each task that it refers to.
const REFERENCE_BYTES: usize = 320;
/// The most events that one call returns, since the caller keeps them all in memory to sign them as a trail.
const MAX_TRAIL_EVENTS: usize = 16_384;
/// How many events may wait for their exchanges to end. Past this, events are returned as they come.
const MAX_WAITING_EVENTS: usize = 200_000;

/// A capture being played.
pub struct Playback<'r, R> {
    file: BufReader<R>,
    offset: u64,
    last_start: u64,
    buffer: Vec<u8>,
    slots: vec::IntoIter<Slot>,
    digest: Safe,
    /// By the time of what happens next in each, then by place in the file.
    open: BTreeMap<(u64, u32), Box<Open>>,
    open_bytes: usize,
    max_open_bytes: usize,
    waiting_events: usize,
    max_waiting_events: usize,
    /// The latest moment that was played early to free memory.
    played_ahead_to: u64,
    /// Events that are complete, beyond those that fitted into the last trail.
    surplus: VecDeque<AuditEvent>,
    observer: Observer,
    redactor: &'r Redactor<'r>,
    summary: Summary,
}

struct Open {
    exchange: Exchange,
    request_bytes: usize,
    replies: Arrivals,
    ended: u64,
    broke_off: bool,
    gap: Option<Gap>,
}

impl Open {
    fn footprint(&self) -> usize {
        self.request_bytes + self.replies.footprint()
    }
}

impl<'r, R: Read + Seek> Playback<'r, R> {
    pub(super) fn new(capture: Capture<R>, observer: Observer, redactor: &'r Redactor<'r>) -> Self {
        let Capture { file, index, in_file_order, digest } = capture;
        let skipped = index.broken.map(|tally| (Gap::BrokenEntry, tally)).into_iter().collect();
        Self {
            summary: Summary { entries: index.entries(), in_file_order, skipped, ..Summary::default() },
            file: BufReader::with_capacity(64 << 10, file),
            offset: 0,
            last_start: 0,
            buffer: Vec::new(),
            slots: index.slots.into_iter(),
            digest,
            open: BTreeMap::new(),
            open_bytes: 0,
            max_open_bytes: MAX_OPEN_BYTES,
            waiting_events: 0,
            max_waiting_events: MAX_WAITING_EVENTS,
            played_ahead_to: 0,
            surplus: VecDeque::new(),
            observer,
            redactor,
        }
    }

    /// The events of the next exchange to end that has any. The first of them names the capture.
    ///
    /// An exchange with more than 16,384 events gives them in several calls.
    pub fn next_exchange(&mut self) -> Result<Option<Vec<AuditEvent>>, HarError> {
        loop {
            let mut events = if !self.surplus.is_empty() {
                self.surplus.drain(..self.surplus.len().min(MAX_TRAIL_EVENTS)).collect()
            } else if let Some(((at, number), open)) = self.take_due() {
                self.advance(open, at, number)
            } else if let Some(slot) = self.slots.next() {
                self.start(slot)?
            } else if let Some(events) = self.observer.drain_webhooks() {
                events
            } else {
                return Ok(None);
            };
            if events.len() > MAX_TRAIL_EVENTS {
                self.surplus = events.split_off(MAX_TRAIL_EVENTS).into();
            }
            if let Some(first) = events.first_mut() {
                first.capture = Some(self.digest.clone());
                return Ok(Some(events));
            }
        }
    }

    /// The counts so far.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The open exchange to go on with, unless the next entry starts first.
    fn take_due(&mut self) -> Option<((u64, u32), Box<Open>)> {
        let (&(at, _), _) = self.open.first_key_value()?;
        if let Some(next) = self.slots.as_slice().first()
            // If the clock goes back, another capture begins here. The previous capture's exchanges end first.
            && (self.last_start..at).contains(&next.started)
            && self.open.len() < MAX_OPEN
        {
            if self.open_bytes + next.len as usize <= self.max_open_bytes {
                return None;
            }
            self.played_ahead_to = self.played_ahead_to.max(at);
        }
        let (key, open) = self.open.pop_first()?;
        self.open_bytes -= open.footprint();
        self.waiting_events -= open.exchange.waiting_events();
        Some((key, open))
    }

    /// Reads an entry. Returns its events only if there are too many to keep until the exchange ends.
    fn start(&mut self, slot: Slot) -> io::Result<Vec<AuditEvent>> {
        self.file.seek_relative(slot.offset.wrapping_sub(self.offset).cast_signed())?;
        self.buffer.resize(slot.len as usize, 0);
        self.file.read_exact(&mut self.buffer)?;
        self.offset = slot.offset + u64::from(slot.len);
        if slot.started < self.last_start {
            self.played_ahead_to = 0;
        }
        self.last_start = slot.started;
        match entry::read(&self.buffer, slot.started, self.redactor) {
            Ok(Captured { call, replies, ended, broke_off, gap }) => {
                let gap = gap.or((slot.started < self.played_ahead_to).then_some(Gap::OutOfOrder));
                let request_bytes = call.references.len() * REFERENCE_BYTES;
                let exchange = self.observer.start(call, timestamp(slot.started));
                Ok(self.wait(Box::new(Open { exchange, request_bytes, replies, ended, broke_off, gap }), slot.number))
            }
            Err(gap) => {
                count(&mut self.summary.skipped, gap, slot.number);
                Ok(Vec::new())
            }
        }
    }

    /// Keeps an exchange until its next reply or its end. Gives its events if there are too many to keep.
    fn wait(&mut self, mut open: Box<Open>, number: u32) -> Vec<AuditEvent> {
        let waiting = open.exchange.waiting_events();
        let is_full = waiting >= MAX_TRAIL_EVENTS || self.waiting_events + waiting > self.max_waiting_events;
        let events = if is_full { open.exchange.take_events() } else { Vec::new() };
        self.open_bytes += open.footprint();
        self.waiting_events += open.exchange.waiting_events();
        self.open.insert((open.replies.next_time().unwrap_or(open.ended), number), open);
        events
    }

    fn advance(&mut self, mut open: Box<Open>, at: u64, number: u32) -> Vec<AuditEvent> {
        if let Some(reply) = open.replies.next(self.redactor) {
            self.observer.observe(&mut open.exchange, reply, timestamp(at));
            return self.wait(open, number);
        }
        if open.broke_off {
            self.observer.broke_off(&mut open.exchange, timestamp(at));
        }
        let gap = open.replies.gap(open.broke_off).or(open.gap);
        if open.exchange.is_a2a() {
            self.summary.exchanges += 1;
            if let Some(gap) = gap {
                count(&mut self.summary.incomplete, gap, number);
            }
        } else {
            // With no body, a POST can't be told from A2A, and the operator should know that.
            let gap = if gap.is_some() && open.exchange.lacks_body() { Gap::NoRequestBody } else { Gap::Unrelated };
            count(&mut self.summary.skipped, gap, number);
        }
        self.observer.finish(open.exchange, timestamp(at))
    }
}

fn count(tallies: &mut BTreeMap<Gap, Tally>, gap: Gap, entry: u32) {
    let tally = tallies.entry(gap).or_insert(Tally { count: 0, first_entry: entry });
    *tally = Tally { count: tally.count + 1, first_entry: tally.first_entry.min(entry) };
}

fn timestamp(micros: u64) -> Timestamp {
    Timestamp::from_millis(micros / 1000)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::MemoryKeys;

    /// Plays two streams of three errors each, which overlap. Gives the trails' lengths and the gaps.
    fn play(max_open_bytes: usize, max_waiting_events: usize) -> (Vec<usize>, Vec<(Gap, u32)>) {
        let entry = json!({
            "startedDateTime": "2027-01-01T00:00:00Z",
            "time": 100,
            "request": {"method": "GET", "url": "https://a.example/tasks/t:subscribe"},
            "response": {
                "status": 200,
                "content": {"mimeType": "text/event-stream", "text": "data: {\"error\": {}}\n\n".repeat(3)},
            },
        });
        let har = json!({"log": {"entries": [entry, entry]}}).to_string();
        let keys = MemoryKeys::default();
        let redactor = Redactor::new(&keys, "acme");
        let playback = Capture::open(io::Cursor::new(har)).unwrap().play(Observer::default(), &redactor);
        let mut playback = Playback { max_open_bytes, max_waiting_events, ..playback };
        let trails = std::iter::from_fn(|| playback.next_exchange().unwrap()).map(|events| events.len()).collect();
        assert_eq!((playback.open_bytes, playback.waiting_events), (0, 0));
        (trails, playback.summary.incomplete.iter().map(|(gap, tally)| (*gap, tally.first_entry)).collect())
    }

    #[test]
    fn an_entry_waits_while_open_exchanges_fill_the_memory_and_is_counted() {
        assert_eq!(play(MAX_OPEN_BYTES, MAX_WAITING_EVENTS), (vec![3, 3], vec![]));
        assert_eq!(play(100, MAX_WAITING_EVENTS), (vec![3, 3], vec![(Gap::OutOfOrder, 2)]));
    }

    #[test]
    fn events_are_given_early_when_too_many_wait() {
        assert_eq!(play(MAX_OPEN_BYTES, 1), (vec![2, 1, 2, 1], vec![]));
    }
}
