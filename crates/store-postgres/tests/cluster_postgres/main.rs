//! The store on real PostgreSQL servers.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

use std::sync::{Arc, Mutex, Weak};

use hopseal_servers::postgres::Postgres;
use hopseal_store::{MemoryKeyring, Storage};
use hopseal_store_postgres::PostgresStore;

mod cluster_conformance {
    use super::*;

    hopseal_store::conformance_tests!(
        #[ignore = "needs PostgreSQL"]
        {
            let (database, keyring) = (Database::new(), MemoryKeyring::default());
            async move || Storage::new(database.open(), keyring.clone())
        }
    );
}

/// An empty database on a server that tests share while they overlap.
struct Database {
    #[allow(dead_code, reason = "it keeps the server running")]
    server: Arc<Postgres>,
    url: String,
}

impl Database {
    fn new() -> Self {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let server = shared.upgrade().unwrap_or_else(|| Postgres::start().unwrap().into());
        *shared = Arc::downgrade(&server);
        Self { url: server.new_database().unwrap(), server }
    }

    fn open(&self) -> PostgresStore {
        let store = PostgresStore::open_or_create(&self.url).unwrap();
        store.set_retention_url(&self.url);
        store
    }
}
