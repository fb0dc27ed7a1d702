//! Why an instance couldn't do what was asked. Quarantine and rejection are results, not errors.

use std::sync::Arc;

use hopseal_api::ErrorKind;
use hopseal_core::{Tenant, TrailId};
use hopseal_evidence::{BundleError, LeafError};
use hopseal_log::LogError;
use hopseal_store::StoreError;

/// A failure of an [`Instance`](crate::Instance).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed, or a log is damaged.
    #[error(transparent)]
    Log(#[from] LogError),
    /// The instance has met a failure from which it can't recover. Nothing more is acknowledged.
    #[error("{0}. Nothing more is acknowledged until the instance is reopened")]
    Stopped(Arc<Error>),
    /// The disk is full, or the database or another member is out of reach. The instance recovers by itself.
    #[error("{0}; try again shortly")]
    Unavailable(String),
    /// The instance was closed.
    #[error("the instance is closed; open it again")]
    Closed,
    /// One of the instance's threads panicked.
    #[error("the thread {0} panicked, which is a bug; report it with the panic's message")]
    Panicked(&'static str),
    /// The database no longer has a change that this process saw in it.
    #[error("the database has lost {0}; find its latest commits, or follow the steps for a restore")]
    Lost(String),
    /// The keyring isn't the one that belongs to these logs.
    #[error(
        "the keyring and the logs don't belong together; restore both from the same backup, or, to share a \
         database, make this folder with `hopseal cluster enrol`"
    )]
    WrongKeyring,
    /// A record can't be stored, or was written by a later release.
    #[error(transparent)]
    Record(#[from] LeafError),
    /// A bundle can't be written.
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// The tenant has no log.
    #[error("tenant {0} has no records here; check its spelling")]
    NoSuchTenant(Tenant),
    /// Nothing is recorded of the trail.
    #[error("trail {0} has no records here; check its id and its tenant")]
    NoSuchTrail(TrailId),
    /// A checkpoint that was given isn't one of this log as it now stands.
    #[error("the checkpoint doesn't fit this instance's log: {0}")]
    ForeignCheckpoint(String),
    /// A peer can't be reached, or its answer can't be used.
    #[error("peer {peer}: {cause}")]
    Peer {
        /// Its name here.
        peer: String,
        /// What went wrong.
        cause: String,
    },
    /// The request is wrong, such as a proof of a record past the log's end.
    #[error("{0}")]
    Invalid(String),
    /// The request names a peer or a legal hold that doesn't exist.
    #[error("{0}")]
    NotFound(String),
    /// The request contradicts what is stored, such as a legal hold, or it lost a race with another process.
    #[error("{0}")]
    Conflict(String),
    /// The instance closed before the store could take these changes of trust.
    #[error("the instance closed with changes of trust unrecorded: {}; make them again", .0.join("; "))]
    TrustUnrecorded(Vec<String>),
    /// The instance's threads couldn't be started.
    #[error("the instance can't start its threads: {0}; check the process's limits")]
    Threads(std::io::Error),
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) => ErrorKind::Invalid,
            Self::NotFound(_) | Self::NoSuchTenant(_) | Self::NoSuchTrail(_) => ErrorKind::NotFound,
            Self::Conflict(_) | Self::ForeignCheckpoint(_) => ErrorKind::Conflict,
            Self::Peer { .. } => ErrorKind::Unreachable,
            _ if self.is_damage() => ErrorKind::Damaged,
            Self::Closed | Self::Stopped(_) => ErrorKind::Unavailable,
            _ if self.is_transient() => ErrorKind::Unavailable,
            _ => ErrorKind::Internal,
        }
    }

    /// Whether what is stored isn't what was written, as opposed to being out of reach.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Log(error) => {
                matches!(
                    error,
                    LogError::Damaged { .. } | LogError::Index(_) | LogError::Store(StoreError::Damaged { .. })
                )
            }
            Self::Stopped(cause) => cause.is_damage(),
            Self::WrongKeyring | Self::Lost(_) => true,
            _ => false,
        }
    }

    /// Whether a retry may succeed, as after a full disk or while logs change hands.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unavailable(_) | Self::Log(LogError::Reindexing(_)) => true,
            Self::Log(LogError::Store(error)) => error.is_transient(),
            _ => false,
        }
    }

    /// Whether the request itself is at fault, so that repeating it is of no use.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Conflict)
    }

    /// What went wrong, without the advice to try again.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Unavailable(cause) => cause.clone(),
            Self::Log(LogError::Store(StoreError::Unavailable { place, cause })) => {
                format!("the database at {place} is unavailable: {cause}")
            }
            _ => self.to_string(),
        }
    }
}

impl From<Error> for hopseal_api::Error {
    fn from(error: Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::new(error.kind(), Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Log(error.into())
    }
}

#[cfg(feature = "a2a")]
impl From<hopseal_recorder::RecordError> for Error {
    fn from(error: hopseal_recorder::RecordError) -> Self {
        match error {
            hopseal_recorder::RecordError::Interrupted => Self::Closed,
            _ => Self::Invalid(error.to_string()),
        }
    }
}
