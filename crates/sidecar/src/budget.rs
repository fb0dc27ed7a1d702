//! How memory and scratch space are shared among all the messages in flight.
//!
//! Nothing here can deadlock. A request never waits for room, and a reply waits only for a fixed time. Records have
//! their own part of the memory, and a task that has reserved some of it waits only for the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::disk::Disk;
use crate::metrics::LabelledCounter;
use crate::pool::{Pool, Reservation};
use crate::{Error, Settings};

const MIN_MEMORY_BYTES: u64 = 1 << 20;
/// A body up to this size may use the part of the memory that larger ones must leave free.
const SMALL_BYTES: u64 = 8 << 10;
/// A request or an event over this size must leave more of the memory free.
const MEDIUM_BYTES: u64 = 256 << 10;
/// The agent has already acted on the request, so its reply is worth a short wait.
const RESERVE_TIMEOUT: Duration = Duration::from_secs(5);
/// A reply that has reserved no memory yet blocks no other, so it may wait this much longer.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(25);
/// The approximate memory for one record, from its decoding until its signed hop is on disk.
const RECORD_BYTES: u64 = 6 << 10;
/// A message with no more records than this needs no reservation for them, so it never waits.
const UNCOUNTED_RECORDS: usize = 4;

/// What a body is, which decides its limit and its share of the budgets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BodyKind {
    Request,
    Report,
    Reply,
    /// One or more events of a stream.
    Events,
    /// A card that the agent asked for.
    ForwardedCard,
    /// A card that the sidecar fetches itself.
    FetchedCard,
}

impl BodyKind {
    fn is_upload(self) -> bool {
        matches!(self, Self::Request | Self::Report)
    }

    /// Whether such a body waits for room. A fetched card doesn't, since all calls on its route would wait with it.
    pub(crate) fn waits_for_room(self) -> bool {
        matches!(self, Self::Reply | Self::Events | Self::ForwardedCard)
    }
}

/// Why a body is refused.
#[derive(Clone, Copy)]
pub(crate) enum BodyRefusal {
    MessageTooLarge,
    ReportTooLarge,
    CardTooLarge,
    AbridgedTooLarge,
    TooManyItems,
    TooLargeForMemory,
    TooLargeForScratch,
    MemoryInUse,
    ScratchInUse,
    DiskLow,
}

pub(crate) struct Budgets {
    pub(crate) message_bytes: u64,
    pub(crate) memory: Arc<Pool>,
    /// The part of the setting `memory_bytes` that is for bodies. The rest is for records.
    body_bytes: u64,
    records: Semaphore,
    max_records: u32,
    pub(crate) scratch: Arc<Pool>,
    scratch_bytes: u64,
    pub(crate) disk: Disk,
    refusals: LabelledCounter<&'static str>,
}

impl Budgets {
    pub(crate) fn new(settings: &Settings, refusals: LabelledCounter<&'static str>) -> Result<Arc<Self>, Error> {
        if settings.memory_bytes < MIN_MEMORY_BYTES {
            return Err(Error::settings(format!("`memory_bytes` must be at least {MIN_MEMORY_BYTES}, which is 1 MiB")));
        }
        let record_bytes = settings.memory_bytes / 4;
        let max_records = u32::try_from(record_bytes / RECORD_BYTES).unwrap_or(u32::MAX).min(u32::MAX >> 3);
        Ok(Arc::new(Self {
            message_bytes: settings.message_bytes,
            memory: Arc::default(),
            body_bytes: settings.memory_bytes - record_bytes,
            records: Semaphore::new(max_records as usize),
            max_records,
            scratch: Arc::default(),
            scratch_bytes: settings.scratch_bytes,
            disk: Disk::new(settings),
            refusals,
        }))
    }

    /// How full the memory may be once such a body is in it.
    fn memory_ceiling(&self, kind: BodyKind, bytes: u64) -> u64 {
        let eighths = match kind {
            // A stream to a slow reader buffers many small events at once, so they don't count as small bodies.
            BodyKind::Events if bytes <= MEDIUM_BYTES => 7,
            _ if bytes <= SMALL_BYTES => 8,
            // Lower than the ceiling of ordinary events, so that slow readers of large bodies can't break streams.
            BodyKind::Reply | BodyKind::Events | BodyKind::ForwardedCard | BodyKind::FetchedCard => 6,
            BodyKind::Request | BodyKind::Report if bytes <= MEDIUM_BYTES => 5,
            BodyKind::Request | BodyKind::Report => 4,
        };
        self.body_bytes / 8 * eighths
    }

    /// Waits for room for a whole reply. If none comes in time, the reservation stays empty.
    pub(crate) async fn queue_reply(&self, reservation: &mut Reservation, bytes: u64) {
        let ceiling = self.memory_ceiling(BodyKind::Reply, bytes);
        if bytes <= ceiling && !reservation.try_resize(bytes, ceiling) {
            let _ = Box::pin(tokio::time::timeout(QUEUE_TIMEOUT, reservation.resize(bytes, ceiling))).await;
        }
    }

    /// Resizes a reservation in [`memory`](Self::memory).
    pub(crate) async fn reserve_memory(
        &self,
        reservation: &mut Reservation,
        kind: BodyKind,
        bytes: u64,
    ) -> Result<(), Error> {
        let ceiling = self.memory_ceiling(kind, bytes);
        if bytes > ceiling {
            return Err(self.refuse(BodyRefusal::TooLargeForMemory));
        }
        if resize(reservation, kind, bytes, ceiling).await {
            Ok(())
        } else {
            Err(self.refuse(BodyRefusal::MemoryInUse))
        }
    }

    /// Resizes a reservation in [`scratch`](Self::scratch). Requests must leave half of it for replies.
    pub(crate) async fn reserve_scratch(
        &self,
        reservation: &mut Reservation,
        kind: BodyKind,
        bytes: u64,
    ) -> Result<(), Error> {
        let ceiling = if kind.is_upload() { self.scratch_bytes / 2 } else { self.scratch_bytes };
        if bytes > ceiling {
            return Err(self.refuse(BodyRefusal::TooLargeForScratch));
        }
        if resize(reservation, kind, bytes, ceiling).await {
            Ok(())
        } else {
            Err(self.refuse(BodyRefusal::ScratchInUse))
        }
    }

    /// Calls `decode`, and reserves memory for the records that `count` finds in its result.
    ///
    /// Keep the permit until they are on disk, and wait for nothing but the store meanwhile.
    pub(crate) async fn decode<T>(
        &self,
        decode: impl Fn() -> T,
        count: impl Fn(&T) -> usize,
    ) -> (T, Option<SemaphorePermit<'_>>) {
        let wanted = {
            let decoded = decode();
            let records = count(&decoded);
            if records <= UNCOUNTED_RECORDS {
                return (decoded, None);
            }
            // A message that needs more than there is takes all of it.
            let wanted = u32::try_from(records).unwrap_or(u32::MAX).min(self.max_records);
            if let Ok(permit) = self.records.try_acquire_many(wanted) {
                return (decoded, Some(permit));
            }
            wanted
        };
        // The decoded form can be a hundred times larger than the text, so it isn't kept during the wait.
        let permit = self.records.acquire_many(wanted).await.ok();
        (decode(), permit)
    }

    /// The memory that bodies and their records use now.
    pub(crate) fn memory_used(&self) -> u64 {
        let records = u64::from(self.max_records) - self.records.available_permits() as u64;
        self.memory.used() + records * RECORD_BYTES
    }

    /// Counts a refusal, and returns its error.
    pub(crate) fn refuse(&self, cause: BodyRefusal) -> Error {
        use Error::{NoRoom, Unreadable};
        let (limit, error) = match cause {
            BodyRefusal::MessageTooLarge => {
                ("size", Unreadable("it is larger than the setting `message_bytes` allows"))
            }
            BodyRefusal::ReportTooLarge => ("size", Unreadable("a report may have at most 16 MiB")),
            BodyRefusal::CardTooLarge => ("size", Unreadable("a card may have at most 4 MiB")),
            BodyRefusal::AbridgedTooLarge => ("size", Unreadable("it has over 32 MiB, not counting its large parts")),
            BodyRefusal::TooManyItems => ("items", Unreadable("it has over 16,384 tasks and artifacts")),
            BodyRefusal::TooLargeForMemory => {
                ("memory", Unreadable("it is larger than the setting `memory_bytes` allows"))
            }
            BodyRefusal::TooLargeForScratch => {
                ("scratch", Unreadable("it is larger than the setting `scratch_bytes` allows"))
            }
            BodyRefusal::MemoryInUse => ("memory", NoRoom("other messages use all that `memory_bytes` allows")),
            BodyRefusal::ScratchInUse => ("scratch", NoRoom("other messages use all that `scratch_bytes` allows")),
            BodyRefusal::DiskLow => ("disk", NoRoom("the scratch disk would have less free than `min_free_bytes`")),
        };
        self.refusals.get_or_create(&[("limit", limit)]).inc();
        error
    }
}

/// Returns whether the reservation got its new size.
async fn resize(reservation: &mut Reservation, kind: BodyKind, bytes: u64, ceiling: u64) -> bool {
    if reservation.try_resize(bytes, ceiling) {
        return true;
    }
    if !kind.waits_for_room() {
        return false;
    }
    Box::pin(tokio::time::timeout(RESERVE_TIMEOUT, reservation.resize(bytes, ceiling))).await.is_ok()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn budgets() -> Arc<Budgets> {
        let settings = Settings { memory_bytes: 1 << 20, ..Settings::default() };
        Budgets::new(&settings, LabelledCounter::default()).unwrap()
    }

    #[tokio::test]
    async fn a_reply_waits_for_room_and_a_request_does_not() {
        let budgets = budgets();
        let [mut first, mut second] = [(); 2].map(|()| Reservation::empty(&budgets.memory));
        budgets.reserve_memory(&mut first, BodyKind::Reply, 500 << 10).await.unwrap();
        let request = budgets.reserve_memory(&mut second, BodyKind::Request, 300 << 10).now_or_never();
        assert!(matches!(request, Some(Err(Error::NoRoom(_)))));

        let mut reply = Box::pin(budgets.reserve_memory(&mut second, BodyKind::Reply, 300 << 10));
        assert!(reply.as_mut().now_or_never().is_none());
        drop(first);
        reply.await.unwrap();
        assert_eq!(budgets.memory_used(), 300 << 10);
    }

    #[tokio::test]
    async fn messages_with_many_records_queue_and_those_with_few_never_wait() {
        let budgets = budgets();
        let decode = |records: usize| Box::pin(budgets.decode(move || records, |records| *records));
        let first = decode(10_000).await;
        let mut second = decode(10_000);
        assert!(second.as_mut().now_or_never().is_none());
        assert!(decode(UNCOUNTED_RECORDS).now_or_never().is_some());
        drop(first);
        assert_eq!(second.await.0, 10_000);
        assert_eq!(budgets.memory_used(), 0);
    }
}
