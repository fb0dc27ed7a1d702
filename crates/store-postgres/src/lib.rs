//! Hopseal's store on PostgreSQL 14 or later, which several processes may use at once.
//!
//! The database checks epochs and lengths, and keeps the role that ingests from changing a record. Each write is one
//! statement, so a process that freezes holds no lock.
//!
//! ```no_run
//! use hopseal_store::{MemoryKeyring, Storage};
//! use hopseal_store_postgres::PostgresStore;
//!
//! let store = PostgresStore::open_or_create("postgres://admin@localhost/audit")?;
//! let storage = Storage::new(store, MemoryKeyring::default());
//! # Ok::<(), hopseal_store::StoreError>(())
//! ```

mod connection;
mod failure;
mod login;
mod logs;
mod pool;
mod pooler;
mod retention;
mod schema;
mod server;
mod state;
mod store;
mod tls;
mod url;
mod worker;

pub use store::PostgresStore;
