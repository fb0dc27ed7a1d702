//! A connection pool that drops the connections that failed.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio::sync::Notify;
use tokio_postgres::Row;

use crate::connection::{Connection, Endpoint, Parameters};
use crate::failure::Failure;
use crate::schema::Role;
use crate::server::within;

/// The timeout of a call, including its wait for a connection, on a server that still answers others.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(60);

/// Makes connections to one store, in one role.
#[derive(Clone)]
pub(crate) struct Connector {
    pub endpoint: Arc<Endpoint>,
    pub id: Arc<str>,
    pub role: Role,
}

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = Failure;

    async fn create(&self) -> Result<Connection, Failure> {
        let mut connection = self.endpoint.connect().await?;
        connection.enter(&self.id, self.role).await?;
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Failure> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// Where a kind of call gets its connection.
#[derive(Clone)]
pub(crate) enum Lane {
    Pool(Arc<Pool>),
    /// One connection, which is never replaced since it holds a snapshot.
    Pinned(Arc<Connection>),
}

impl Lane {
    /// Connects when first used.
    pub(crate) fn pool(connector: Connector, size: usize) -> Result<Self, Failure> {
        let builder = managed::Pool::builder(connector).max_size(size).queue_mode(QueueMode::Lifo);
        let connections = builder.build().map_err(|cause| Failure::Unavailable(cause.to_string()))?;
        Ok(Self::Pool(Arc::new(Pool { connections, outage: Notify::new() })))
    }

    pub(crate) async fn query(self, limit: Duration, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Failure> {
        match self {
            Self::Pool(pool) => pool.query(limit, sql, parameters).await,
            Self::Pinned(connection) => within(limit, connection.query(sql, parameters)).await,
        }
    }
}

pub(crate) struct Pool {
    connections: managed::Pool<Connector>,
    /// Fails the calls that wait for a connection. Otherwise each in turn would wait for the silent server.
    outage: Notify,
}

impl Pool {
    async fn query(&self, limit: Duration, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Failure> {
        let mut lent = None;
        let call = async {
            let connection = tokio::select! {
                biased;
                () = self.outage.notified() => return Ok(None),
                connection = self.connections.get() => connection.map_err(pool_failure)?,
            };
            lent.insert(connection).query(sql, parameters).await.map(Some)
        };
        let outcome = within(limit, call).await;
        if let Err(Failure::Unavailable(_) | Failure::Pooled) = outcome {
            if self.connections.manager().endpoint.is_quiet() {
                self.outage.notify_waiters();
            }
            if let Some(connection) = lent {
                // The server may be gone or no longer the primary, so the idle connections are suspect too.
                drop(Object::take(connection));
                self.connections.retain(|_, _| false);
            }
        }
        outcome?.ok_or_else(|| Failure::Unavailable("it didn't answer the calls ahead of this one".into()))
    }
}

fn pool_failure(error: PoolError<Failure>) -> Failure {
    match error {
        PoolError::Backend(failure) => failure,
        _ => Failure::Unavailable("its connections are closed".into()),
    }
}
