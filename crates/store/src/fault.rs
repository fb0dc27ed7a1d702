//! A simulated disk that fails on cue, for testing what is built on a store.
//!
//! It lies below the code that every embedded backend shares, and keeps what was written apart from what was synced.
//!
//! ```
//! use hopseal_store::fault::{Disk, Failure};
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! let disk = Disk::default();
//! disk.fail_write(0, Failure::Unsynced);
//! assert!(disk.open()?.state.compare_and_swap(b"key", None, Some(b"value")).await.is_err());
//! disk.cut_power();
//! assert_eq!(disk.open()?.state.get(b"key").await?, None);
//! # Ok::<(), hopseal_store::StoreError>(()) }).unwrap();
//! ```

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use zeroize::Zeroizing;

use crate::kv::{Change, Kv, KvStore, Reader};
use crate::{Keyring, MemoryKeyring, MemoryKv, Storage, StoreError};

const PLACE: &str = "the simulated disk";

/// What becomes of a write that reports failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It never happened.
    Lost,
    /// It is on disk all the same.
    Persisted,
    /// It happened but wasn't synced: reopening finds it, unless the power is cut first. A keyring loses it at once.
    Unsynced,
}

impl Failure {
    /// Every kind, to try in turn.
    pub const ALL: [Self; 3] = [Self::Lost, Self::Persisted, Self::Unsynced];
}

/// A database and a keyring in memory that outlive their [`Storage`]. Clones are the same disk.
#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    written: MemoryKv,
    batches: Vec<Vec<Change>>,
    /// How many of `batches` a power cut leaves.
    synced: usize,
    keyring: MemoryKeyring,
    /// Only the latest opener's handles work.
    opener: u64,
    writes: u64,
    planned: Option<(u64, Failure)>,
    failing_sync: Option<Failure>,
    recovers: bool,
}

impl Disk {
    /// A disk whose failures are transient, as those of a data folder are: its store goes on without being reopened.
    pub fn recovering() -> Self {
        Self(Arc::new(Contents { recovers: true, ..Contents::default() }.into()))
    }

    /// Opens what the disk holds, as a new process would. Any earlier [`Storage`] fails from now on.
    pub fn open(&self) -> Result<Storage, StoreError> {
        let mut contents = self.0.lock();
        contents.opener += 1;
        contents.failing_sync = None;
        let handle = Handle { disk: self.clone(), opener: contents.opener, keyring: contents.keyring.clone() };
        drop(contents);
        Ok(Storage::new(KvStore::open(handle.clone())?, handle))
    }

    /// Lets `after` more writes succeed, and fails the next. Each commit and each change to the keyring is a write.
    pub fn fail_write(&self, after: u64, failure: Failure) {
        let mut contents = self.0.lock();
        contents.planned = Some((contents.writes.saturating_add(after), failure));
    }

    /// Whether the write chosen with [`fail_write`](Self::fail_write) is yet to come.
    pub fn failure_pending(&self) -> bool {
        self.0.lock().planned.is_some()
    }

    /// How many writes have been tried.
    pub fn writes(&self) -> u64 {
        self.0.lock().writes
    }

    /// Drops all that was never synced. Any open [`Storage`] fails from now on.
    pub fn cut_power(&self) {
        let contents = &mut *self.0.lock();
        contents.opener += 1;
        contents.batches.truncate(contents.synced);
        contents.written = MemoryKv::default();
        for batch in &contents.batches {
            contents.written.apply(batch.clone());
        }
    }
}

impl Contents {
    fn injected(&self) -> StoreError {
        let error = StoreError::io(PLACE, "an injected fault");
        if self.recovers { error.recoverable() } else { error }
    }

    /// Counts a write, and says how it is to fail.
    fn next_write(&mut self) -> Option<Failure> {
        self.writes += 1;
        self.planned.take_if(|(at, _)| *at < self.writes).map(|(_, failure)| failure)
    }
}

#[derive(Clone)]
struct Handle {
    disk: Disk,
    opener: u64,
    keyring: MemoryKeyring,
}

impl Handle {
    fn contents(&self) -> Result<MutexGuard<'_, Contents>, StoreError> {
        let contents = self.disk.0.lock();
        if contents.opener == self.opener { Ok(contents) } else { Err(StoreError::io(PLACE, "this opener has died")) }
    }

    fn change_keyring<T>(&self, change: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut contents = self.contents()?;
        match contents.next_write() {
            None => change(),
            Some(Failure::Persisted) => change().and(Err(contents.injected())),
            Some(_) => Err(contents.injected()),
        }
    }
}

impl Kv for Handle {
    fn place(&self) -> &str {
        PLACE
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        self.contents()?.written.view(reader)
    }

    fn write(&self, batch: Vec<Change>) -> Result<(), StoreError> {
        let mut contents = self.contents()?;
        match contents.next_write() {
            Some(Failure::Lost) => return Err(contents.injected()),
            later => contents.failing_sync = later,
        }
        contents.batches.push(batch.clone());
        contents.written.write(batch)
    }

    fn sync(&self) -> Result<(), StoreError> {
        let mut contents = self.contents()?;
        let failure = contents.failing_sync.take();
        if failure != Some(Failure::Unsynced) {
            contents.synced = contents.batches.len();
        }
        failure.map_or(Ok(()), |_| Err(contents.injected()))
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        self.contents().map(drop)
    }

    fn recover(&self) -> Result<bool, StoreError> {
        Ok(self.contents()?.recovers)
    }
}

impl Keyring for Handle {
    fn get(&self, name: &str) -> Option<Zeroizing<[u8; 32]>> {
        self.keyring.get(name)
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        self.keyring.names(prefix)
    }

    fn insert(&self, secrets: &[(String, Zeroizing<[u8; 32]>)]) -> Result<(), StoreError> {
        self.change_keyring(|| self.keyring.insert(secrets))
    }

    fn erase(&self, name: &str) -> Result<bool, StoreError> {
        self.change_keyring(|| self.keyring.erase(name))
    }
}
