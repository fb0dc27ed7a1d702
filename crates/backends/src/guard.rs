//! Wraps a folder's database, so that damage is reported in the same way whichever it is.
//!
//! A database that finds its tail cut off takes that for a crash, and opens at an earlier commit. So each batch carries
//! a count of commits, which is repeated in a file beside the database once the batch is on disk.
//!
//! After a failed write, as on a full disk, the database is closed and opened again, unless it refused the write
//! before changing anything.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, Kv, Reader};
use parking_lot::RwLock;

use crate::backend::{Driver, Opener};
use crate::files::{self, failed};
use crate::marker::Lock;
use crate::{mark, panics};

pub(crate) const FILE: &str = "commits";
const COUNT_KEY: &[u8] = &[0];
/// After a failure, writes resume once this many bytes can be written to the disk.
const ROOM_BYTES: u64 = 2 << 20;

pub(crate) struct Guarded {
    /// `None` while it is closed.
    kv: RwLock<Option<Box<dyn Kv>>>,
    reopen: Opener,
    /// Whether a write has left the database in an unknown state, so that it has to be reopened.
    has_failed: AtomicBool,
    path: PathBuf,
    place: String,
    commits: AtomicU64,
    mark: File,
    _lock: Arc<Lock>,
}

impl Guarded {
    pub(crate) fn create(driver: &Driver, path: &Path, lock: Arc<Lock>) -> Result<Self, StoreError> {
        let mark_path = path.with_file_name(FILE);
        let mark = files::private().create_new(true).open(&mark_path).map_err(failed(&mark_path))?;
        let guarded = Self::new(driver, path, mark, lock);
        *guarded.kv.write() = Some(guarded.start(driver.create)?);
        guarded.write(Vec::new())?;
        guarded.sync()?;
        guarded.mark.sync_all().map_err(failed(&mark_path))?;
        Ok(guarded)
    }

    pub(crate) fn open(driver: &Driver, path: &Path, lock: Arc<Lock>) -> Result<Self, StoreError> {
        let mark_path = path.with_file_name(FILE);
        files::require(path)?;
        files::require(&mark_path)?;
        let mark = files::private().open(&mark_path).map_err(failed(&mark_path))?;
        let guarded = Self::new(driver, path, mark, lock);
        guarded.load()?;
        Ok(guarded)
    }

    fn new(driver: &Driver, path: &Path, mark: File, lock: Arc<Lock>) -> Self {
        Self {
            kv: RwLock::default(),
            reopen: driver.open,
            has_failed: AtomicBool::new(false),
            path: path.into(),
            place: path.display().to_string(),
            commits: AtomicU64::new(0),
            mark,
            _lock: lock,
        }
    }

    fn start(&self, open: Opener) -> Result<Box<dyn Kv>, StoreError> {
        let kv = panics::as_damage(&self.place, || open(&self.path))?;
        files::make_private(&self.path).map_err(failed(&self.path))?;
        Ok(kv)
    }

    /// Opens the database, after closing it if it is open, and checks that it has every commit.
    fn load(&self) -> Result<(), StoreError> {
        let mark_path = self.path.with_file_name(FILE);
        let promised = mark::decode(&fs::read(&mark_path).map_err(failed(&mark_path))?)
            .ok_or_else(|| StoreError::damaged(mark_path.display(), "it doesn't hold a count of commits"))?;
        let mut slot = self.kv.write();
        panics::as_damage(&self.place, || {
            *slot = None;
            let kv = self.start(self.reopen)?;
            let found = commits_in(&*kv)?;
            if found < promised {
                let cause = format!("only {found} of its {promised} commits can be found");
                return Err(StoreError::damaged(&self.place, cause));
            }
            self.commits.store(found, Relaxed);
            self.has_failed.store(false, Relaxed);
            *slot = Some(kv);
            Ok(())
        })
    }

    /// Writes a probe file, since a quota or a read-only mount doesn't show in the count of free bytes.
    fn check_room(&self) -> io::Result<()> {
        let mut probe = tempfile::tempfile_in(self.path.parent().unwrap_or(&self.path))?;
        io::copy(&mut io::repeat(1).take(ROOM_BYTES), &mut probe)?;
        probe.sync_data()
    }

    fn call(&self, job: impl FnOnce(&dyn Kv) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let outcome = match self.kv.read().as_deref() {
            Some(kv) => panics::as_damage(&self.place, || job(kv)),
            None => Err(StoreError::io(&self.place, "it couldn't be opened again after a failed write")),
        };
        outcome.map_err(StoreError::recoverable)
    }

    /// As [`Guarded::call`], for a job that writes. If it fails, the next [`Kv::recover`] reopens the database.
    fn change(&self, job: impl FnOnce(&dyn Kv) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let mut was_refused = false;
        let outcome = self.call(|kv| {
            let outcome = job(kv);
            was_refused = matches!(outcome, Err(StoreError::Disk { .. }));
            outcome
        });
        if outcome.is_err() && !was_refused {
            self.has_failed.store(true, Relaxed);
        }
        outcome
    }
}

fn commits_in(kv: &dyn Kv) -> Result<u64, StoreError> {
    let mut found = 0;
    kv.view(&mut |view| {
        view.scan(COUNT_KEY..&[0, 0], &mut |_, count| {
            found = mark::decode(count).unwrap_or(0);
            ControlFlow::Break(())
        })
    })?;
    Ok(found)
}

impl Kv for Guarded {
    fn place(&self) -> &str {
        &self.place
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        self.call(|kv| kv.view(reader))
    }

    fn write(&self, mut batch: Vec<Change>) -> Result<(), StoreError> {
        let count = self.commits.load(Relaxed) + 1;
        batch.push(Change::Put(COUNT_KEY.to_vec(), mark::encode(count)));
        self.change(|kv| kv.write(batch))?;
        // Not before the write: the next sync records this count, which must not include a refused batch.
        self.commits.store(count, Relaxed);
        Ok(())
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.change(|kv| {
            kv.sync()?;
            mark::write(&self.mark, self.commits.load(Relaxed)).map_err(failed(&self.path.with_file_name(FILE)))
        })
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        self.call(|kv| kv.reclaim())
    }

    /// It reopens before it looks for room, so that reads work while the disk is still full.
    fn recover(&self) -> Result<bool, StoreError> {
        if self.has_failed.load(Relaxed) {
            self.load().map_err(StoreError::recoverable)?;
        }
        self.check_room().map_err(|error| StoreError::io(&self.place, error).recoverable())?;
        Ok(true)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // All that was acknowledged is on disk already, and the next opener reports what is wrong.
        let _ = panics::as_damage(&self.place, || {
            *self.kv.write() = None;
            files::make_private(&self.path).map_err(failed(&self.path))
        });
    }
}

#[cfg(test)]
mod tests {
    use hopseal_store::MemoryKv;

    use super::*;

    /// Refuses every batch that removes a key, as a database does that has no room for it.
    #[derive(Default)]
    struct Refusing(MemoryKv);

    impl Kv for Refusing {
        fn place(&self) -> &str {
            self.0.place()
        }

        fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
            self.0.view(reader)
        }

        fn write(&self, batch: Vec<Change>) -> Result<(), StoreError> {
            if batch.iter().any(|change| matches!(change, Change::Remove(_))) {
                return Err(StoreError::io(self.place(), "no room").recoverable());
            }
            self.0.write(batch)
        }

        fn sync(&self) -> Result<(), StoreError> {
            self.0.sync()
        }

        fn reclaim(&self) -> Result<(), StoreError> {
            self.0.reclaim()
        }
    }

    #[test]
    fn a_refused_write_is_not_counted_and_the_database_stays_open() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        fs::write(&path, []).unwrap();
        let driver = Driver {
            create: |_| Ok(Box::new(Refusing::default())),
            open: |path| Err(StoreError::io(path.display(), "it was reopened")),
        };
        let lock = Arc::new(Lock::take(folder.path(), "lock", true).unwrap());
        let guarded = Guarded::create(&driver, &path, lock).unwrap();

        assert!(matches!(guarded.write(vec![Change::Remove(vec![1])]), Err(StoreError::Disk { .. })));
        assert!(guarded.recover().unwrap());
        guarded.sync().unwrap();
        let promised = mark::decode(&fs::read(folder.path().join(FILE)).unwrap());
        assert_eq!(promised, Some(commits_in(&guarded).unwrap()));
    }
}
