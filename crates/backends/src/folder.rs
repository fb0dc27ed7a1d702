//! Opening and making a data folder.

use std::fmt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use hopseal_store::{Storage, StoreError};

use crate::database::{Database, Purpose};
use crate::files::{self, failed};
use crate::guard;
use crate::keyring::{self, FileKeyring};
use crate::marker::{self, Found, Lock};
use crate::{Backend, BackendChoice, FolderError};

/// An open data folder. Nobody else can open it until this and every [`Storage`] from it are dropped.
pub struct DataFolder {
    path: PathBuf,
    backend: Backend,
    pub(crate) database: Database,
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
        let database = Database::open(path, backend, lock.clone())?;
        Ok(Self::assemble(path, backend, database, FileKeyring::open(path, lock)?))
    }

    /// Opens a folder, or makes one where there is nothing or an empty directory. Blocks.
    ///
    /// `backend` matters only for a new folder, which remembers it; `None` means [`Backend::default`].
    pub fn open_or_create(path: impl AsRef<Path>, backend: Option<Backend>) -> Result<Self, FolderError> {
        Self::open_or_create_on(path, backend.unwrap_or_default())
    }

    /// Like [`open_or_create`](Self::open_or_create), with a choice that may name a PostgreSQL database. Blocks.
    ///
    /// That database must be empty. [`share_with`](Self::share_with) makes a folder for one that is in use.
    pub fn open_or_create_on(path: impl AsRef<Path>, choice: impl Into<BackendChoice>) -> Result<Self, FolderError> {
        let path = &absolute(path.as_ref())?;
        if matches!(marker::survey(path)?, Found::Nothing | Found::Creating)
            && let Some((folder, lock)) = Self::begin(path, &choice.into(), Purpose::Use)?
        {
            lock.publish(path, marker::CREATING, folder.backend)?;
            return Ok(folder);
        }
        Self::open(path)
    }

    /// Whether there is a complete data folder at `path`, open or not.
    pub fn exists(path: &Path) -> bool {
        matches!(marker::survey(path), Ok(Found::Whole))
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

    /// Names the PostgreSQL login that retention uses, in place of `HOPSEAL_RETENTION_URL`. It is never saved.
    ///
    /// The other backends need none, and ignore it.
    #[cfg(feature = "postgres")]
    pub fn set_retention_url(&self, url: &str) {
        if let Database::Postgres(store) = &self.database {
            store.set_retention_url(url);
        }
    }

    /// Makes an empty folder, still marked as unfinished. `None` if another process made one first.
    pub(crate) fn begin(
        path: &Path,
        choice: &BackendChoice,
        purpose: Purpose,
    ) -> Result<Option<(Self, Arc<Lock>)>, FolderError> {
        let backend = choice.backend();
        if !backend.is_compiled_in() {
            return Err(FolderError::NotCompiledIn(backend));
        }
        let pending = match purpose {
            Purpose::Use => marker::CREATING,
            Purpose::Copy => marker::COPYING,
        };
        let Some(lock) = reserve(path, pending)? else { return Ok(None) };
        let fill = || {
            let database = Database::create(path, choice, purpose, lock.clone())?;
            Ok(Self::assemble(path, backend, database, FileKeyring::create(path, lock.clone())?))
        };
        match fill() {
            Ok(folder) => Ok(Some((folder, lock))),
            Err(error) => {
                abandon(path, pending);
                Err(error)
            }
        }
    }

    fn assemble(path: &Path, backend: Backend, database: Database, keyring: FileKeyring) -> Self {
        Self { path: path.into(), backend, storage: database.storage(keyring), database }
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

/// Makes a private directory with only a marker called `pending`, unless another process got there first.
pub(crate) fn reserve(path: &Path, pending: &str) -> Result<Option<Arc<Lock>>, FolderError> {
    files::create_dir(path).map_err(failed(path))?;
    let lock = Arc::new(Lock::take(path, pending, true)?);
    // Look in the order in which a marker is renamed, so that one being renamed is seen under at least one name.
    let mut others = [marker::CREATING, marker::COPYING, marker::FILE].into_iter().filter(|name| *name != pending);
    if others.any(|name| path.join(name).exists()) {
        files::remove(&path.join(pending)).map_err(failed(path))?;
        return Ok(None);
    }
    files::restrict(path, true).and_then(|()| files::sync(path)).map_err(failed(path))?;
    remove_parts(path)?;
    Ok(Some(lock))
}

/// Empties a reserved directory. The marker goes last, so that whatever can't be removed stays marked as unfinished.
pub(crate) fn abandon(path: &Path, pending: &str) {
    let _ = remove_parts(path).map(|()| files::remove(&path.join(pending)));
}

/// Removes what an unfinished attempt left beside its marker.
fn remove_parts(path: &Path) -> Result<(), StoreError> {
    let mut parts = Backend::known().map(Backend::entry).chain([guard::FILE, keyring::FILE].map(String::from));
    parts.try_for_each(|part| files::remove(&path.join(part))).map_err(failed(path))
}
