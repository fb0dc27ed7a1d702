//! The file that makes a directory a data folder. It names the format and the backend, and carries the lock.
//!
//! It is created first, under a temporary name, and renamed last. So a folder with the final name is complete, and a
//! folder with the temporary name holds no acknowledged write.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use hopseal_store::StoreError;

use crate::files::{self, failed};
use crate::{Backend, FolderError};

pub(crate) const FILE: &str = "hopseal-folder";
pub(crate) const CREATING: &str = "hopseal-folder.creating";
pub(crate) const COPYING: &str = "hopseal-folder.copying";
const VERSION: u32 = 1;

/// The right to use a folder, which the system takes back if the process dies.
pub(crate) struct Lock(File);

impl Lock {
    /// Locks the marker that has this name, making it if `create`.
    pub(crate) fn take(folder: &Path, name: &str, create: bool) -> Result<Self, FolderError> {
        let path = folder.join(name);
        let file = files::private().create(create).open(&path).map_err(failed(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(FolderError::InUse(folder.into())),
            Err(TryLockError::Error(error)) => Err(failed(&path)(error).into()),
        }
    }

    pub(crate) fn read(&self, folder: &Path) -> Result<Backend, FolderError> {
        let path = folder.join(FILE);
        let mut bytes = Vec::new();
        (&self.0).take(4096).read_to_end(&mut bytes).map_err(failed(&path))?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |name| files::setting(&text, name);
        match (field("format").map(str::parse), field("backend").map(str::parse)) {
            (Some(Ok(VERSION)), Some(Ok(backend))) => Ok(backend),
            (Some(Ok(found)), _) if found > VERSION => {
                Err(FolderError::NewerFormat { path: folder.into(), found, supported: VERSION })
            }
            _ => Err(StoreError::damaged(path.display(), "it doesn't name a known format and backend").into()),
        }
    }

    /// Marks the folder as complete: writes the marker that is called `name`, and renames it to its final name.
    pub(crate) fn publish(&self, folder: &Path, name: &str, backend: Backend) -> Result<(), StoreError> {
        let publish = || {
            self.0.set_len(0)?;
            self.0.write_all_at(format!("format = {VERSION}\nbackend = {backend}\n").as_bytes(), 0)?;
            self.0.sync_all()?;
            files::sync(folder)?;
            fs::rename(folder.join(name), folder.join(FILE))?;
            files::sync(folder)
        };
        publish().map_err(failed(folder))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing isn't enough while a child process that is starting still shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// What is at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    /// No directory, or an empty one.
    Nothing,
    Creating,
    Copying,
    Whole,
    /// A data folder's files without their marker.
    Unmarked,
    Foreign,
}

pub(crate) fn survey(folder: &Path) -> Result<Found, StoreError> {
    let names = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(Found::Foreign),
        entries => {
            entries.and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>())
        }
    };
    let names = names.map_err(failed(folder))?;
    let has = |name: &str| names.iter().any(|found| found == name);
    Ok(if has(FILE) {
        Found::Whole
    } else if has(COPYING) {
        Found::Copying
    } else if has(CREATING) {
        Found::Creating
    } else if Backend::known().any(|backend| has(&backend.entry())) {
        Found::Unmarked
    } else if names.iter().all(|name| name == "lost+found") {
        // The root of a fresh volume counts as empty.
        Found::Nothing
    } else {
        Found::Foreign
    })
}
