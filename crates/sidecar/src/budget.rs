//! How memory and scratch space are shared among all the messages in flight.
//!
//! Nothing here can deadlock. A request never waits for room, and a reply waits only for a fixed time. Records have
//! a part of the memory to themselves, and whoever holds some of it waits only for the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::disk::Disk;
use crate::metrics::Labelled;
use crate::pool::{Pool, Reservation};
use crate::{Error, Settings};

const MIN_MEMORY_BYTES: u64 = 1 << 20;
/// A body up to this size may use the part of the memory that larger ones must leave free.
const SMALL_BYTES: u64 = 8 << 10;
const MEDIUM_BYTES: u64 = 256 << 10;
/// The agent has already acted on the request, so its reply is worth a short wait.
const REPLY_WAIT: Duration = Duration::from_secs(5);
/// A reply that holds no memory yet is in nobody's way, so it may wait this much longer.
const QUEUE_WAIT: Duration = Duration::from_secs(25);
/// About what one record takes from being read until its signed hop is on disk.
const RECORD_BYTES: u64 = 6 << 10;
/// A message with no more records than this never waits for them.
const FREE_RECORDS: usize = 4;

/// What a body is, which decides its limit and its share of the budgets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Request,
    Report,
    Reply,
    /// One or more events of a stream.
    Events,
    Card,
}

impl Kind {
    pub(crate) fn is_upload(self) -> bool {
        matches!(self, Self::Request | Self::Report)
    }
}

/// Why a body is refused.
#[derive(Clone, Copy)]
pub(crate) enum Refused {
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
    refusals: Labelled<&'static str>,
}

impl Budgets {
    pub(crate) fn new(settings: &Settings, refusals: Labelled<&'static str>) -> Result<Arc<Self>, Error> {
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
    fn memory_ceiling(&self, kind: Kind, bytes: u64) -> u64 {
        let eighths = match kind {
            // A stream to a slow reader holds many small events at once, so it doesn't count as small.
            Kind::Events => 7,
            _ if bytes <= SMALL_BYTES => 8,
            Kind::Reply | Kind::Card => 7,
            Kind::Request | Kind::Report if bytes <= MEDIUM_BYTES => 5,
            Kind::Request | Kind::Report => 4,
        };
        self.body_bytes / 8 * eighths
    }

    /// Gives an empty reservation some time to get room for a whole reply. It may still be empty afterwards.
    pub(crate) async fn queue_reply(&self, reservation: &mut Reservation, bytes: u64) {
        let ceiling = self.memory_ceiling(Kind::Reply, bytes);
        if bytes <= ceiling && !reservation.try_resize(bytes, ceiling) {
            let _ = Box::pin(tokio::time::timeout(QUEUE_WAIT, reservation.resize(bytes, ceiling))).await;
        }
    }

    /// Resizes a reservation in [`memory`](Self::memory).
    pub(crate) async fn take_memory(&self, reservation: &mut Reservation, kind: Kind, bytes: u64) -> Result<(), Error> {
        let ceiling = self.memory_ceiling(kind, bytes);
        if bytes > ceiling {
            return Err(self.refuse(Refused::TooLargeForMemory));
        }
        if take(reservation, kind, bytes, ceiling).await { Ok(()) } else { Err(self.refuse(Refused::MemoryInUse)) }
    }

    /// Resizes a reservation in [`scratch`](Self::scratch). Requests must leave half of it for replies.
    pub(crate) async fn take_scratch(
        &self,
        reservation: &mut Reservation,
        kind: Kind,
        bytes: u64,
    ) -> Result<(), Error> {
        let ceiling = if kind.is_upload() { self.scratch_bytes / 2 } else { self.scratch_bytes };
        if bytes > ceiling {
            return Err(self.refuse(Refused::TooLargeForScratch));
        }
        if take(reservation, kind, bytes, ceiling).await { Ok(()) } else { Err(self.refuse(Refused::ScratchInUse)) }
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
            if records <= FREE_RECORDS {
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

    /// What bodies and their records hold now.
    pub(crate) fn memory_used(&self) -> u64 {
        let records = u64::from(self.max_records) - self.records.available_permits() as u64;
        self.memory.used() + records * RECORD_BYTES
    }

    /// Counts a refusal, and gives its error.
    pub(crate) fn refuse(&self, cause: Refused) -> Error {
        use Error::{NoRoom, Unreadable};
        let (limit, error) = match cause {
            Refused::MessageTooLarge => ("size", Unreadable("it is larger than the setting `message_bytes` allows")),
            Refused::ReportTooLarge => ("size", Unreadable("a report may have at most 16 MiB")),
            Refused::CardTooLarge => ("size", Unreadable("a card may have at most 4 MiB")),
            Refused::AbridgedTooLarge => ("size", Unreadable("it has over 32 MiB beside its large parts")),
            Refused::TooManyItems => ("items", Unreadable("it has over 16,384 tasks and artifacts")),
            Refused::TooLargeForMemory => ("memory", Unreadable("it is larger than the setting `memory_bytes` allows")),
            Refused::TooLargeForScratch => {
                ("scratch", Unreadable("it is larger than the setting `scratch_bytes` allows"))
            }
            Refused::MemoryInUse => ("memory", NoRoom("other messages fill the setting `memory_bytes`")),
            Refused::ScratchInUse => ("scratch", NoRoom("other messages fill the setting `scratch_bytes`")),
            Refused::DiskLow => ("disk", NoRoom("the scratch disk would have less free than `min_free_bytes`")),
        };
        self.refusals.get_or_create(&[("limit", limit)]).inc();
        error
    }
}

async fn take(reservation: &mut Reservation, kind: Kind, bytes: u64, ceiling: u64) -> bool {
    if reservation.try_resize(bytes, ceiling) {
        return true;
    }
    !kind.is_upload() && Box::pin(tokio::time::timeout(REPLY_WAIT, reservation.resize(bytes, ceiling))).await.is_ok()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn budgets() -> Arc<Budgets> {
        let settings = Settings { memory_bytes: 1 << 20, ..Settings::default() };
        Budgets::new(&settings, Labelled::default()).unwrap()
    }

    #[tokio::test]
    async fn a_reply_waits_for_room_and_a_request_does_not() {
        let budgets = budgets();
        let [mut first, mut second] = [(); 2].map(|()| Reservation::empty(&budgets.memory));
        budgets.take_memory(&mut first, Kind::Reply, 600 << 10).await.unwrap();
        let request = budgets.take_memory(&mut second, Kind::Request, 300 << 10).now_or_never();
        assert!(matches!(request, Some(Err(Error::NoRoom(_)))));

        let mut reply = Box::pin(budgets.take_memory(&mut second, Kind::Reply, 300 << 10));
        assert!(reply.as_mut().now_or_never().is_none());
        drop(first);
        reply.await.unwrap();
        assert_eq!(budgets.memory_used(), 300 << 10);
    }

    #[tokio::test]
    async fn many_records_take_turns_and_a_few_never_wait() {
        let budgets = budgets();
        let decode = |records: usize| Box::pin(budgets.decode(move || records, |records| *records));
        let first = decode(10_000).await;
        let mut second = decode(10_000);
        assert!(second.as_mut().now_or_never().is_none());
        assert!(decode(FREE_RECORDS).now_or_never().is_some());
        drop(first);
        assert_eq!(second.await.0, 10_000);
        assert_eq!(budgets.memory_used(), 0);
    }
}
