//! Hopseal's storage on [redb](https://www.redb.org), in one file.
//!
//! Pass a [`RedbKv`] to [`KvStore::open`](hopseal_store::kv::KvStore::open), or let `hopseal-backends` keep it in a
//! data folder, which also guards against damaged files.

mod growth;
mod tables;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, Kv, Reader, View, Visitor};
use parking_lot::RwLock;
use redb::{Builder, CompactionMode, Database, Error, ReadableDatabase};

use crate::tables::{Reading, Writing};

const CACHE_BYTES: usize = 32 << 20;

/// A redb database as a [`Kv`].
pub struct RedbKv {
    /// `None` once it has been closed and couldn't be opened again.
    database: RwLock<Option<Database>>,
    path: PathBuf,
    place: String,
}

impl RedbKv {
    /// Makes an empty database in the file `path`, which is absent or empty.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        let kv = Self::new(path, builder().create(path))?;
        kv.write(Vec::new())?;
        Ok(kv)
    }

    /// Opens the database in the file `path`.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::new(path, builder().open(path))
    }

    fn new(path: &Path, opened: Result<Database, redb::DatabaseError>) -> Result<Self, StoreError> {
        let place = path.display().to_string();
        let database = opened.map_err(|error| translate(&place, error.into()))?;
        Ok(Self { database: RwLock::new(Some(database)), path: path.into(), place })
    }

    /// Closes the database, which trims the file, and opens it again after `meanwhile`. Readers wait.
    fn reopen(&self, meanwhile: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
        let mut database = self.database.write();
        database.take().ok_or(Error::DatabaseClosed)?.close()?;
        let done = meanwhile(&self.path);
        *database = Some(builder().open(&self.path)?);
        Ok(done?)
    }

    fn align_for(&self, batch: &[Change]) -> Result<(), Error> {
        if growth::needs_aligning(&self.path, batch)? { self.reopen(growth::align) } else { Ok(()) }
    }

    fn compact(&self) -> Result<(), Error> {
        self.database.write().as_mut().ok_or(Error::DatabaseClosed)?.compact(CompactionMode::Maximum)?;
        // Compaction's commits don't save the state for a quick repair. Closing saves it, and trims the file.
        self.reopen(|_| Ok(()))
    }

    fn with<T>(&self, job: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, StoreError> {
        let database = self.database.read();
        database.as_ref().ok_or(Error::DatabaseClosed).and_then(job).map_err(|error| translate(&self.place, error))
    }
}

impl Kv for RedbKv {
    fn place(&self) -> &str {
        &self.place
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        self.with(|database| {
            let transaction = database.begin_read()?;
            Ok(reader(&Snapshot { tables: Reading::open(&transaction)?, place: &self.place }))
        })?
    }

    fn write(&self, batch: Vec<Change>) -> Result<(), StoreError> {
        self.align_for(&batch).map_err(|error| translate(&self.place, error))?;
        self.with(|database| commit(database, batch))
    }

    /// Each write has synced itself, before any reader could see it.
    fn sync(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        self.compact().map_err(|error| translate(&self.place, error))
    }
}

struct Snapshot<'a> {
    tables: Reading,
    place: &'a str,
}

impl View for Snapshot<'_> {
    fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), StoreError> {
        self.tables.scan(keys, visit).map_err(|error| translate(self.place, error))
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn commit(database: &Database, batch: Vec<Change>) -> Result<(), Error> {
    let mut transaction = database.begin_write()?;
    // Costs a second fsync. Without it, opening after a crash reads the whole file, and takes damage to the
    // latest commit for a torn write and drops that commit.
    transaction.set_quick_repair(true);
    let mut tables = Writing::open(&transaction)?;
    batch.into_iter().try_for_each(|change| tables.apply(change))?;
    drop(tables);
    Ok(transaction.commit()?)
}

fn translate(place: &str, error: Error) -> StoreError {
    match &error {
        Error::Io(io) => StoreError::from_io(place, io),
        Error::Corrupted(_)
        | Error::UpgradeRequired(_)
        | Error::TableDoesNotExist(_)
        | Error::TableIsMultimap(_)
        | Error::TableTypeMismatch { .. }
        | Error::TypeDefinitionChanged { .. } => StoreError::damaged(place, error),
        _ => StoreError::io(place, error),
    }
}
