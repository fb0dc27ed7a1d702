//! Why a data folder can't be used.

use std::path::PathBuf;

use hopseal_store::StoreError;

use crate::Backend;

/// Why a data folder couldn't be opened, made or copied.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    /// Nothing has been stored at this path yet.
    #[error("there is no Hopseal data folder at {0}; check the path, or record something there first")]
    NotFound(PathBuf),
    /// The path holds something else.
    #[error("{0} isn't a Hopseal data folder and isn't an empty directory; choose another path")]
    Foreign(PathBuf),
    /// A copy's destination holds something already.
    #[error("{0} isn't empty; copy to a new or empty directory")]
    NotEmpty(PathBuf),
    /// A copy's destination is its source, or lies within it.
    #[error("{0} is within the data folder being copied; copy to a directory outside it")]
    InsideSource(PathBuf),
    /// The folder is open elsewhere.
    #[error("the data folder {0} is in use; stop the process that has it open, or use another folder")]
    InUse(PathBuf),
    /// A copy into this folder never finished.
    #[error("{0} holds a copy that wasn't finished; delete it and copy again")]
    UnfinishedCopy(PathBuf),
    /// A later release wrote the folder.
    #[error("the data folder {path} has format {found}, and this release reads up to {supported}; upgrade Hopseal")]
    NewerFormat {
        /// The folder.
        path: PathBuf,
        /// Its format version.
        found: u32,
        /// The newest that this release reads.
        supported: u32,
    },
    /// This build lacks the backend.
    #[error("this build has no {0} backend; rebuild it with the cargo feature `{0}`")]
    NotCompiledIn(Backend),
    /// PostgreSQL was chosen, but no database was named.
    #[error("name the PostgreSQL database: set HOPSEAL_DATABASE_URL to postgres://USER:PASSWORD@HOST/DATABASE")]
    NoDatabaseUrl,
    /// A new folder's database holds an instance already.
    #[error(
        "the database at {0} holds an instance already, whose keys are in its own data folder; use that folder, make \
         another from it with `hopseal cluster enrol`, or name an empty database"
    )]
    DatabaseNotEmpty(String),
    /// Only folders on a database server can share it.
    #[error("a data folder on {0} can't share its database; migrate it to postgres first")]
    NotShareable(Backend),
    /// A file is damaged, or the disk failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}
