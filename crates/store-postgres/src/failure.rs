//! Classifies failures: transient ones, those that an operator must fix, and the caller's mistakes.

use std::error::Error;
use std::{io, iter};

use hopseal_store::StoreError;
use tokio_postgres::error::DbError;

/// A failure, without the database's name yet.
#[derive(Debug)]
pub(crate) enum Failure {
    Unavailable(String),
    Misconfigured(String),
    Damaged(String),
    /// A pooler shares the connection's session with other clients.
    Pooled,
    /// The database refused the item at this position of a write, whose log has this length.
    Refused {
        reason: Reason,
        position: usize,
        len: u64,
    },
}

/// The codes that `writes.sql` raises.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    Unclaimed,
    Fenced,
    Length,
    IndexAhead,
    Misfit,
}

/// PgBouncer gives all its own errors the code 08P01, transient ones too. These words mark the permanent ones.
const POOLER_REFUSALS: [&str; 8] = [
    "authentication failed",
    "login rejected",
    "no such user",
    "no such database",
    "does not exist",
    "SSL required",
    "startup parameter",
    "wrong password type",
];

impl Failure {
    pub(crate) fn at(self, place: &str) -> StoreError {
        let place = place.to_owned();
        let cause = self.cause();
        match self {
            Self::Unavailable(_) => StoreError::Unavailable { place, cause },
            Self::Misconfigured(_) | Self::Pooled => StoreError::Misconfigured { place, cause },
            Self::Damaged(_) => StoreError::Damaged { place, cause },
            Self::Refused { .. } => StoreError::Invalid(cause),
        }
    }

    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Unavailable(cause) | Self::Misconfigured(cause) | Self::Damaged(cause) => cause.clone(),
            Self::Pooled => "a connection pooler shares its sessions between clients, and Hopseal keeps a role and \
                             prepared statements in each; use a port in session mode (PgBouncer's pool_mode = \
                             session), or connect to PostgreSQL directly"
                .into(),
            Self::Refused { reason, .. } => format!("{reason:?}"),
        }
    }

    fn from_server(error: &DbError) -> Self {
        let message = error.message().to_owned();
        let refused = |reason| {
            let (place, len) = error.detail()?.split_once(' ')?;
            let position = place.parse::<usize>().ok()?.checked_sub(1)?;
            Some(Self::Refused { reason, position, len: len.parse().ok()? })
        };
        let sorted = match error.code().code() {
            "HS000" => return Self::Misconfigured(message),
            "HS001" => refused(Reason::Unclaimed),
            "HS002" => refused(Reason::Fenced),
            "HS003" => refused(Reason::Length),
            "HS004" => refused(Reason::IndexAhead),
            "HS005" => refused(Reason::Misfit),
            "XX001" | "XX002" => return Self::Damaged(message),
            "28000" | "28P01" => Some(Self::Misconfigured(format!("{message}; check the URL and pg_hba.conf"))),
            "08P01" if POOLER_REFUSALS.iter().any(|words| message.contains(words)) => {
                Some(Self::Misconfigured(format!("{message}; check the URL, and the pooler's users and databases")))
            }
            // A prepared statement is missing, or another client's has its name.
            "26000" | "42P05" => Some(Self::Pooled),
            "3D000" => Some(Self::Misconfigured(format!("{message}; create it, or correct the URL"))),
            "42501" => Some(Self::Misconfigured(format!("{message}; grant the right, or use another role's URL"))),
            _ => None,
        };
        sorted.unwrap_or(Self::Unavailable(message))
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::from_server(error);
        }
        let inner = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
        if let Some(cause) = inner.and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            return Self::Misconfigured(format!(
                "TLS failed: {cause}; name the server's certificate authority with sslrootcert=FILE in the URL, and the \
                 host as its certificate does"
            ));
        }
        // The driver tells these apart only by their words.
        match with_causes(&error) {
            cause if cause.ends_with("server does not support TLS") => Self::Misconfigured(
                "the server doesn't offer TLS; turn on its `ssl`, or add sslmode=disable to the URL if nobody else can \
                 reach the network between".into(),
            ),
            cause if cause.starts_with("invalid configuration") => Self::Misconfigured(format!("{cause}; check the URL")),
            cause => Self::Unavailable(cause),
        }
    }
}

pub(crate) fn with_causes(error: &dyn Error) -> String {
    iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
