//! The choice of database.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use hopseal_store::StoreError;
use hopseal_store::kv::Kv;

use crate::FolderError;

/// A database that a data folder can use. Each has a cargo feature of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// redb, in pure Rust.
    Redb,
    /// RocksDB, in C++.
    RocksDb,
    /// sled, in pure Rust.
    Sled,
    /// PostgreSQL, on a server that several folders may share.
    Postgres,
}

pub(crate) type Opener = fn(&Path) -> Result<Box<dyn Kv>, StoreError>;

/// How to make and open an embedded database.
pub(crate) struct Driver {
    pub create: Opener,
    pub open: Opener,
}

impl Backend {
    /// All the backends that need no server, compiled in or not, in order of preference.
    pub const ALL: [Self; 3] = [Self::Redb, Self::RocksDb, Self::Sled];

    /// Its name, which is also the name of its cargo feature.
    pub fn name(self) -> &'static str {
        match self {
            Self::Redb => "redb",
            Self::RocksDb => "rocksdb",
            Self::Sled => "sled",
            Self::Postgres => "postgres",
        }
    }

    /// Whether this build can open it.
    pub fn is_compiled_in(self) -> bool {
        self.driver().is_ok() || (self == Self::Postgres && cfg!(feature = "postgres"))
    }

    pub(crate) fn known() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain([Self::Postgres])
    }

    /// The name of its file or directory in the data folder.
    pub(crate) fn entry(self) -> String {
        format!("store.{self}")
    }

    pub(crate) fn driver(self) -> Result<Driver, FolderError> {
        #[allow(unused_macros, reason = "a build may have no backend")]
        macro_rules! driver {
            ($kv:ty) => {
                Ok(Driver {
                    create: |path| Ok(Box::new(<$kv>::create(path)?)),
                    open: |path| Ok(Box::new(<$kv>::open(path)?)),
                })
            };
        }
        match self {
            #[cfg(feature = "redb")]
            Self::Redb => driver!(hopseal_store_redb::RedbKv),
            #[cfg(feature = "rocksdb")]
            Self::RocksDb => driver!(hopseal_store_rocksdb::RocksDbKv),
            #[cfg(feature = "sled")]
            Self::Sled => driver!(hopseal_store_sled::SledKv),
            #[allow(unreachable_patterns, reason = "a build may have every backend")]
            _ => Err(FolderError::NotCompiledIn(self)),
        }
    }
}

/// The first of [`Backend::ALL`] that is compiled in.
impl Default for Backend {
    fn default() -> Self {
        Self::ALL.into_iter().find(|backend| backend.is_compiled_in()).unwrap_or(Self::Redb)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = UnknownBackend;

    fn from_str(name: &str) -> Result<Self, UnknownBackend> {
        let named = Self::known().find(|backend| backend.name().eq_ignore_ascii_case(name));
        named.ok_or_else(|| UnknownBackend(name.into()))
    }
}

/// A name that isn't a [`Backend`]'s.
#[derive(Debug, thiserror::Error)]
#[error("there is no backend called {0:?}; the choices are redb, rocksdb, sled and postgres")]
pub struct UnknownBackend(String);
