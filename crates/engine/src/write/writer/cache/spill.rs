//! Trails that left the cache, in a temporary file without a name.
//!
//! Loading a trail from the log unpacks a block for each of its records, which is slow once many trails are
//! interleaved. The spill's capacity starts at zero. It grows with each such slow load, and shrinks for each trail
//! that is evicted unused. Everything in it is also in the log, so a failure here only costs a load.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use foldhash::HashMap;
use hashlink::LinkedHashMap;
use hopseal_core::TrailId;
use xxhash_rust::xxh3::xxh3_64;

use crate::write::writer::TailId;

const CAPACITY_PER_BLOCK: usize = 64 << 10;
const MAX_FILE_BYTES: usize = (2 << 30) - 1;
/// A minimum size bounds the number of spilled trails, and so the memory of the table that finds them.
const SMALLEST_SLOT: usize = 2048;

#[derive(Default)]
pub(super) struct Spill {
    file: Option<File>,
    is_broken: bool,
    /// Oldest first.
    slots: LinkedHashMap<TrailId, Slot, foldhash::fast::RandomState>,
    /// The offsets of unused slots, by their size.
    free: HashMap<usize, Vec<usize>>,
    end: usize,
    used: usize,
    capacity: usize,
}

struct Slot {
    tail: TailId,
    offset: usize,
    len: usize,
    checksum: u64,
}

impl Spill {
    /// How many bytes it would be worth keeping.
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn grow(&mut self, wasted_blocks: usize) {
        if !self.is_broken {
            self.capacity =
                self.capacity.saturating_add(wasted_blocks.saturating_mul(CAPACITY_PER_BLOCK)).min(MAX_FILE_BYTES);
        }
    }

    pub(super) fn put(&mut self, id: TrailId, tail: TailId, bytes: &[u8]) {
        let size = slot_size(bytes.len());
        while self.used + size > self.capacity
            && let Some((_, oldest)) = self.slots.pop_front()
        {
            self.capacity = self.capacity.saturating_sub(self.release(&oldest) / 2);
        }
        let Some(offset) = self.allocate(size) else { return };
        self.used += size;
        self.slots.insert(id, Slot { tail, offset, len: bytes.len(), checksum: xxh3_64(bytes) });
        if let Err(cause) = self.at(offset).and_then(|file| file.write_all(bytes)) {
            tracing::warn!(%cause, "no temporary file can be written, so trails beyond the cache load slowly; set TMPDIR");
            *self = Self { is_broken: true, ..Self::default() };
        }
    }

    /// A trail's bytes, unless it has since moved to another log.
    pub(super) fn take(&mut self, id: &TrailId, tail: TailId) -> Option<Vec<u8>> {
        let slot = self.slots.remove(id)?;
        self.release(&slot);
        let mut bytes = vec![0; slot.len];
        self.at(slot.offset).and_then(|file| file.read_exact(&mut bytes)).ok()?;
        (slot.tail == tail && xxh3_64(&bytes) == slot.checksum).then_some(bytes)
    }

    pub(super) fn remove(&mut self, id: &TrailId) {
        if let Some(slot) = self.slots.remove(id) {
            self.release(&slot);
        }
    }

    fn allocate(&mut self, size: usize) -> Option<usize> {
        if size > self.capacity {
            return None;
        }
        if let Some(offset) = self.free.get_mut(&size).and_then(Vec::pop) {
            return Some(offset);
        }
        if size > MAX_FILE_BYTES - self.end {
            // Slots of other sizes take up the file, so it starts anew.
            *self = Self { capacity: self.capacity, ..Self::default() };
        }
        self.end += size;
        Some(self.end - size)
    }

    /// Gives the size of the slot.
    fn release(&mut self, slot: &Slot) -> usize {
        let size = slot_size(slot.len);
        self.free.entry(size).or_default().push(slot.offset);
        self.used -= size;
        size
    }

    fn at(&mut self, offset: usize) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => self.file.insert(file),
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(offset as u64))?;
        Ok(file)
    }
}

fn slot_size(len: usize) -> usize {
    len.next_power_of_two().max(SMALLEST_SLOT)
}
