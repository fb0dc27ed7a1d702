//! Hopseal's data folder: a database, a keyring and a lock. It doesn't know what is stored.
//!
//! The cargo features `redb` (the default), `rocksdb`, `sled` and `postgres` choose which databases are compiled in.
//!
//! ```no_run
//! use hopseal_backends::DataFolder;
//!
//! let storage = DataFolder::open_or_create("hopseal-data", None)?.storage();
//! # Ok::<(), hopseal_backends::FolderError>(())
//! ```

mod backend;
mod choice;
mod copy;
mod database;
mod error;
mod files;
mod folder;
mod guard;
mod keyring;
mod mark;
mod marker;
mod panics;
#[cfg(feature = "postgres")]
mod postgres;

pub use backend::{Backend, UnknownBackend};
pub use choice::BackendChoice;
pub use copy::CopyProgress;
pub use error::FolderError;
pub use folder::DataFolder;
