//! Opening a store, and what it offers beside the storage traits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::Manager;
use hopseal_store::StoreError;
use parking_lot::Mutex;
use tokio_postgres::types::FromSql;
use tokio_postgres::{Client, Row};

use crate::connection::{Endpoint, Parameters};
use crate::failure::Failure;
use crate::login;
use crate::pool::{CALL_LIMIT, Connector, Lane};
use crate::schema::{About, Role};
use crate::server::within;
use crate::url::Url;
use crate::worker::Worker;

/// [`Store`](hopseal_store::Store), [`Repack`](hopseal_store::Repack) and [`State`](hopseal_store::State) in a
/// PostgreSQL database. Clones share their connections, which work from any runtime and are remade after a failure.
#[derive(Clone)]
pub struct PostgresStore {
    worker: Arc<Worker>,
    pub(crate) connector: Connector,
    pub(crate) reads: Lane,
    pub(crate) writes: Lane,
    /// A separate lane, so that a server's heartbeat never waits for an append or a long read.
    pub(crate) state: Lane,
    pub(crate) retention_url: Arc<Mutex<Option<String>>>,
}

/// What an opener expects to find.
enum Expect {
    Store(String),
    StoreOrNothing,
}

impl Expect {
    /// Returns the store's id, if the login can ingest into it.
    async fn find(self, client: &Client) -> Result<String, Failure> {
        let about = match self {
            Self::Store(id) => About::expect(client, &id).await?,
            Self::StoreOrNothing => About::read_or_create(client).await?,
        };
        if about.copying {
            return Err(Failure::Misconfigured(
                "it holds a copy that wasn't finished; unless that is still running, run DROP SCHEMA hopseal CASCADE \
                 there as its owner, and copy again"
                    .into(),
            ));
        }
        about.take_role(client, Role::Ingest).await?;
        Ok(about.id)
    }
}

impl PostgresStore {
    /// Opens the store in a database, after creating its schema and roles if it has none. Blocks.
    pub fn open_or_create(url: &str) -> Result<Self, StoreError> {
        Self::connect(url, Expect::StoreOrNothing)
    }

    /// Opens the store that has this [`id`](Self::id), and creates nothing. Blocks.
    pub fn open(url: &str, id: &str) -> Result<Self, StoreError> {
        Self::connect(url, Expect::Store(id.into()))
    }

    fn connect(url: &str, expect: Expect) -> Result<Self, StoreError> {
        let endpoint = Endpoint::new(Url::parse(url)?);
        let open = || {
            let worker = Worker::start()?;
            let target = endpoint.clone();
            let id = worker.block_on(within(CALL_LIMIT, async move {
                let connection = target.connect().await?;
                connection.server.watch(expect.find(&connection.client)).await
            }))?;
            Self::assemble(worker.into(), Connector { endpoint: endpoint.clone(), id: id.into(), role: Role::Ingest })
        };
        open().map_err(|failure| failure.at(&endpoint.url.place))
    }

    fn assemble(worker: Arc<Worker>, connector: Connector) -> Result<Self, Failure> {
        let lane = |size| Lane::pool(connector.clone(), size);
        Ok(Self {
            worker,
            reads: lane(6)?,
            writes: lane(3)?,
            state: lane(3)?,
            retention_url: Arc::default(),
            connector,
        })
    }

    /// The same store, through a new login that can only ingest. Keep its [`url`](Self::url) for later. Blocks.
    ///
    /// The login stays the same if it can do no more than that, or if the server won't make or admit another.
    pub fn with_ingest_login(&self) -> Result<Self, StoreError> {
        let connector = self.worker.block_on(within(CALL_LIMIT, login::weakest(self.connector.clone())));
        let store = connector.and_then(|connector| Self::assemble(self.worker.clone(), connector));
        Ok(Self { retention_url: self.retention_url.clone(), ..store.map_err(|failure| self.error(failure))? })
    }

    /// The store's unique id. Its replicas and restored dumps have the same.
    pub fn id(&self) -> &str {
        &self.connector.id
    }

    /// The URL that opens it again, from any working directory. It may hold a password.
    pub fn url(&self) -> &str {
        &self.connector.endpoint.url.text
    }

    /// The hosts and the database, for messages.
    pub fn place(&self) -> &str {
        &self.connector.endpoint.url.place
    }

    /// Names a login that has the retention role. It is connected only while it is used.
    pub fn set_retention_url(&self, url: &str) {
        *self.retention_url.lock() = Some(url.into());
    }

    /// Whether it has no log and no state. Blocks.
    pub fn is_empty(&self) -> Result<bool, StoreError> {
        let sql = "SELECT NOT EXISTS (SELECT FROM hopseal.logs) AND NOT EXISTS (SELECT FROM hopseal.state)";
        self.answer(&self.query_blocking(sql)?)
    }

    /// Reserves the store for a copy, if it is empty, and says whether it was. Blocks.
    ///
    /// Nobody can open it from then until [`finish_copy`](Self::finish_copy).
    pub fn begin_copy(&self) -> Result<bool, StoreError> {
        self.answer(&self.query_blocking("CALL hopseal.begin_copy(NULL)")?)
    }

    /// Declares a copy whole. Blocks.
    pub fn finish_copy(&self) -> Result<(), StoreError> {
        self.query_blocking("CALL hopseal.finish_copy()").map(drop)
    }

    /// A store that only reads, and shows everything as it is now whatever is written later. No writer waits for it.
    pub async fn snapshot(&self) -> Result<Self, StoreError> {
        let connector = self.connector.clone();
        let pinning = self.worker.run(within(CALL_LIMIT, async move {
            let connection = connector.create().await?;
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM hopseal.about").await?;
            Ok(Lane::Pinned(connection.into()))
        }));
        let lane = pinning.await.map_err(|failure| self.error(failure))?;
        let reads = lane.clone();
        let writes = lane.clone();
        let retention_url = Arc::default();
        Ok(Self { reads, writes, state: lane, retention_url, ..self.clone() })
    }

    pub(crate) async fn query_within(
        &self,
        limit: Duration,
        lane: &Lane,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<Row>, Failure> {
        self.worker.run(lane.clone().query(limit, sql, parameters)).await
    }

    pub(crate) async fn query(
        &self,
        lane: &Lane,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<Row>, StoreError> {
        self.query_within(CALL_LIMIT, lane, sql, parameters).await.map_err(|failure| self.error(failure))
    }

    fn query_blocking(&self, sql: &'static str) -> Result<Vec<Row>, StoreError> {
        let query = self.writes.clone().query(CALL_LIMIT, sql, Vec::new());
        self.worker.block_on(query).map_err(|failure| self.error(failure))
    }

    pub(crate) async fn pause(&self, time: Duration) {
        let sleep = async move {
            tokio::time::sleep(time).await;
            Ok(())
        };
        let _ = self.worker.run(sleep).await;
    }

    pub(crate) fn column<'a, T: FromSql<'a>>(&self, row: &'a Row, column: usize) -> Result<T, StoreError> {
        row.try_get(column).map_err(|cause| StoreError::damaged(self.place(), cause))
    }

    /// The value of a statement that gives just one.
    pub(crate) fn answer<'a, T: FromSql<'a>>(&self, rows: &'a [Row]) -> Result<T, StoreError> {
        self.column(rows.first().ok_or_else(|| StoreError::damaged(self.place(), "a statement gave no row"))?, 0)
    }

    pub(crate) fn error(&self, failure: Failure) -> StoreError {
        failure.at(self.place())
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").field("place", &self.place()).finish_non_exhaustive()
    }
}
