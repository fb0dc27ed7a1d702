//! A body that waits until it is recorded, within the [budgets](crate::budget). A large one waits in a scratch file.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use hopseal_engine::a2a::wire::{ABRIDGED_ABOVE, Abridger};
use tokio_util::io::ReaderStream;

use crate::Error;
use crate::budget::{Budgets, Kind, Refused};
use crate::pool::Reservation;

pub(crate) const MAX_REPORT_BYTES: usize = 16 << 20;
const MAX_CARD_BYTES: u64 = 4 << 20;
const MAX_ABRIDGED_BYTES: usize = 32 << 20;
/// How much of a scratch file is written or read at once.
const BLOCK_BYTES: usize = 256 << 10;
/// A body in a scratch file holds its last block, and two more while it is read back.
const FILE_BUFFER_BYTES: u64 = 3 * BLOCK_BYTES as u64;

pub(crate) struct Buffer {
    budgets: Arc<Budgets>,
    kind: Kind,
    /// The body, or the end of it that isn't in the file.
    /// Copied, since a sender chooses how small its chunks are and each would cost more than its bytes.
    bytes: Vec<u8>,
    length: u64,
    /// The length that the sender announced, or zero.
    announced: u64,
    memory: Reservation,
    spilled: Option<Box<Spilled>>,
}

struct Spilled {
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

impl Buffer {
    pub(crate) fn new(budgets: &Arc<Budgets>, kind: Kind) -> Self {
        let memory = Reservation::empty(&budgets.memory);
        Self { budgets: budgets.clone(), kind, bytes: Vec::new(), length: 0, announced: 0, memory, spilled: None }
    }

    /// Whole events of a stream, which are small enough to stay in memory.
    pub(crate) async fn of_events(budgets: &Arc<Budgets>, bytes: Vec<u8>) -> Result<Self, Error> {
        let mut buffer = Self::new(budgets, Kind::Events);
        budgets.take_memory(&mut buffer.memory, Kind::Events, bytes.capacity() as u64).await?;
        Ok(Self { length: bytes.len() as u64, bytes, ..buffer })
    }

    /// Takes the length that the sender announces, and fails at once if such a body doesn't fit.
    pub(crate) async fn announce(&mut self, length: u64) -> Result<(), Error> {
        self.check_length(length)?;
        self.announced = length;
        let in_memory = length.min(self.max_in_memory());
        if !self.kind.is_upload() {
            // A reply that waits for all its room at once holds none that another needs.
            self.budgets.queue_reply(&mut self.memory, in_memory).await;
            return self.grow_to(in_memory).await;
        }
        // An upload is only checked. It gets room as its bytes arrive, so announcing a body takes nothing from others.
        let budgets = &self.budgets;
        budgets.take_memory(&mut Reservation::empty(&budgets.memory), self.kind, in_memory).await?;
        if length > in_memory {
            budgets.take_scratch(&mut Reservation::empty(&budgets.scratch), self.kind, length).await?;
            if length > budgets.disk.room()? {
                return Err(budgets.refuse(Refused::DiskLow));
            }
        }
        Ok(())
    }

    /// Fails if a body of this kind can't be so long.
    pub(crate) fn check_length(&self, length: u64) -> Result<(), Error> {
        let (limit, cause) = match self.kind {
            Kind::Report => (MAX_REPORT_BYTES as u64, Refused::ReportTooLarge),
            Kind::Card => (MAX_CARD_BYTES, Refused::CardTooLarge),
            Kind::Request | Kind::Reply | Kind::Events => (self.budgets.message_bytes, Refused::MessageTooLarge),
        };
        if length > limit { Err(self.budgets.refuse(cause)) } else { Ok(()) }
    }

    pub(crate) async fn push(&mut self, chunk: Bytes) -> Result<(), Error> {
        self.length += chunk.len() as u64;
        self.check_length(self.length)?;
        if self.length > self.max_in_memory() {
            return Box::pin(self.spill(chunk)).await;
        }
        if self.length > self.bytes.capacity() as u64 {
            let doubled = self.length.next_power_of_two();
            self.grow_to(if self.length <= self.announced { doubled.min(self.announced) } else { doubled }).await?;
        }
        self.bytes.extend_from_slice(&chunk);
        Ok(())
    }

    /// A report is parsed whole, so it never goes to a file.
    fn max_in_memory(&self) -> u64 {
        (if self.kind == Kind::Report { MAX_REPORT_BYTES } else { ABRIDGED_ABOVE }) as u64
    }

    async fn grow_to(&mut self, capacity: u64) -> Result<(), Error> {
        self.budgets.take_memory(&mut self.memory, self.kind, capacity).await?;
        self.bytes.reserve_exact(capacity as usize - self.bytes.len());
        Ok(())
    }

    /// Moves what is in memory to a scratch file, and adds `chunk` a block at a time.
    async fn spill(&mut self, chunk: Bytes) -> Result<(), Error> {
        let budgets = &self.budgets;
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            none => {
                let file = budgets.disk.create()?.into();
                let space = Reservation::empty(&budgets.scratch);
                let spilled = none.insert(Box::new(Spilled { file, space, abridger: Abridger::default() }));
                spilled.abridger.push(&self.bytes);
                spilled
            }
        };
        budgets.take_scratch(&mut spilled.space, self.kind, self.length).await?;
        for piece in chunk.chunks(BLOCK_BYTES) {
            if self.bytes.len() + piece.len() > BLOCK_BYTES {
                spilled.append(budgets, std::mem::take(&mut self.bytes)).await?;
            }
            self.bytes.reserve_exact(BLOCK_BYTES - self.bytes.len());
            self.bytes.extend_from_slice(piece);
            spilled.abridger.push(piece);
            let abridged = spilled.abridger.text().len();
            if abridged > MAX_ABRIDGED_BYTES {
                return Err(budgets.refuse(Refused::AbridgedTooLarge));
            }
            budgets.take_memory(&mut self.memory, self.kind, FILE_BUFFER_BYTES + abridged as u64).await?;
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn is_abridged(&self) -> bool {
        self.spilled.is_some()
    }

    /// What is read and digested: the message, or its abridged form.
    pub(crate) fn text(&self) -> &[u8] {
        self.spilled.as_ref().map_or(&self.bytes, |spilled| spilled.abridger.text())
    }

    /// What is in memory. For a report or a card, that is all of it.
    pub(crate) fn into_bytes(self) -> Bytes {
        Bytes::from_owner(Outgoing { bytes: self.bytes, _memory: self.memory })
    }

    /// The message as it came.
    pub(crate) fn into_body(mut self) -> Result<Body, Error> {
        let Some(spilled) = self.spilled.take() else { return Ok(self.into_bytes().into()) };
        let mut file = spilled.file.try_clone()?;
        file.rewind()?;
        self.memory.shrink_to(FILE_BUFFER_BYTES);
        let space = spilled.space;
        let blocks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), BLOCK_BYTES).inspect(move |_| {
            // The stream owns the reservation, so it lasts as long as the file.
            let _kept = &space;
        });
        Ok(Body::from_stream(blocks.chain(stream::iter([Ok(self.into_bytes())]))))
    }
}

impl Spilled {
    async fn append(&self, budgets: &Arc<Budgets>, bytes: Vec<u8>) -> Result<(), Error> {
        let write = {
            let budgets = budgets.clone();
            let file = self.file.clone();
            move || budgets.disk.append(&file, &bytes)
        };
        match tokio::task::spawn_blocking(write).await.map_err(io::Error::from)? {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(budgets.refuse(Refused::DiskLow)),
            written => Ok(written?),
        }
    }
}
