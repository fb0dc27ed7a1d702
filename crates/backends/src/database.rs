//! A folder's database, which is inside it or on a server.

use std::path::Path;
use std::sync::Arc;

use hopseal_store::kv::KvStore;
use hopseal_store::{Keyring, Storage};

use crate::guard::Guarded;
use crate::marker::Lock;
#[cfg(feature = "postgres")]
use crate::postgres;
use crate::{Backend, BackendChoice, FolderError};

pub(crate) enum Database {
    Embedded(KvStore),
    #[cfg(feature = "postgres")]
    Postgres(hopseal_store_postgres::PostgresStore),
}

/// What a new folder is made for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Use,
    Copy,
}

impl Database {
    pub(crate) fn open(folder: &Path, backend: Backend, lock: Arc<Lock>) -> Result<Self, FolderError> {
        let entry = folder.join(backend.entry());
        match backend {
            #[cfg(feature = "postgres")]
            Backend::Postgres => Ok(Self::Postgres(postgres::open(&entry)?)),
            _ => Ok(Self::Embedded(KvStore::open(Guarded::open(&backend.driver()?, &entry, lock)?)?)),
        }
    }

    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub(crate) fn create(
        folder: &Path,
        choice: &BackendChoice,
        purpose: Purpose,
        lock: Arc<Lock>,
    ) -> Result<Self, FolderError> {
        let entry = folder.join(choice.backend().entry());
        match choice.backend() {
            #[cfg(feature = "postgres")]
            Backend::Postgres => Ok(Self::Postgres(postgres::create(&entry, choice, purpose)?)),
            backend => Ok(Self::Embedded(KvStore::open(Guarded::create(&backend.driver()?, &entry, lock)?)?)),
        }
    }

    pub(crate) fn storage(&self, keyring: impl Keyring + 'static) -> Storage {
        match self {
            Self::Embedded(store) => Storage::new(store.clone(), keyring),
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => Storage::new(store.clone(), keyring),
        }
    }

    /// Lets others open a database that was made for a copy. Blocks.
    pub(crate) fn finish_copy(&self) -> Result<(), FolderError> {
        match self {
            Self::Embedded(_) => Ok(()),
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => Ok(store.finish_copy()?),
        }
    }
}
