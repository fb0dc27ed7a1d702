//! Why the broker can't be used. Quarantine and rejection are results, not errors.

use hopseal_net::SetupError;

/// A failure to connect, publish or consume. None holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a file is wrong.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The broker is away or busy. Trying again may help.
    #[error("the broker at {url} isn't available: {cause}; check that it runs with JetStream, and this user's rights")]
    Unavailable {
        /// The broker's address.
        url: String,
        /// What went wrong.
        cause: String,
    },
    /// The broker answered, and won't do it.
    #[error("the broker at {url} refused: {cause}")]
    Refused {
        /// Where it is.
        url: String,
        /// What it said.
        cause: String,
    },
    /// A stream or a consumer exists, with settings under which hops could be lost.
    #[error("{what} could lose hops: {}; change that on the broker, or use another name", faults.join(", and "))]
    Unsafe {
        /// Which one.
        what: String,
        /// What is wrong with it.
        faults: Vec<&'static str>,
    },
    /// A stream that copies others holds hops, and none under the prefix.
    #[error(
        "stream {stream} has no message under the prefix {prefix}, but has a hop on {subject:?}; correct the prefix"
    )]
    WrongPrefix {
        /// Its name.
        stream: String,
        /// The prefix that was given.
        prefix: String,
        /// The subject of its first message.
        subject: String,
    },
    /// The store failed. What wasn't stored wasn't acknowledged.
    #[cfg(feature = "consumer")]
    #[error(transparent)]
    Instance(#[from] hopseal_engine::Error),
    /// The server that decides for a consumer failed or refused.
    #[cfg(feature = "consumer")]
    #[error(transparent)]
    Server(#[from] hopseal_api::Error),
}

impl Error {
    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    pub(crate) fn settings(cause: impl ToString) -> Self {
        SetupError::Settings(cause.to_string()).into()
    }

    /// Fails with each fault that applies.
    pub(crate) fn unless_safe<const N: usize>(what: String, faults: [(bool, &'static str); N]) -> Result<(), Self> {
        let faults = Vec::from_iter(faults.into_iter().filter_map(|(applies, fault)| applies.then_some(fault)));
        if faults.is_empty() { Ok(()) } else { Err(Self::Unsafe { what, faults }) }
    }
}
