//! Connections: making them, lending them out, and dropping those that failed.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, NoTls, Row};

use crate::failure::Failure;
use crate::schema::{About, Role};
use crate::url::Url;

/// How long a call may take, with its wait for a connection.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(60);

/// The client keeps the time limit: a server that times out while it waits for a standby reports the commit as done.
/// Every statement is meant to go by primary key, also with a plan that was made while the tables were empty.
const SESSION: &str = "SET search_path = pg_catalog, pg_temp; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0; SET lock_timeout = '55s'; SET idle_in_transaction_session_timeout = '10min';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_user_timeout = '60s';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan";

pub(crate) type Parameters = Vec<Box<dyn ToSql + Send + Sync>>;

macro_rules! parameters {
    ($($value:expr),*) => { <$crate::pool::Parameters>::from([$(Box::new($value) as _),*]) };
}
pub(crate) use parameters;

/// Connects to the first of the URL's hosts that answers and suits it, with the login's own rights.
pub(crate) async fn connect(url: &Url) -> Result<ClientWrapper, Failure> {
    let mut failure = Failure::Misconfigured("the URL names no host".into());
    for (tried, server) in url.servers.iter().enumerate() {
        // The driver's own limit doesn't cover a server that accepts the connection and then says nothing.
        let limit = server.get_connect_timeout().map_or(CALL_LIMIT, |limit| *limit * 2);
        match within(limit, connect_to(server, url)).await {
            Ok(client) => return Ok(client),
            // A wrong password says more than another host's being down.
            Err(_) if tried > 0 && matches!(failure, Failure::Misconfigured(_)) => {}
            Err(latest) => failure = latest,
        }
    }
    Err(failure)
}

async fn connect_to(server: &Config, url: &Url) -> Result<ClientWrapper, Failure> {
    // A connection's failure reaches the calls that use it.
    let (client, task) = if server.get_ssl_mode() == SslMode::Disable {
        let (client, connection) = server.connect(NoTls).await?;
        (client, tokio::spawn(async { drop(connection.await) }))
    } else {
        let (client, connection) = server.connect(url.tls.connector().map_err(Failure::Misconfigured)?).await?;
        (client, tokio::spawn(async { drop(connection.await) }))
    };
    let client = ClientWrapper::new(client, task);
    Client::batch_execute(&client, SESSION).await?;
    Ok(client)
}

pub(crate) async fn within<T>(limit: Duration, job: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Failure::Unavailable(format!("it gave no answer within {} s", limit.as_secs()));
    timeout(limit, job).await.map_err(late)?
}

/// Makes connections to one store, in one role.
#[derive(Clone)]
pub(crate) struct Connector {
    pub url: Arc<Url>,
    pub id: Arc<str>,
    pub role: Role,
}

impl managed::Manager for Connector {
    type Type = ClientWrapper;
    type Error = Failure;

    async fn create(&self) -> Result<ClientWrapper, Failure> {
        let client = connect(&self.url).await?;
        About::expect(&client, &self.id).await?.take_role(&client, self.role).await?;
        Ok(client)
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Failure> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// Where a kind of call gets its connection.
#[derive(Clone)]
pub(crate) enum Lane {
    Pool(managed::Pool<Connector>),
    /// One connection, which is never replaced since it holds a snapshot.
    Pinned(Arc<ClientWrapper>),
}

impl Lane {
    /// Connects when first used.
    pub(crate) fn pool(connector: Connector, size: usize) -> Result<Self, Failure> {
        let pool = managed::Pool::builder(connector).max_size(size).queue_mode(QueueMode::Lifo).build();
        pool.map(Self::Pool).map_err(|cause| Failure::Unavailable(cause.to_string()))
    }

    pub(crate) async fn query(self, limit: Duration, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Failure> {
        let pool = match self {
            Self::Pool(pool) => pool,
            Self::Pinned(client) => return within(limit, query(&client, sql, parameters)).await,
        };
        let mut lent = None;
        let outcome = within(limit, async {
            let client = pool.get().await.map_err(|error| match error {
                PoolError::Backend(failure) => failure,
                _ => Failure::Unavailable("its connections are closed".into()),
            })?;
            query(lent.insert(client), sql, parameters).await
        });
        let outcome = outcome.await;
        if let (Err(Failure::Unavailable(_)), Some(client)) = (&outcome, lent) {
            // The server may be gone or no longer the primary, which goes for the idle connections too.
            drop(Object::take(client));
            pool.retain(|_, _| false);
        }
        outcome
    }
}

async fn query(client: &ClientWrapper, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Failure> {
    let parameters: Vec<_> = parameters.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
    Ok(client.query(&client.prepare_cached(sql).await?, &parameters).await?)
}
