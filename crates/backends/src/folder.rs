//! Opening and making a data folder.

use std::fmt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use hopseal_store::kv::KvStore;
use hopseal_store::{Storage, StoreError};

use crate::files::{self, failed};
use crate::guard::{self, Guarded};
use crate::keyring::{self, FileKeyring};
use crate::marker::{self, Found, Lock};
use crate::{Backend, FolderError};

/// An open data folder. Nobody else can open it until this and every [`Storage`] from it are dropped.
pub struct DataFolder {
    path: PathBuf,
    backend: Backend,
    pub(crate) store: KvStore,
    storage: Storage,
}

impl DataFolder {
    /// Opens a folder that exists, and creates nothing otherwise. Blocks.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FolderError> {
        let path = &absolute(path.as_ref())?;
        match marker::survey(path)? {
            Found::Whole => {}
            Found::Nothing | Found::Creating => return Err(FolderError::NotFound(path.clone())),
            Found::Foreign => return Err(FolderError::Foreign(path.clone())),
            Found::Unmarked => {
                return Err(StoreError::damaged(path.join(marker::FILE).display(), "it is missing").into());
            }
            Found::Copying => {
                Lock::take(path, marker::COPYING, false)?;
                return Err(FolderError::UnfinishedCopy(path.clone()));
            }
        }
        let lock = Arc::new(Lock::take(path, marker::FILE, false)?);
        let backend = lock.read(path)?;
        let kv = Guarded::open(&backend.driver()?, &path.join(backend.entry()), lock.clone())?;
        Ok(Self::assemble(path, backend, kv, FileKeyring::open(path, lock)?)?)
    }

    /// Opens a folder, or makes one where there is nothing or an empty directory. Blocks.
    ///
    /// `backend` matters only for a new folder, which remembers it; `None` means [`Backend::default`].
    pub fn open_or_create(path: impl AsRef<Path>, backend: Option<Backend>) -> Result<Self, FolderError> {
        let path = &absolute(path.as_ref())?;
        if matches!(marker::survey(path)?, Found::Nothing | Found::Creating) {
            let backend = backend.unwrap_or_default();
            if let Some((folder, lock)) = Self::begin(path, backend, marker::CREATING)? {
                lock.publish(path, marker::CREATING, backend)?;
                return Ok(folder);
            }
        }
        Self::open(path)
    }

    /// The database that the folder uses.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Where the folder is, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder's logs, state and keyring.
    pub fn storage(&self) -> Storage {
        self.storage.clone()
    }

    /// Makes an empty folder whose marker is still called `pending`, unless another process got there first.
    pub(crate) fn begin(
        path: &Path,
        backend: Backend,
        pending: &str,
    ) -> Result<Option<(Self, Arc<Lock>)>, FolderError> {
        let driver = backend.driver()?;
        files::create_dir(path).map_err(failed(path))?;
        let lock = Arc::new(Lock::take(path, pending, true)?);
        // In the order of a marker's renaming, so that one being renamed is seen under one name or the other.
        let mut others = [marker::CREATING, marker::COPYING, marker::FILE].into_iter().filter(|name| *name != pending);
        if others.any(|name| path.join(name).exists()) {
            files::remove(&path.join(pending)).map_err(failed(path))?;
            return Ok(None);
        }
        files::restrict(path, true).and_then(|()| files::sync(path)).map_err(failed(path))?;
        remove_parts(path)?;
        let kv = Guarded::create(&driver, &path.join(backend.entry()), lock.clone())?;
        let keyring = FileKeyring::create(path, lock.clone())?;
        Ok(Some((Self::assemble(path, backend, kv, keyring)?, lock)))
    }

    fn assemble(path: &Path, backend: Backend, kv: Guarded, keyring: FileKeyring) -> Result<Self, StoreError> {
        let store = KvStore::open(kv)?;
        Ok(Self { path: path.into(), backend, storage: Storage::new(store.clone(), keyring), store })
    }
}

impl From<DataFolder> for Storage {
    fn from(folder: DataFolder) -> Self {
        folder.storage
    }
}

impl fmt::Debug for DataFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataFolder").field("path", &self.path).field("backend", &self.backend).finish_non_exhaustive()
    }
}

/// Databases open files by name long after the working directory may have changed.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf, StoreError> {
    path::absolute(path).map_err(failed(path))
}

/// Removes what an unfinished attempt left beside its marker.
pub(crate) fn remove_parts(path: &Path) -> Result<(), StoreError> {
    let mut parts = Backend::ALL.map(Backend::entry).into_iter().chain([guard::FILE, keyring::FILE].map(String::from));
    parts.try_for_each(|part| files::remove(&path.join(part))).map_err(failed(path))
}
