//! Buffers a body until it is recorded, within the [budgets](crate::budget). A large body goes to a scratch file.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use hopseal_engine::a2a::wire::{ABRIDGED_ABOVE, Abridger};
use tokio_util::io::ReaderStream;

use crate::Error;
use crate::budget::{BodyKind, BodyRefusal, Budgets};
use crate::pool::Reservation;

pub(crate) const MAX_REPORT_BYTES: usize = 16 << 20;
const MAX_CARD_BYTES: u64 = 4 << 20;
const MAX_ABRIDGED_BYTES: usize = 32 << 20;
/// How much of a scratch file is written or read at once.
const BLOCK_BYTES: usize = 256 << 10;
/// The memory for a body in a scratch file: its last block, and two more while the file is read back.
const FILE_BUFFER_BYTES: u64 = 3 * BLOCK_BYTES as u64;

pub(crate) struct BufferedBody {
    budgets: Arc<Budgets>,
    kind: BodyKind,
    /// The body, or the end of it that isn't in the file.
    /// Chunks are copied here, because a sender can make them so small that keeping each would cost more than its
    /// bytes.
    bytes: Vec<u8>,
    length: u64,
    /// The length that the sender announced, or zero.
    announced: u64,
    memory: Reservation,
    scratch_file: Option<Box<ScratchFile>>,
}

struct ScratchFile {
    file: Arc<File>,
    space: Reservation,
    abridger: Abridger,
}

/// A body on its way out. It counts against the budget until it has been sent.
struct Outgoing {
    bytes: Vec<u8>,
    _memory: Reservation,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl BufferedBody {
    pub(crate) fn new(budgets: &Arc<Budgets>, kind: BodyKind) -> Self {
        let memory = Reservation::empty(&budgets.memory);
        Self { budgets: budgets.clone(), kind, bytes: Vec::new(), length: 0, announced: 0, memory, scratch_file: None }
    }

    /// Whole events of a stream, which are small enough to stay in memory.
    pub(crate) async fn of_events(budgets: &Arc<Budgets>, bytes: Vec<u8>) -> Result<Self, Error> {
        let mut buffer = Self::new(budgets, BodyKind::Events);
        budgets.reserve_memory(&mut buffer.memory, BodyKind::Events, bytes.capacity() as u64).await?;
        Ok(Self { length: bytes.len() as u64, bytes, ..buffer })
    }

    /// Notes the length that the sender announces, and fails at once if such a body doesn't fit.
    pub(crate) async fn expect_length(&mut self, length: u64) -> Result<(), Error> {
        self.check_length(length)?;
        self.announced = length;
        let in_memory = length.min(self.max_in_memory());
        if self.kind.waits_for_room() {
            // Reserve all of it at once, so that two partly buffered replies can't wait for each other.
            self.budgets.queue_reply(&mut self.memory, in_memory).await;
            return self.grow_to(in_memory).await;
        }
        // Only check that it fits. Room is reserved as bytes arrive, so announcing a body takes nothing from others.
        let budgets = &self.budgets;
        budgets.reserve_memory(&mut Reservation::empty(&budgets.memory), self.kind, in_memory).await?;
        if length > in_memory {
            budgets.reserve_scratch(&mut Reservation::empty(&budgets.scratch), self.kind, length).await?;
            if length > budgets.disk.available()? {
                return Err(budgets.refuse(BodyRefusal::DiskLow));
            }
        }
        Ok(())
    }

    /// Fails if a body of this kind can't be so long.
    pub(crate) fn check_length(&self, length: u64) -> Result<(), Error> {
        let (limit, cause) = match self.kind {
            BodyKind::Report => (MAX_REPORT_BYTES as u64, BodyRefusal::ReportTooLarge),
            BodyKind::ForwardedCard | BodyKind::FetchedCard => (MAX_CARD_BYTES, BodyRefusal::CardTooLarge),
            BodyKind::Request | BodyKind::Reply | BodyKind::Events => {
                (self.budgets.message_bytes, BodyRefusal::MessageTooLarge)
            }
        };
        if length > limit { Err(self.budgets.refuse(cause)) } else { Ok(()) }
    }

    pub(crate) async fn push(&mut self, chunk: Bytes) -> Result<(), Error> {
        self.length += chunk.len() as u64;
        self.check_length(self.length)?;
        if self.length > self.max_in_memory() {
            return Box::pin(self.push_to_file(chunk)).await;
        }
        if self.length > self.bytes.capacity() as u64 {
            let mut capacity = self.length.next_power_of_two();
            if self.length <= self.announced {
                capacity = capacity.min(self.announced);
            }
            self.grow_to(capacity).await?;
        }
        self.bytes.extend_from_slice(&chunk);
        Ok(())
    }

    /// A report is parsed whole, so it never goes to a file.
    fn max_in_memory(&self) -> u64 {
        (if self.kind == BodyKind::Report { MAX_REPORT_BYTES } else { ABRIDGED_ABOVE }) as u64
    }

    async fn grow_to(&mut self, capacity: u64) -> Result<(), Error> {
        self.budgets.reserve_memory(&mut self.memory, self.kind, capacity).await?;
        self.bytes.reserve_exact(capacity as usize - self.bytes.len());
        Ok(())
    }

    /// Moves what is in memory to a scratch file, and adds `chunk` a block at a time.
    async fn push_to_file(&mut self, chunk: Bytes) -> Result<(), Error> {
        let budgets = &self.budgets;
        let scratch = match &mut self.scratch_file {
            Some(scratch) => scratch,
            unset => {
                let file = budgets.disk.create()?.into();
                let space = Reservation::empty(&budgets.scratch);
                let scratch = unset.insert(Box::new(ScratchFile { file, space, abridger: Abridger::default() }));
                scratch.abridger.push(&self.bytes);
                scratch
            }
        };
        budgets.reserve_scratch(&mut scratch.space, self.kind, self.length).await?;
        for piece in chunk.chunks(BLOCK_BYTES) {
            if self.bytes.len() + piece.len() > BLOCK_BYTES {
                scratch.append(budgets, std::mem::take(&mut self.bytes)).await?;
            }
            self.bytes.reserve_exact(BLOCK_BYTES - self.bytes.len());
            self.bytes.extend_from_slice(piece);
            scratch.abridger.push(piece);
            let abridged = scratch.abridger.text().len();
            if abridged > MAX_ABRIDGED_BYTES {
                return Err(budgets.refuse(BodyRefusal::AbridgedTooLarge));
            }
            budgets.reserve_memory(&mut self.memory, self.kind, FILE_BUFFER_BYTES + abridged as u64).await?;
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn is_abridged(&self) -> bool {
        self.scratch_file.is_some()
    }

    /// The bytes to decode and digest: the body, or its abridged form if it is in a file.
    pub(crate) fn text(&self) -> &[u8] {
        self.scratch_file.as_ref().map_or(&self.bytes, |scratch| scratch.abridger.text())
    }

    /// The part that is in memory. For a report or a card, that is the whole body.
    pub(crate) fn into_bytes(self) -> Bytes {
        Bytes::from_owner(Outgoing { bytes: self.bytes, _memory: self.memory })
    }

    /// The body, byte for byte as it arrived.
    pub(crate) fn into_body(mut self) -> Result<Body, Error> {
        let Some(scratch) = self.scratch_file.take() else { return Ok(self.into_bytes().into()) };
        let mut file = scratch.file.try_clone()?;
        file.rewind()?;
        self.memory.shrink_to(FILE_BUFFER_BYTES);
        let space = scratch.space;
        let blocks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), BLOCK_BYTES).inspect(move |_| {
            // The stream owns the reservation, so it lasts as long as the file.
            let _kept = &space;
        });
        Ok(Body::from_stream(blocks.chain(stream::iter([Ok(self.into_bytes())]))))
    }
}

impl ScratchFile {
    async fn append(&self, budgets: &Arc<Budgets>, bytes: Vec<u8>) -> Result<(), Error> {
        let write = {
            let budgets = budgets.clone();
            let file = self.file.clone();
            move || budgets.disk.append(&file, &bytes)
        };
        match tokio::task::spawn_blocking(write).await.map_err(io::Error::from)? {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(budgets.refuse(BodyRefusal::DiskLow)),
            written => Ok(written?),
        }
    }
}
