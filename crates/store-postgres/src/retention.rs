//! [`Repack`], through a login of its own that is connected only for the length of a call.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use hopseal_store::{Block, Epoch, LogId, Repack, StoreError, rules};

use crate::PostgresStore;
use crate::connection::{Endpoint, parameters};
use crate::failure::{Failure, Reason};
use crate::logs::{bigint, name};
use crate::pool::{CALL_LIMIT, Connector, Lane};
use crate::schema::Role;
use crate::url::Url;

/// How long `reclaim` waits for transactions that can still see the removed rows.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);
const REWRITE_LIMIT: Duration = Duration::from_secs(6 * 60 * 60);

/// Whether a session in this database, or a standby, has a snapshot from before the transaction `$1`.
const STILL_VISIBLE: &str = "
    SELECT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE usesysid IS NOT NULL AND coalesce(datname = current_database(), true)
            AND age(backend_xmin) > age($1::text::xid)
    ) OR EXISTS (SELECT FROM pg_replication_slots WHERE age(xmin) > age($1::text::xid))";

#[async_trait]
impl Repack for PostgresStore {
    async fn check_right(&self) -> Result<(), StoreError> {
        // With no table to rewrite, this meets every check that a removal would, and changes nothing.
        let sql = "CALL hopseal.rewrite(NULL, NULL)";
        let lane = self.retention().await?;
        let outcome = self.query_within(CALL_LIMIT, &lane, sql, Vec::new()).await;
        outcome.map(drop).map_err(|failure| self.error(through_retention_url(failure)))
    }

    async fn repack(&self, log: &LogId, epoch: Epoch, blocks: Vec<Block>) -> Result<(), StoreError> {
        let shapes: Vec<_> = blocks.iter().map(|block| Block { bytes: Vec::new(), ..*block }).collect();
        let (firsts, counts, bytes): (Vec<_>, Vec<_>, Vec<_>) =
            blocks.into_iter().map(|block| (bigint(block.first), i64::from(block.count), block.bytes)).collect();
        let sql = "CALL hopseal.repack($1, $2, $3, $4, $5)";
        let lane = self.retention().await?;
        let parameters = parameters![name(log), bigint(epoch.0), firsts, counts, bytes];
        self.query_within(CALL_LIMIT, &lane, sql, parameters).await.map(drop).map_err(|failure| match failure {
            Failure::Refused { reason: Reason::Misfit, position, .. } if position < shapes.len() => {
                rules::misfit(log, &shapes[position])
            }
            _ => self.refusal(through_retention_url(failure), log, 0),
        })
    }

    async fn reclaim(&self) -> Result<(), StoreError> {
        let lane = self.retention().await?;
        let ask = async |limit, sql, parameters| {
            let rows = self.query_within(limit, &lane, sql, parameters).await;
            rows.map_err(|failure| self.error(through_retention_url(failure)))
        };
        let next_transaction = "SELECT pg_snapshot_xmax(pg_current_snapshot())::xid::text";
        let removed_before: String = self.answer(&ask(CALL_LIMIT, next_transaction, Vec::new()).await?)?;
        for table in ["blocks", "index_entries"] {
            let started = Instant::now();
            // A rewrite carries over the dead rows that someone can still see.
            while self.answer(&ask(CALL_LIMIT, STILL_VISIBLE, parameters![removed_before.clone()]).await?)?
                || !self.answer(&ask(REWRITE_LIMIT, "CALL hopseal.rewrite($1, NULL)", parameters![table]).await?)?
            {
                if started.elapsed() > SNAPSHOT_TIMEOUT {
                    // Only warn. An error would stop the log's writer for as long as someone's backup runs.
                    tracing::warn!(
                        database = self.place(),
                        "a long transaction, such as a backup, keeps removed records in the database's files; they \
                         leave with the next removal, or with VACUUM FULL hopseal.blocks, hopseal.index_entries"
                    );
                    return Ok(());
                }
                self.pause(Duration::from_millis(20).max(started.elapsed() / 2)).await;
            }
        }
        Ok(())
    }
}

impl PostgresStore {
    async fn retention(&self) -> Result<Lane, StoreError> {
        let url = self.retention_url.lock().clone();
        let Some(url) = url else {
            let rows = self.query(&self.reads, "SELECT retention_role FROM hopseal.about", Vec::new()).await?;
            return Err(self.error(Failure::Misconfigured(format!(
                "the role that ingests can't remove records; give the process that holds the data folder \
                 HOPSEAL_RETENTION_URL: the URL of a login that has the role {}, such as the one that created the schema",
                self.answer::<&str>(&rows)?
            ))));
        };
        let endpoint = Endpoint::new(Url::parse_as("the retention URL", &url)?);
        let connector = Connector { endpoint, role: Role::Retention, ..self.connector.clone() };
        Lane::pool(connector, 1).map_err(|failure| self.error(failure))
    }
}

fn through_retention_url(failure: Failure) -> Failure {
    let named = |cause| format!("through the retention URL, {cause}");
    match failure {
        Failure::Misconfigured(cause) => Failure::Misconfigured(named(cause)),
        Failure::Unavailable(cause) => Failure::Unavailable(named(cause)),
        Failure::Pooled => Failure::Misconfigured(named(failure.cause())),
        _ => failure,
    }
}
