//! Hopseal's storage on [sled](https://sled.rs), in one directory.
//!
//! Pass a [`SledKv`] to [`KvStore::open`](hopseal_store::kv::KvStore::open), or let `hopseal-backends` keep it in a
//! data folder, which also guards against damaged files.
//!
//! sled can't be told to shrink, so reclaiming copies what is live into a new generation. Generations are numbered
//! subdirectories, and the highest is the one in use. A generation gets its number only when it is complete and synced.

mod files;
mod generation;
mod journal;
mod space;
mod write_through;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, Kv, Reader};
use parking_lot::RwLock;

use crate::generation::Generation;

const UNFINISHED: &str = "next";
const UNSAFE: &str = "its file system can't make sled's files synchronous (chattr +S), so a power cut during a write \
                      could damage earlier commits";

/// A sled database as a [`Kv`].
pub struct SledKv {
    /// The generation in use, and its number. sled has no snapshots, so a batch is applied while no view is open.
    current: RwLock<(Generation, u64)>,
    /// Whether the latest write was refused for lack of space, before it changed anything.
    was_refused: AtomicBool,
    path: PathBuf,
    place: String,
}

impl SledKv {
    /// Makes an empty database in the directory `path`, which is absent or empty.
    ///
    /// Fails with [`StoreError::Misconfigured`] on a file system where a power cut could damage earlier commits.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        if !write_through::is_possible_in(path).map_err(|error| StoreError::io(path.display(), error))? {
            let cause = format!("{UNSAFE}; use the redb backend, or a folder on ext4, XFS or Btrfs");
            return Err(StoreError::Misconfigured { place: path.display().to_string(), cause });
        }
        add_generation(path, 0, |_| Ok(())).map_err(translate(path))?;
        Self::open(path)
    }

    /// Opens the database in the directory `path`. Logs a warning where [`create`](Self::create) would refuse.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let (generation, number) = open_latest(path).map_err(translate(path))?;
        let place = path.display().to_string();
        if !generation.is_safe() {
            tracing::warn!(store = place, "{UNSAFE}; migrate the store to redb, or move it to ext4, XFS or Btrfs");
        }
        Ok(Self { current: RwLock::new((generation, number)), was_refused: false.into(), path: path.into(), place })
    }

    fn rewrite(&self) -> sled::Result<()> {
        let current = self.current.read();
        let (old, number) = &*current;
        let number = *number;
        add_generation(&self.path, number + 1, |new| old.copy_into(new))?;
        drop(current);
        let switched =
            sync(&self.path).map_err(Into::into).and_then(|()| Generation::open(&numbered(&self.path, number + 1)));
        match switched {
            Ok(new) => *self.current.write() = (new, number + 1),
            Err(error) => {
                // The next opener may choose the new generation, so the old one must take no more writes.
                self.current.write().0.retire();
                return Err(error);
            }
        }
        Ok(fs::remove_dir_all(numbered(&self.path, number))?)
    }
}

impl Kv for SledKv {
    fn place(&self) -> &str {
        &self.place
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        reader(&self.current.read().0)
    }

    fn write(&self, batch: Vec<Change>) -> Result<(), StoreError> {
        let prepared = self.current.read().0.prepare(batch);
        let is_refused = matches!(&prepared, Err(sled::Error::Io(error)) if space::is_full(error));
        self.was_refused.store(is_refused, Relaxed);
        match prepared {
            Ok(prepared) => self.current.write().0.apply(prepared).map_err(translate(&self.path)),
            Err(error) if is_refused => Err(translate(&self.path)(error).recoverable()),
            Err(error) => Err(translate(&self.path)(error)),
        }
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.current.read().0.sync().map_err(translate(&self.path))
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        self.rewrite().map_err(translate(&self.path))
    }

    /// A refused write needs no repair. After any other failure the database has to be reopened.
    fn recover(&self) -> Result<bool, StoreError> {
        Ok(self.was_refused.swap(false, Relaxed))
    }
}

/// On failure there is no new generation. On success the caller has yet to sync `path`.
fn add_generation(path: &Path, number: u64, fill: impl FnOnce(&Generation) -> sled::Result<()>) -> sled::Result<()> {
    let unfinished = path.join(UNFINISHED);
    let built = Generation::create(&unfinished).and_then(|new| fill(&new).and_then(|()| new.sync()));
    let added = built.and_then(|()| Ok(fs::rename(&unfinished, numbered(path, number))?));
    if added.is_err() {
        let _ = fs::remove_dir_all(&unfinished);
    }
    added
}

/// Also removes what an interrupted reclaim left.
fn open_latest(path: &Path) -> sled::Result<(Generation, u64)> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let number = |name: &std::ffi::OsString| name.to_str()?.parse::<u64>().ok();
    let latest = names.iter().filter_map(number).max().ok_or_else(|| damage("it holds no database"))?;
    sync(path)?;
    let generation = Generation::open(&numbered(path, latest))?;
    for name in names.iter().filter(|name| *name == UNFINISHED || number(name).is_some_and(|n| n < latest)) {
        fs::remove_dir_all(path.join(name))?;
    }
    Ok((generation, latest))
}

fn numbered(path: &Path, number: u64) -> PathBuf {
    path.join(number.to_string())
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn damage(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

fn translate(path: &Path) -> impl Fn(sled::Error) -> StoreError {
    move |error| match error {
        sled::Error::Io(io) => StoreError::from_io(path.display(), &io),
        other => StoreError::damaged(path.display(), other),
    }
}
