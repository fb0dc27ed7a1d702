//! Uses an administrator's URL to create a login that can only ingest, so that the administrator's needn't be stored.

use deadpool::managed::Manager;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::password::scram_sha_256;

use crate::connection::{Connection, Endpoint};
use crate::failure::Failure;
use crate::pool::Connector;
use crate::schema::About;

const CAN_DO_MORE: &str = "
    SELECT rolsuper OR rolcreaterole OR pg_has_role(nspowner, 'MEMBER') OR pg_has_role(retention_role, 'MEMBER'),
        current_database()
    FROM pg_roles, pg_namespace, hopseal.about WHERE rolname = session_user AND nspname = 'hopseal'";

/// A connector whose login has only the ingest role, or the given one if no such login can be had.
pub(crate) async fn weakest(given: Connector) -> Result<Connector, Failure> {
    let admin = given.endpoint.connect().await?;
    let about = admin.server.watch(About::expect(&admin.client, &given.id)).await?;
    let row = admin.server.watch(async { Ok(admin.client.query_one(CAN_DO_MORE, &[]).await?) }).await?;
    if !row.try_get::<_, bool>(0)? {
        return Ok(given);
    }
    let url = &given.endpoint.url;
    // A pooler may know the database by another name than the server does.
    let database = url.database().unwrap_or(row.try_get(1)?);
    let ingest = escape_identifier(&about.ingest_role);
    match add_login(&admin, &given, database, &ingest).await {
        Ok(weaker) => Ok(weaker),
        Err(failure) => {
            // Poolers and hosted services refuse a login with all sorts of codes, so the code doesn't tell a refusal
            // from an outage. It was a refusal if the given login still gets in.
            given.create().await?;
            tracing::warn!(
                database = url.place,
                "no login that can only ingest could be set up ({}); the given one is kept, and works as {ingest}; to \
                 replace it, make a login IN ROLE {ingest} that the server and any pooler admit",
                failure.cause()
            );
            Ok(given)
        }
    }
}

/// Leaves no login behind that can't connect.
async fn add_login(admin: &Connection, given: &Connector, database: &str, ingest: &str) -> Result<Connector, Failure> {
    let user = format!("hopseal_login_{:08x}", rand::random::<u32>());
    let password = format!("{:032x}", rand::random::<u128>());
    let url = given.endpoint.url.with_login(&user, &password, database).map_err(Failure::Misconfigured)?;
    let weaker = Connector { endpoint: Endpoint::new(url), ..given.clone() };
    // Only a hash is sent, since the server may log statements.
    let hash = escape_literal(&scram_sha_256(password.as_bytes()));
    admin.execute(&format!("CREATE ROLE {user} LOGIN PASSWORD {hash} IN ROLE {ingest}")).await?;
    if let Err(failure) = weaker.create().await {
        admin.execute(&format!("DROP ROLE {user}")).await?;
        return Err(failure);
    }
    Ok(weaker)
}
