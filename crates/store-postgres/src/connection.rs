//! Connections: finding a host that answers, setting up the session, and running statements in it.

use std::sync::Arc;

use deadpool_postgres::ClientWrapper;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::failure::Failure;
use crate::schema::{About, REQUIRE_STANDBY, Role};
use crate::server::Server;
use crate::url::Url;

/// The client enforces the timeout: a server that times out while it waits for a standby reports the commit as done.
/// `transaction_timeout` is looked up, since only PostgreSQL 17 and later have it.
/// Every statement is meant to go by primary key, also with a plan that was made while the tables were empty.
const SESSION: &str = "SET search_path = pg_catalog, pg_temp; SET default_transaction_isolation = 'read committed';
    SELECT set_config(name, '0', false)
    FROM unnest(ARRAY['statement_timeout', 'transaction_timeout', 'idle_session_timeout']) AS name
    WHERE current_setting(name, true) IS NOT NULL;
    SET lock_timeout = '55s'; SET idle_in_transaction_session_timeout = '10min';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_user_timeout = '60s';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan";

pub(crate) type Parameters = Vec<Box<dyn ToSql + Send + Sync>>;

macro_rules! parameters {
    ($($value:expr),*) => { <$crate::connection::Parameters>::from([$(Box::new($value) as _),*]) };
}
pub(crate) use parameters;

/// A URL, with what is known of each of its hosts.
pub(crate) struct Endpoint {
    pub url: Url,
    servers: Vec<Arc<Server>>,
}

impl Endpoint {
    pub(crate) fn new(url: Url) -> Arc<Self> {
        let servers = url.servers.iter().map(|config| Arc::new(Server::new(config.clone(), url.tls.clone()))).collect();
        Arc::new(Self { url, servers })
    }

    /// Connects to the first host that answers and suits the URL, with the login's own rights.
    pub(crate) async fn connect(&self) -> Result<Connection, Failure> {
        let mut failure = Failure::Misconfigured("the URL names no host".into());
        for (tried, server) in self.servers.iter().enumerate() {
            match server.open_session(SESSION).await {
                Ok(client) => return Ok(Connection { client, server: server.clone(), writes_check_standby: false }),
                // Keep the more useful error: a wrong password matters more than another host being down.
                Err(_) if tried > 0 && !matches!(failure, Failure::Unavailable(_)) => {}
                Err(latest) => failure = latest,
            }
        }
        Err(failure)
    }

    /// Whether no host has answered lately.
    pub(crate) fn is_quiet(&self) -> bool {
        self.servers.iter().all(|server| server.is_quiet())
    }
}

pub(crate) struct Connection {
    /// Use it only within `server.watch`, or a frozen server blocks the caller.
    pub client: ClientWrapper,
    pub server: Arc<Server>,
    /// As in [`About`].
    writes_check_standby: bool,
}

impl Connection {
    /// Checks that the database holds the store with this id, and works in `role` from now on.
    pub(crate) async fn enter(&mut self, id: &str, role: Role) -> Result<(), Failure> {
        let entering = async {
            let about = About::expect(&self.client, id).await?;
            about.take_role(&self.client, role).await?;
            Ok(about)
        };
        self.writes_check_standby = self.server.watch(entering).await?.writes_check_standby;
        Ok(())
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<(), Failure> {
        self.server.watch(async { Ok(self.client.batch_execute(sql).await?) }).await
    }

    pub(crate) async fn query(&self, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Failure> {
        // Every write calls a procedure.
        if sql.starts_with("CALL") && !self.writes_check_standby {
            self.execute(REQUIRE_STANDBY).await?;
        }
        let parameters: Vec<_> = parameters.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
        let query = async { Ok(self.client.query(&self.client.prepare_cached(sql).await?, &parameters).await?) };
        self.server.watch(query).await
    }
}
