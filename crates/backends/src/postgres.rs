//! A folder on PostgreSQL. In place of a database, it has a file with the database's URL and the store's id.

use std::io::Write;
use std::path::Path;
use std::{env, fs};

use hopseal_store::StoreError;
use hopseal_store_postgres::PostgresStore;

use crate::database::Purpose;
use crate::files::{self, failed};
use crate::{BackendChoice, FolderError};

pub(crate) fn open(settings: &Path) -> Result<PostgresStore, FolderError> {
    let text = fs::read_to_string(settings).map_err(|error| StoreError::from_io(settings.display(), &error))?;
    let (Some(url), Some(id)) = (files::setting(&text, "url"), files::setting(&text, "store")) else {
        return Err(StoreError::damaged(settings.display(), "it lacks the line `url = …` or `store = …`").into());
    };
    // An editor may have replaced the file with one that others can read.
    files::make_private(settings).map_err(failed(settings))?;
    Ok(with_retention(PostgresStore::open(url, id)?))
}

pub(crate) fn create(settings: &Path, choice: &BackendChoice, purpose: Purpose) -> Result<PostgresStore, FolderError> {
    let url = choice.url().map(String::from).or_else(|| variable("HOPSEAL_DATABASE_URL"));
    let store = PostgresStore::open_or_create(&url.ok_or(FolderError::NoDatabaseUrl)?)?;
    let is_empty = match purpose {
        Purpose::Use => store.is_empty()?,
        Purpose::Copy => store.begin_copy()?,
    };
    if !is_empty {
        return Err(FolderError::DatabaseNotEmpty(store.place().into()));
    }
    let store = store.with_ingest_login()?;
    save(settings, &store)?;
    Ok(with_retention(store))
}

pub(crate) fn save(settings: &Path, store: &PostgresStore) -> Result<(), StoreError> {
    let mut file = files::private().create_new(true).open(settings).map_err(failed(settings))?;
    write!(file, "url = {}\nstore = {}\n", store.url(), store.id())
        .and_then(|()| file.sync_all())
        .map_err(failed(settings))
}

fn with_retention(store: PostgresStore) -> PostgresStore {
    if let Some(url) = variable("HOPSEAL_RETENTION_URL") {
        store.set_retention_url(&url);
    }
    store
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
