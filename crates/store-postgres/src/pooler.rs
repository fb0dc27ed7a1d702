//! Tells whether a connection has its session to itself, or takes turns with others behind a pooler.
//!
//! A pooler in transaction mode doesn't announce itself, and passes one client's session settings on to the next. So
//! the check only asks which server process answers, and runs before the first `SET` or prepared statement.

use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use tokio::time::timeout;
use tokio_postgres::{Client, Error, SimpleQueryMessage};

use crate::failure::Failure;

/// On an idle pool one round is enough. Other clients' traffic can make a round look like session mode by chance.
const ROUNDS: usize = 3;

/// `second` opens another connection with the same login, and gets `limit` to do its part.
pub(crate) async fn require_session_mode(
    client: &Client,
    second: impl Future<Output = Result<ClientWrapper, Error>>,
    limit: Duration,
) -> Result<(), Failure> {
    let own = process_id(client).await?;
    let comparison = async {
        let second = second.await?;
        for _ in 0..ROUNDS {
            // A pool that reuses its latest session gives ours to the second client.
            if process_id(&second).await? == own {
                return Ok(true);
            }
            // A pool that rotates its sessions gives us two different ones in a row.
            if process_id(client).await? != own || process_id(client).await? != own {
                return Ok(true);
            }
        }
        Ok::<_, Error>(false)
    };
    let is_shared = match timeout(limit, comparison).await {
        Ok(Ok(is_shared)) => is_shared,
        // The login or its pool may be limited to one session. In transaction mode, ours would have been lent out.
        Ok(Err(_)) | Err(_) => process_id(client).await? != own,
    };
    if is_shared { Err(Failure::Pooled) } else { Ok(()) }
}

async fn process_id(client: &Client) -> Result<Option<String>, Error> {
    let messages = client.simple_query("SELECT pg_catalog.pg_backend_pid()").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(str::to_owned),
        _ => None,
    }))
}
