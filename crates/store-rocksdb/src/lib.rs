//! Hopseal's storage on [RocksDB](https://rocksdb.org), in one directory.
//!
//! Pass a [`RocksDbKv`] to [`KvStore::open`](hopseal_store::kv::KvStore::open), or let `hopseal-backends` keep it in
//! a data folder, which also guards against damaged files.

use std::ops::Range;
use std::path::Path;

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, Kv, Reader, View, Visitor};
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB, DBCompressionType, ErrorKind, LogLevel,
    Options, ReadOptions, Snapshot, WriteBatch, WriteOptions,
};

const CACHE_BYTES: usize = 32 << 20;
/// Also bounds the write-ahead log that is replayed after a crash.
const MEMTABLE_BYTES: usize = 16 << 20;
/// Larger values, which are blocks, go to blob files that ordinary compactions don't rewrite.
const MIN_BLOB_BYTES: u64 = 1024;

/// A RocksDB database as a [`Kv`].
pub struct RocksDbKv {
    db: DB,
    place: String,
}

impl RocksDbKv {
    /// Makes an empty database in the directory `path`, which is absent or empty.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        Self::start(path, true)
    }

    /// Opens the database in the directory `path`.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        if !path.join("CURRENT").try_exists().map_err(|error| StoreError::io(path.display(), error))? {
            return Err(StoreError::damaged(path.display(), "its file CURRENT is missing"));
        }
        Self::start(path, false)
    }

    fn start(path: &Path, create: bool) -> Result<Self, StoreError> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(CACHE_BYTES));
        let mut options = Options::default();
        options.create_if_missing(create);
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
        let place = path.display().to_string();
        Ok(Self { db: DB::open(&options, path).map_err(translate(&place))?, place })
    }

    fn collect_blobs(&self, on: bool) -> Result<(), StoreError> {
        self.db.set_options(&[("enable_blob_garbage_collection", &on.to_string())]).map_err(translate(&self.place))
    }

    fn background_errors(&self) -> Result<Option<u64>, StoreError> {
        self.db.property_int_value("rocksdb.background-errors").map_err(translate(&self.place))
    }
}

impl Kv for RocksDbKv {
    fn place(&self) -> &str {
        &self.place
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        reader(&Moment { snapshot: self.db.snapshot(), place: &self.place })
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
        self.db.write_opt(batch, &options).map_err(translate(&self.place))
    }

    /// Each write has synced itself, before any reader could see it.
    fn sync(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        self.db.flush().map_err(translate(&self.place))?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        // The C interface drops a compaction's status, so its failure shows only in this count.
        let errors = self.background_errors()?;
        self.collect_blobs(true)?;
        self.db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
        self.collect_blobs(false)?;
        if self.background_errors()? == errors { Ok(()) } else { Err(StoreError::io(&self.place, "compaction failed")) }
    }
}

impl Drop for RocksDbKv {
    fn drop(&mut self) {
        // Only spares the next opener from replaying the log.
        let _ = self.db.flush();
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

fn translate(place: &str) -> impl Fn(rocksdb::Error) -> StoreError {
    // RocksDB has no kind for a file that is absent or too short.
    const LOST: [&str; 2] = ["No such file", "Invalid argument"];
    move |error| match error.kind() {
        ErrorKind::Corruption | ErrorKind::NotFound | ErrorKind::NotSupported => StoreError::damaged(place, error),
        _ if LOST.iter().any(|words| error.as_ref().contains(words)) => StoreError::damaged(place, error),
        _ => StoreError::io(place, error),
    }
}
