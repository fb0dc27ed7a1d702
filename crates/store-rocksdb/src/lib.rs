//! Hopseal's storage on [RocksDB](https://rocksdb.org), in one directory.
//!
//! Pass a [`RocksDbKv`] to [`KvStore::open`](hopseal_store::kv::KvStore::open), or let `hopseal-backends` keep it in
//! a data folder, which also guards against damaged files.

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, Kv, Reader, View, Visitor};
use parking_lot::RwLock;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB, DBCompressionType, Error, ErrorKind,
    LogLevel, Options, ReadOptions, Snapshot, WriteBatch, WriteOptions,
};

const CACHE_BYTES: usize = 32 << 20;
/// Also bounds the write-ahead log that is replayed after a crash.
const MEMTABLE_BYTES: usize = 16 << 20;
/// Larger values, which are blocks, go to blob files that ordinary compactions don't rewrite.
const MIN_BLOB_BYTES: u64 = 1024;

/// A RocksDB database as a [`Kv`].
///
/// Opening RocksDB for writing runs its recovery, which deletes whatever follows a damaged place in its logs. So it
/// is opened only for reading until the first write or sync: a caller that finds commits missing can still refuse it
/// with every file as it was.
pub struct RocksDbKv {
    db: RwLock<DB>,
    is_writable: AtomicBool,
    path: PathBuf,
    place: String,
    /// RocksDB takes its own lock only for writing.
    _lock: File,
}

impl RocksDbKv {
    /// Makes an empty database in the directory `path`, which is absent or empty.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        fs::create_dir_all(path).map_err(|error| StoreError::io(path.display(), error))?;
        let mut options = options();
        options.create_if_missing(true);
        Self::start(path, true, || DB::open(&options, path))
    }

    /// Opens the database in the directory `path`.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        if !path.join("CURRENT").try_exists().map_err(|error| StoreError::io(path.display(), error))? {
            return Err(StoreError::damaged(path.display(), "its file CURRENT is missing"));
        }
        Self::start(path, false, || DB::open_for_read_only(&options(), path, false))
    }

    fn start(path: &Path, is_writable: bool, open: impl FnOnce() -> Result<DB, Error>) -> Result<Self, StoreError> {
        let place = path.display().to_string();
        let _lock = File::open(path).map_err(|error| StoreError::io(&place, error))?;
        // NFS can't lock a directory, and leaves this to RocksDB.
        if let Err(TryLockError::WouldBlock) = _lock.try_lock() {
            return Err(StoreError::io(&place, "it is open elsewhere"));
        }
        let db = RwLock::new(open().map_err(translate(&place))?);
        Ok(Self { db, is_writable: is_writable.into(), path: path.into(), place, _lock })
    }

    /// Callers never write from two threads at once.
    fn writing<T>(&self, job: impl FnOnce(&DB) -> Result<T, Error>) -> Result<T, StoreError> {
        if !self.is_writable.load(Relaxed) {
            // Readers wait, since recovery removes files that the old handle reads.
            let mut db = self.db.write();
            *db = DB::open(&options(), &self.path).map_err(translate(&self.place))?;
            self.is_writable.store(true, Relaxed);
        }
        job(&self.db.read()).map_err(translate(&self.place))
    }
}

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(CACHE_BYTES));
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    // Blocks come compressed, and a folder must open on a build of RocksDB that has no codecs.
    options.set_compression_type(DBCompressionType::None);
    options.set_enable_blob_files(true);
    options.set_min_blob_size(MIN_BLOB_BYTES);
    options.set_blob_gc_age_cutoff(1.0);
    options.set_max_open_files(256);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options
}

/// Whether it succeeded.
fn compact(db: &DB) -> Result<bool, Error> {
    let collect_blobs = |on| db.set_options(&[("enable_blob_garbage_collection", on)]);
    // The C interface drops a compaction's status, so its failure shows only in this count.
    let errors = || db.property_int_value("rocksdb.background-errors");
    db.flush()?;
    let mut options = CompactOptions::default();
    let before = errors()?;
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    collect_blobs("true")?;
    db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
    collect_blobs("false")?;
    Ok(errors()? == before)
}

impl Kv for RocksDbKv {
    fn place(&self) -> &str {
        &self.place
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        reader(&Moment { snapshot: self.db.read().snapshot(), place: &self.place })
    }

    fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        let mut batch = WriteBatch::default();
        for change in changes {
            match change {
                Change::Put(key, value) => batch.put(key, value),
                Change::Remove(key) => batch.delete(key),
                Change::Clear(keys) => batch.delete_range(keys.start, keys.end),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.writing(|db| db.write_opt(batch, &options))
    }

    /// Each write has synced itself, before any reader could see it. Recovery syncs what a killed writer left.
    fn sync(&self) -> Result<(), StoreError> {
        self.writing(|_| Ok(()))
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        if self.writing(compact)? { Ok(()) } else { Err(StoreError::io(&self.place, "compaction failed")) }
    }
}

impl Drop for RocksDbKv {
    fn drop(&mut self) {
        // Optional: a flush saves the next opener from replaying the write-ahead log.
        if *self.is_writable.get_mut() {
            let _ = self.db.get_mut().flush();
        }
    }
}

struct Moment<'a> {
    snapshot: Snapshot<'a>,
    place: &'a str,
}

impl View for Moment<'_> {
    fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), StoreError> {
        // A bound keeps a miss from walking over removed keys, or fetching the blob that follows.
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end);
        let mut entries = self.snapshot.raw_iterator_opt(options);
        entries.seek(keys.start);
        while entries.item().is_some_and(|(key, value)| visit(key, value).is_continue()) {
            entries.next();
        }
        entries.status().map_err(translate(self.place))
    }
}

fn translate(place: &str) -> impl Fn(Error) -> StoreError {
    // RocksDB has no kind for a file that is absent or too short.
    const LOST: [&str; 2] = ["No such file", "Invalid argument"];
    move |error| match error.kind() {
        ErrorKind::Corruption | ErrorKind::NotFound | ErrorKind::NotSupported => StoreError::damaged(place, error),
        _ if LOST.iter().any(|words| error.as_ref().contains(words)) => StoreError::damaged(place, error),
        _ => StoreError::io(place, error),
    }
}
