//! Creates the schema, and checks it on each new connection.

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;

use crate::failure::Failure;

/// What `tables.sql` records.
const VERSION: i32 = 1;

const SCHEMA: &str = concat!(
    include_str!("sql/roles.sql"),
    include_str!("sql/tables.sql"),
    "CREATE FUNCTION hopseal.require_standby() RETURNS void LANGUAGE plpgsql AS $$",
    include_str!("sql/standby.sql"),
    "$$;",
    include_str!("sql/writes.sql"),
    include_str!("sql/rights.sql"),
);

/// Fails if a commit would skip the synchronous standbys.
pub(crate) const REQUIRE_STANDBY: &str = concat!("DO $$", include_str!("sql/standby.sql"), "$$");

/// The rights that a connection works with, whatever else its login has.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Ingest,
    Retention,
}

/// What a store says about itself.
pub(crate) struct About {
    pub id: String,
    pub copying: bool,
    pub ingest_role: String,
    pub retention_role: String,
    /// Whether each write runs [`REQUIRE_STANDBY`] itself. If a store lacks that check, the ingest role can't add it,
    /// so the client runs it before each write.
    pub writes_check_standby: bool,
}

impl About {
    /// `None` if the database has no store.
    pub(crate) async fn read(client: &Client) -> Result<Option<Self>, Failure> {
        let tables = "SELECT FROM pg_tables WHERE schemaname = 'hopseal' AND tablename = 'about'";
        if client.query_typed(tables, &[]).await?.is_empty() {
            return Ok(None);
        }
        // Read the version by itself, since a later version may have other columns.
        let version: i32 = client.query_one("SELECT version FROM hopseal.about", &[]).await?.try_get(0)?;
        if version != VERSION {
            return Err(Failure::Misconfigured(format!(
                "its schema has version {version}, and this release reads up to {VERSION}; upgrade Hopseal"
            )));
        }
        let columns = "SELECT id::text, copying, ingest_role, retention_role,
            to_regproc('hopseal.require_standby') IS NOT NULL FROM hopseal.about";
        let row = client.query_one(columns, &[]).await?;
        Ok(Some(Self {
            id: row.try_get(0)?,
            copying: row.try_get(1)?,
            ingest_role: row.try_get(2)?,
            retention_role: row.try_get(3)?,
            writes_check_standby: row.try_get(4)?,
        }))
    }

    /// Refuses a database that doesn't hold the store with this id.
    pub(crate) async fn expect(client: &Client, id: &str) -> Result<Self, Failure> {
        let found = match Self::read(client).await? {
            Some(about) if about.id == id => return Ok(about),
            Some(_) => "another Hopseal store than the one expected",
            None => "no Hopseal store",
        };
        Err(Failure::Misconfigured(format!("it holds {found}; correct the URL, or restore the database")))
    }

    pub(crate) async fn read_or_create(client: &Client) -> Result<Self, Failure> {
        if let Some(about) = Self::read(client).await? {
            return Ok(about);
        }
        // One message, which the server runs and commits without waiting for the client. Of two that race, the second
        // waits at the lock, and then fails on finding the schema.
        let creation = format!("SELECT pg_advisory_xact_lock(hashtext('hopseal schema')); {SCHEMA}");
        let created = client.batch_execute(&creation).await;
        match (Self::read(client).await?, created) {
            (Some(about), _) => Ok(about),
            (None, Err(error)) if error.code() != Some(&tokio_postgres::error::SqlState::DUPLICATE_SCHEMA) => {
                Err(error.into())
            }
            (None, _) => Err(Failure::Misconfigured(
                "it has a schema \"hopseal\" that isn't a Hopseal store; use another database".into(),
            )),
        }
    }

    pub(crate) async fn take_role(&self, client: &Client, role: Role) -> Result<(), Failure> {
        let role = escape_identifier(match role {
            Role::Ingest => &self.ingest_role,
            Role::Retention => &self.retention_role,
        });
        match client.batch_execute(&format!("SET ROLE {role}")).await.map_err(Failure::from) {
            Err(Failure::Misconfigured(_)) => {
                let login = escape_identifier(client.query_one("SELECT session_user", &[]).await?.try_get(0)?);
                Err(Failure::Misconfigured(format!(
                    "the login {login} lacks the role {role}; use another URL, or run: GRANT {role} TO {login}"
                )))
            }
            outcome => outcome,
        }
    }
}
