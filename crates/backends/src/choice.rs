//! What a new folder is to be stored on.

use std::fmt;
use std::str::FromStr;

use crate::{Backend, UnknownBackend};

/// The backend of a new data folder and, for PostgreSQL, which database.
///
/// Made from a [`Backend`], or parsed from a backend's name or a `postgres://` URL. [`Backend::Postgres`] alone takes
/// its URL from the environment variable `HOPSEAL_DATABASE_URL`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct BackendChoice {
    backend: Backend,
    url: Option<String>,
}

impl BackendChoice {
    /// The PostgreSQL database at this URL.
    pub fn postgres(url: impl Into<String>) -> Self {
        Self { backend: Backend::Postgres, url: Some(url.into()) }
    }

    /// Which backend.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The URL that was given with it, which may hold a password.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }
}

impl From<Backend> for BackendChoice {
    fn from(backend: Backend) -> Self {
        Self { backend, url: None }
    }
}

impl FromStr for BackendChoice {
    type Err = UnknownBackend;

    /// Whatever might be a URL is checked only on use, since argument parsers repeat the text that they refuse.
    fn from_str(text: &str) -> Result<Self, UnknownBackend> {
        if text.contains([':', '=', '@']) { Ok(Self::postgres(text)) } else { text.parse::<Backend>().map(Self::from) }
    }
}

impl fmt::Debug for BackendChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackendChoice").field("backend", &self.backend).finish_non_exhaustive()
    }
}
