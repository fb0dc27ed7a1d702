//! One sled database, with a file of large values beside it.
//!
//! sled rewrites a value each time it rewrites the page, and on opening reads all that it wrote since it last opened.
//! So a large value is appended to the file `values`, and sled holds only its offset and length.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, View, Visitor};
use sled::{Batch, Config, Db};

use crate::files::SledFiles;
use crate::space::Need;
use crate::{damage, journal, sync, translate};

/// sled counts a page at its size on disk, which is a fraction of its size in memory.
const CACHE_BYTES: u64 = 16 << 20;
const MAX_INLINE: usize = 1024;
const COPY_BYTES: usize = 4 << 20;
const VALUES: &str = "values";
const JOURNAL: &str = "journal";
/// A batch of more changes goes through the journal.
const MAX_BATCH: usize = 512;
/// Holds the length of `values`. It sorts after the callers' keys.
const END_KEY: &[u8] = &[u8::MAX];
/// Holds the journal's checksum while that is being applied.
const JOURNAL_KEY: &[u8] = &[u8::MAX, 0];

/// The last byte of an entry says what comes before it.
const INLINE: u8 = 0;
const SPAN: u8 = 1;

/// A write that is ready to apply.
pub(crate) enum Prepared {
    Batch(Batch),
    /// The changes, and the checksum of their journal.
    Journalled(Vec<Change>, u32),
}

pub(crate) struct Generation {
    db: Db,
    /// After `db`, to be dropped after it.
    files: SledFiles,
    values: File,
    end: AtomicU64,
    retired: bool,
    path: PathBuf,
}

impl Generation {
    pub(crate) fn create(path: &Path) -> sled::Result<Self> {
        fs::create_dir_all(path)?;
        File::create_new(path.join(VALUES))?;
        File::create_new(path.join(JOURNAL))?;
        Self::start(path)
    }

    pub(crate) fn open(path: &Path) -> sled::Result<Self> {
        // sled would start afresh.
        if fs::metadata(path.join("db"))?.len() == 0 {
            return Err(damage("its file db is empty").into());
        }
        fs::metadata(path.join(JOURNAL))?;
        Self::start(path)
    }

    fn start(path: &Path) -> sled::Result<Self> {
        let values = OpenOptions::new().read(true).write(true).open(path.join(VALUES))?;
        let files = SledFiles::open(path)?;
        // With no flusher thread, sled moves pages only during our writes, each of which we sync.
        let db = Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let end = db.get(END_KEY)?.and_then(|end| end.first_chunk().copied()).map_or(0, u64::from_be_bytes);
        if values.metadata()?.len() < end {
            return Err(damage("its file of values is cut short").into());
        }
        for part in fs::read_dir(path)? {
            sync(&part?.path())?;
        }
        sync(path)?;
        let generation = Self { db, files, values, end: end.into(), retired: false, path: path.into() };
        generation.finish_journal()?;
        Ok(generation)
    }

    fn finish_journal(&self) -> sled::Result<()> {
        let Some(sum) = self.db.get(JOURNAL_KEY)? else { return Ok(()) };
        let bytes = fs::read(self.path.join(JOURNAL))?;
        let changes = journal::decode(&bytes).filter(|_| sum == crc32fast::hash(&bytes).to_be_bytes());
        self.apply_each(changes.ok_or_else(|| damage("its journal isn't what was written"))?)?;
        self.sync()
    }

    /// Does the slow part of a write, which readers needn't wait for. The write before must have been synced.
    ///
    /// It changes nothing in sled, so a failure here leaves the database as it was.
    pub(crate) fn prepare(&self, changes: Vec<Change>) -> sled::Result<Prepared> {
        self.in_use()?;
        self.reserve_for(&changes)?;
        let changes = self.store_values(changes)?;
        if changes.len() > MAX_BATCH || changes.iter().any(|change| matches!(change, Change::Clear(_))) {
            let bytes = journal::encode(&changes);
            let file = OpenOptions::new().write(true).truncate(true).open(self.path.join(JOURNAL))?;
            file.write_all_at(&bytes, 0)?;
            file.sync_data()?;
            return Ok(Prepared::Journalled(changes, crc32fast::hash(&bytes)));
        }
        let mut batch = Batch::default();
        for change in changes {
            match change {
                Change::Put(key, entry) => batch.insert(key, entry),
                Change::Remove(key) => batch.remove(key),
                Change::Clear(_) => {}
            }
        }
        Ok(Prepared::Batch(batch))
    }

    fn reserve_for(&self, changes: &[Change]) -> io::Result<()> {
        let mut need = Need::default();
        for change in changes {
            match change {
                Change::Put(key, value) if value.len() > MAX_INLINE => {
                    need.add_change(key.len());
                    need.add_large_value(value.len());
                }
                Change::Put(key, value) => need.add_change(key.len() + value.len()),
                Change::Remove(key) => need.add_change(key.len()),
                // The keys in the range aren't counted: sled reuses their space as it removes them.
                Change::Clear(keys) => need.add_change(keys.start.len() + keys.end.len()),
            }
        }
        self.files.reserve(&need)
    }

    /// Turns values into entries. The large ones are synced first, since sled may write an entry out at any time.
    fn store_values(&self, mut changes: Vec<Change>) -> io::Result<Vec<Change>> {
        let start = self.end.load(Relaxed);
        let mut large = Vec::new();
        for change in &mut changes {
            match change {
                Change::Put(_, value) if value.len() > MAX_INLINE => {
                    let span = [start + large.len() as u64, value.len() as u64].map(u64::to_be_bytes);
                    large.append(value);
                    *value = [span.as_flattened(), &[SPAN]].concat();
                }
                Change::Put(_, value) => value.push(INLINE),
                Change::Remove(_) | Change::Clear(_) => {}
            }
        }
        if !large.is_empty() {
            self.values.write_all_at(&large, start)?;
            self.values.sync_data()?;
            let end = start + large.len() as u64;
            self.end.store(end, Relaxed);
            changes.push(Change::Put(END_KEY.into(), end.to_be_bytes().into()));
        }
        Ok(changes)
    }

    pub(crate) fn apply(&mut self, prepared: Prepared) -> sled::Result<()> {
        // Stays set if this fails part way, so that no reader sees half a batch.
        self.retired = true;
        match prepared {
            Prepared::Batch(batch) => self.db.apply_batch(batch)?,
            Prepared::Journalled(changes, sum) => {
                // sled recovers its writes in order, so it never keeps a change without this.
                self.db.insert(JOURNAL_KEY, &sum.to_be_bytes())?;
                self.apply_each(changes)?;
            }
        }
        self.retired = false;
        Ok(())
    }

    /// Safe to repeat. Ends by marking the journal, if there is one, as applied.
    fn apply_each(&self, changes: Vec<Change>) -> sled::Result<()> {
        for change in changes {
            match change {
                Change::Put(key, entry) => {
                    self.db.insert(key, entry)?;
                }
                Change::Remove(key) => {
                    self.db.remove(key)?;
                }
                Change::Clear(keys) => {
                    for key in self.db.range(keys).keys() {
                        self.db.remove(key?)?;
                    }
                }
            }
        }
        self.db.remove(JOURNAL_KEY).map(drop)
    }

    fn in_use(&self) -> io::Result<()> {
        if self.retired { Err(io::Error::other("an earlier change failed part way")) } else { Ok(()) }
    }

    pub(crate) fn sync(&self) -> sled::Result<()> {
        self.db.flush()?;
        Ok(self.files.sync()?)
    }

    /// Whether a power cut during a write spares earlier commits.
    pub(crate) fn is_safe(&self) -> bool {
        self.files.is_safe
    }

    pub(crate) fn retire(&mut self) {
        self.retired = true;
    }

    pub(crate) fn copy_into(&self, new: &Self) -> sled::Result<()> {
        let mut changes = Vec::new();
        let mut bytes = 0;
        let mut buffer = Vec::new();
        self.in_use()?;
        for entry in self.db.range(..END_KEY) {
            let (key, entry) = entry?;
            let value = self.value(&entry, &mut buffer)?;
            bytes += key.len() + value.len();
            changes.push(Change::Put(key.to_vec(), value.to_vec()));
            if bytes >= COPY_BYTES {
                new.fill(std::mem::take(&mut changes))?;
                bytes = 0;
            }
        }
        new.fill(changes)
    }

    /// Writes to a generation that isn't in use yet, so the changes needn't be atomic.
    fn fill(&self, changes: Vec<Change>) -> sled::Result<()> {
        self.reserve_for(&changes)?;
        self.apply_each(self.store_values(changes)?)
    }

    fn value<'a>(&self, entry: &'a [u8], buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        match entry.split_last().map(|(kind, rest)| (*kind, rest, rest.as_chunks())) {
            Some((INLINE, value, _)) => Ok(value),
            Some((SPAN, _, (&[at, len], []))) => {
                buffer.resize(u64::from_be_bytes(len) as usize, 0);
                self.values.read_exact_at(buffer, u64::from_be_bytes(at))?;
                Ok(buffer)
            }
            _ => Err(damage("an entry is neither a value nor a span")),
        }
    }
}

impl View for Generation {
    fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), StoreError> {
        let mut buffer = Vec::new();
        let scan = || -> sled::Result<()> {
            self.in_use()?;
            for entry in self.db.range(keys) {
                let (key, entry) = entry?;
                if visit(&key, self.value(&entry, &mut buffer)?).is_break() {
                    break;
                }
            }
            Ok(())
        };
        scan().map_err(translate(&self.path))
    }
}
