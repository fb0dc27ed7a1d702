//! The store on real PostgreSQL servers.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod failures;
mod frozen;
mod pgbouncer;
mod retention;
mod roles;
mod sharing;
mod tls;

use std::fmt::Debug;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hopseal_servers::postgres::{PASSWORD, Postgres, psql};
use hopseal_store::{
    Append, Block, Epoch, IndexWrite, LogId, MemoryKeyring, Repack, State, Storage, Store, StoreError,
};
use hopseal_store_postgres::PostgresStore;
use tokio_postgres::{Client, NoTls};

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

    fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    fn open(&self) -> PostgresStore {
        let store = PostgresStore::open_or_create(&self.url).unwrap();
        store.set_retention_url(&self.url);
        store
    }

    /// Runs SQL as the superuser.
    fn sql(&self, sql: &str) -> String {
        psql(&self.url, sql).unwrap()
    }

    /// Makes a login with these options, and gives its name and its URL.
    fn login(&self, name: &str, options: &str) -> (String, String) {
        let user = format!("{name}_{}", self.name());
        self.sql(&format!("CREATE ROLE {user} LOGIN PASSWORD 'hunter2' {options}"));
        let url = self.server.url_as(&user, "hunter2", self.name());
        (user, url)
    }

    /// Another program's session, which has run `sql` and stays open.
    async fn session(&self, sql: &str) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(sql).await.unwrap();
        client
    }
}

/// A claim on a log, to which it appends blocks of one record.
#[derive(Clone)]
struct Writer(LogId, Epoch);

impl Writer {
    async fn claim(store: &PostgresStore, name: &str) -> Self {
        Self(LogId::new(name), store.claim(&[LogId::new(name)]).await.unwrap()[0])
    }

    fn append(&self, at: u64, bytes: &[u8]) -> Vec<Append> {
        let (log, epoch, blocks) = (self.0.clone(), self.1, vec![block(at, bytes)]);
        vec![Append { log, epoch, expected_len: at, blocks, nodes: Vec::new(), checkpoint: vec![1] }]
    }

    fn index(&self, key: &[u8]) -> Vec<IndexWrite> {
        vec![IndexWrite { log: self.0.clone(), epoch: self.1, upto: 0, changes: vec![(key.into(), Some(vec![1]))] }]
    }

    async fn blocks(&self, store: &PostgresStore) -> Vec<Block> {
        store.read(&self.0, 0..u64::MAX, usize::MAX).await.unwrap()
    }
}

fn block(first: u64, bytes: &[u8]) -> Block {
    Block { first, count: 1, bytes: bytes.into() }
}

/// The message of a refusal that an operator must see to, which has to name `cause` and no password.
#[track_caller]
fn misconfigured(outcome: Result<impl Debug, StoreError>, cause: &str) -> String {
    let error = outcome.unwrap_err();
    assert!(matches!(error, StoreError::Misconfigured { .. }) && error.to_string().contains(cause), "{error}");
    assert!(![PASSWORD, "hunter2"].iter().any(|secret| format!("{error:?}").contains(secret)), "{error}");
    error.to_string()
}

/// Fails a call that is stuck behind a lock, well before the store's own limit would.
async fn promptly<T>(call: impl Future<Output = Result<T, StoreError>>) -> T {
    tokio::time::timeout(Duration::from_secs(30), call).await.unwrap().unwrap()
}
