//! Wraps a folder's database, so that damage is reported in the same way whichever it is.
//!
//! A database that finds its tail cut off takes that for a crash, and opens at an earlier commit. So each batch carries
//! a count of commits, which is repeated in a file beside the database once the batch is on disk.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hopseal_store::StoreError;
use hopseal_store::kv::{Change, Kv, Reader};

use crate::backend::{Driver, Opener};
use crate::files::{self, failed};
use crate::marker::Lock;
use crate::{mark, panics};

pub(crate) const FILE: &str = "commits";
const COUNT_KEY: &[u8] = &[0];

pub(crate) struct Guarded {
    /// `None` only while it is dropped.
    kv: Option<Box<dyn Kv>>,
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
        let guarded = Self::new(driver.create, path, mark, lock)?;
        guarded.write(Vec::new())?;
        guarded.sync()?;
        guarded.mark.sync_all().map_err(failed(&mark_path))?;
        Ok(guarded)
    }

    pub(crate) fn open(driver: &Driver, path: &Path, lock: Arc<Lock>) -> Result<Self, StoreError> {
        let mark_path = path.with_file_name(FILE);
        files::require(path)?;
        files::require(&mark_path)?;
        let promised = mark::decode(&fs::read(&mark_path).map_err(failed(&mark_path))?)
            .ok_or_else(|| StoreError::damaged(mark_path.display(), "it doesn't hold a count of commits"))?;
        let mark = files::private().open(&mark_path).map_err(failed(&mark_path))?;
        let guarded = Self::new(driver.open, path, mark, lock)?;
        let mut found = 0;
        guarded.view(&mut |view| {
            view.scan(COUNT_KEY..&[0, 0], &mut |_, count| {
                found = mark::decode(count).unwrap_or(0);
                ControlFlow::Break(())
            })
        })?;
        if found < promised {
            let cause = format!("only {found} of its {promised} commits can be found");
            return Err(StoreError::damaged(&guarded.place, cause));
        }
        guarded.commits.store(found, Relaxed);
        Ok(guarded)
    }

    fn new(open: Opener, path: &Path, mark: File, lock: Arc<Lock>) -> Result<Self, StoreError> {
        let place = path.display().to_string();
        let kv = Some(panics::as_damage(&place, || open(path))?);
        let guarded = Self { kv, path: path.into(), place, commits: AtomicU64::new(0), mark, _lock: lock };
        files::make_private(path).map_err(failed(path))?;
        Ok(guarded)
    }

    fn call(&self, job: impl FnOnce(&dyn Kv) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let kv = self.kv.as_deref().ok_or_else(|| StoreError::io(&self.place, "it is closed"))?;
        panics::as_damage(&self.place, || job(kv))
    }
}

impl Kv for Guarded {
    fn place(&self) -> &str {
        &self.place
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        self.call(|kv| kv.view(reader))
    }

    fn write(&self, mut batch: Vec<Change>) -> Result<(), StoreError> {
        let count = self.commits.fetch_add(1, Relaxed) + 1;
        batch.push(Change::Put(COUNT_KEY.to_vec(), mark::encode(count)));
        self.call(|kv| kv.write(batch))
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.call(|kv| kv.sync())?;
        mark::write(&self.mark, self.commits.load(Relaxed))
            .map_err(|error| failed(&self.path.with_file_name(FILE))(error))
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        self.call(|kv| kv.reclaim())
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // All that was acknowledged is on disk already, and the next opener reports what is wrong.
        let _ = panics::as_damage(&self.place, || {
            self.kv = None;
            files::make_private(&self.path).map_err(failed(&self.path))
        });
    }
}
