//! Trades an administrator's URL for one that can only ingest, so that the stronger one needn't be kept.

use deadpool::managed::Manager;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::password::scram_sha_256;

use crate::failure::Failure;
use crate::pool::{self, Connector};
use crate::schema::About;

const CAN_DO_MORE: &str = "
    SELECT rolsuper OR rolcreaterole OR pg_has_role(nspowner, 'MEMBER') OR pg_has_role(retention_role, 'MEMBER'),
        current_database()
    FROM pg_roles, pg_namespace, hopseal.about WHERE rolname = session_user AND nspname = 'hopseal'";

/// A connector whose login has only the ingest role, or the given one if no such login can be had.
pub(crate) async fn weakest(given: Connector) -> Result<Connector, Failure> {
    let client = pool::connect(&given.url).await?;
    let ingest = escape_identifier(&About::expect(&client, &given.id).await?.ingest_role);
    let row = client.query_one(CAN_DO_MORE, &[]).await?;
    if !row.try_get::<_, bool>(0)? {
        return Ok(given);
    }
    let user = format!("hopseal_login_{:08x}", rand::random::<u32>());
    let password = format!("{:032x}", rand::random::<u128>());
    let url = given.url.with_login(&user, &password, row.try_get(1)?).map_err(Failure::Misconfigured)?;
    let weaker = Connector { url: url.into(), ..given.clone() };
    let attempt = async {
        // Only a hash is sent, since the server may log statements.
        let hash = escape_literal(&scram_sha_256(password.as_bytes()));
        client.batch_execute(&format!("CREATE ROLE {user} LOGIN PASSWORD {hash} IN ROLE {ingest}")).await?;
        let admitted = weaker.create().await;
        if admitted.is_err() {
            client.batch_execute(&format!("DROP ROLE {user}")).await?;
        }
        admitted
    };
    match attempt.await {
        Ok(_) => Ok(weaker),
        Err(Failure::Misconfigured(cause)) => {
            tracing::warn!(
                database = given.url.place,
                "no login that can only ingest could be made ({cause}); the given one is kept, and works as {ingest}"
            );
            Ok(given)
        }
        Err(failure) => Err(failure),
    }
}
