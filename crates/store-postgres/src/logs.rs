//! [`Store`]: each call is one statement, and its lists travel as one array for each column.

use std::ops::Range;

use async_trait::async_trait;
use hopseal_store::{Append, Block, Entry, Epoch, Head, IndexWrite, LogId, NodeId, Store, StoreError, rules};
use tokio_postgres::Row;

use crate::PostgresStore;
use crate::connection::{Parameters, parameters};
use crate::failure::{Failure, Reason};
use crate::pool::CALL_LIMIT;

/// Steps from block to block, so that none beyond the budget is fetched. The first row only says where to stop.
const READ: &str = "
    WITH RECURSIVE run(log, stop, last, count, bytes, total) AS (
        SELECT id, least(len, $3), $2::bigint - 1, 0::bigint, ''::bytea, 0::bigint FROM hopseal.logs WHERE name = $1
        UNION ALL
        SELECT run.log, stop, b.last, b.count, b.bytes, total + octet_length(b.bytes)
        FROM run, LATERAL (SELECT * FROM hopseal.blocks WHERE log = run.log AND last > run.last ORDER BY last LIMIT 1) b
        WHERE run.last + 1 < stop AND (run.count = 0 OR total < $4)
    )
    SELECT stop, last, count, bytes FROM run";

/// `OFFSET 0` here, and `LIMIT` below, leave the planner no choice but one descent of the index for each range.
const NODES: &str = "
    SELECT r.start + n.index - r.first, n.hash
    FROM unnest($2::smallint[], $3::bigint[], $4::bigint[], $5::bigint[]) AS r(height, first, last, start), LATERAL (
        SELECT index, hash FROM hopseal.nodes
        WHERE log = (SELECT id FROM hopseal.logs WHERE name = $1)
            AND height = r.height AND index BETWEEN r.first AND r.last
        OFFSET 0
    ) n";

const INDEX_SCAN: &str = "
    SELECT r.place - 1, e.key, e.value
    FROM unnest($2::bytea[], $3::bytea[]) WITH ORDINALITY AS r(start, stop, place), LATERAL (
        SELECT key, value FROM hopseal.index_entries
        WHERE log = (SELECT id FROM hopseal.logs WHERE name = $1) AND key >= r.start AND key < r.stop
        ORDER BY key LIMIT $4
    ) e";

#[async_trait]
impl Store for PostgresStore {
    fn is_shared(&self) -> bool {
        true
    }

    async fn logs(&self) -> Result<Vec<Head>, StoreError> {
        let sql = "SELECT name, len, checkpoint, indexed FROM hopseal.logs ORDER BY name";
        self.query(&self.reads, sql, Vec::new()).await?.iter().map(|row| self.head_in(row)).collect()
    }

    async fn head(&self, log: &LogId) -> Result<Option<Head>, StoreError> {
        let sql = "SELECT name, len, checkpoint, indexed FROM hopseal.logs WHERE name = $1";
        self.query(&self.reads, sql, parameters![name(log)]).await?.first().map(|row| self.head_in(row)).transpose()
    }

    async fn claim(&self, logs: &[LogId]) -> Result<Vec<Epoch>, StoreError> {
        logs.iter().try_for_each(rules::check_name)?;
        let names: Vec<_> = logs.iter().map(name).collect();
        let rows = self.query(&self.writes, "CALL hopseal.claim($1, NULL)", parameters![names]).await?;
        Ok(self.answer::<Vec<i64>>(&rows)?.into_iter().map(|epoch| Epoch(epoch.cast_unsigned())).collect())
    }

    async fn append(&self, appends: Vec<Append>) -> Result<(), StoreError> {
        rules::check_appends(&appends)?;
        let mut claims = Claims::default();
        let mut checkpoints = Vec::new();
        let mut block_owners = Vec::new();
        let mut counts = Vec::new();
        let mut blocks = Vec::new();
        let mut node_owners = Vec::new();
        let mut heights = Vec::new();
        let mut indexes = Vec::new();
        let mut hashes = Vec::new();
        for (append, owner) in appends.into_iter().zip(1i32..) {
            claims.0.push((append.log, append.epoch, append.expected_len));
            checkpoints.push(append.checkpoint);
            for block in append.blocks {
                block_owners.push(owner);
                counts.push(i64::from(block.count));
                blocks.push(block.bytes);
            }
            for (id, hash) in append.nodes {
                node_owners.push(owner);
                heights.push(i16::from(id.height));
                indexes.push(bigint(id.index));
                hashes.push(hash.to_vec());
            }
        }
        let sql = "CALL hopseal.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
        let rest = parameters![checkpoints, block_owners, counts, blocks, node_owners, heights, indexes, hashes];
        self.write(sql, claims, rest).await
    }

    async fn read(&self, log: &LogId, range: Range<u64>, max_bytes: usize) -> Result<Vec<Block>, StoreError> {
        let asked = parameters![name(log), bigint(range.start), bigint(range.end), bigint(max_bytes)];
        let mut rows = self.query(&self.reads, READ, asked).await?.into_iter();
        let Some(first) = rows.next() else { return Ok(Vec::new()) };
        let mut next = range.start;
        let end = self.number(&first, 0)?;
        let mut blocks = Vec::new();
        let mut bytes = 0;
        for row in rows {
            let after = self.number(&row, 1)?.saturating_add(1);
            let count = self.number(&row, 2)?;
            let first = after.checked_sub(count).filter(|first| *first <= next);
            let (Some(first), Ok(count)) = (first, count.try_into()) else { break };
            let block = Block { first, count, bytes: self.column(&row, 3)? };
            (next, bytes) = (after, bytes + block.bytes.len());
            blocks.push(block);
        }
        if next < end && (blocks.is_empty() || bytes < max_bytes) {
            return Err(StoreError::damaged(self.place(), format!("record {next} of log {log} is missing")));
        }
        Ok(blocks)
    }

    async fn nodes(&self, log: &LogId, ids: &[NodeId]) -> Result<Vec<Option<[u8; 32]>>, StoreError> {
        let mut heights = Vec::new();
        let mut firsts = Vec::new();
        let mut lasts = Vec::new();
        let mut starts = Vec::new();
        let mut hashes = Vec::with_capacity(ids.len());
        for run in ids.chunk_by(NodeId::is_just_before) {
            heights.push(i16::from(run[0].height));
            firsts.push(bigint(run[0].index));
            lasts.push(bigint(run[run.len() - 1].index));
            starts.push(bigint(hashes.len()));
            hashes.resize(hashes.len() + run.len(), None);
        }
        if !ids.is_empty() {
            for row in self.query(&self.reads, NODES, parameters![name(log), heights, firsts, lasts, starts]).await? {
                *self.slot(&mut hashes, &row)? = self.column::<&[u8]>(&row, 1)?.try_into().ok();
            }
        }
        Ok(hashes)
    }

    async fn index_write(&self, writes: Vec<IndexWrite>) -> Result<(), StoreError> {
        rules::check_index_writes(&writes)?;
        let mut claims = Claims::default();
        let mut put_owners = Vec::new();
        let mut put_keys = Vec::new();
        let mut put_values = Vec::new();
        let mut removed_owners = Vec::new();
        let mut removed_keys = Vec::new();
        for (write, owner) in writes.into_iter().zip(1i32..) {
            claims.0.push((write.log, write.epoch, write.upto));
            for (key, value) in write.changes {
                if let Some(value) = value {
                    put_owners.push(owner);
                    put_keys.push(key);
                    put_values.push(value);
                } else {
                    removed_owners.push(owner);
                    removed_keys.push(key);
                }
            }
        }
        let sql = "CALL hopseal.index_write($1, $2, $3, $4, $5, $6, $7, $8)";
        self.write(sql, claims, parameters![put_owners, put_keys, put_values, removed_owners, removed_keys]).await
    }

    async fn index_scan(
        &self,
        log: &LogId,
        ranges: Vec<Range<Vec<u8>>>,
        limit: usize,
    ) -> Result<Vec<Vec<Entry>>, StoreError> {
        let mut found = vec![Vec::new(); ranges.len()];
        let (starts, stops): (Vec<_>, Vec<_>) = ranges.into_iter().map(|keys| (keys.start, keys.end)).unzip();
        if !found.is_empty() {
            for row in self.query(&self.reads, INDEX_SCAN, parameters![name(log), starts, stops, bigint(limit)]).await?
            {
                self.slot(&mut found, &row)?.push((self.column(&row, 1)?, self.column(&row, 2)?));
            }
        }
        Ok(found)
    }

    async fn index_clear(&self, log: &LogId, epoch: Epoch) -> Result<(), StoreError> {
        let sql = "CALL hopseal.index_clear($1, $2)";
        let claim = parameters![name(log), bigint(epoch.0)];
        let outcome = self.query_within(CALL_LIMIT * 60, &self.writes, sql, claim).await;
        outcome.map(drop).map_err(|failure| self.refusal(failure, log, 0))
    }
}

/// The logs of a write, each with its epoch and the number of records that the write states.
#[derive(Default)]
struct Claims(Vec<(LogId, Epoch, u64)>);

impl PostgresStore {
    async fn write(&self, sql: &'static str, Claims(claims): Claims, rest: Parameters) -> Result<(), StoreError> {
        if claims.is_empty() {
            return Ok(());
        }
        let (names, epochs, numbers): (Vec<_>, Vec<_>, Vec<_>) =
            claims.iter().map(|(log, epoch, number)| (name(log), bigint(epoch.0), bigint(*number))).collect();
        let mut all = parameters![names, epochs, numbers];
        all.extend(rest);
        self.query_within(CALL_LIMIT, &self.writes, sql, all).await.map(drop).map_err(|failure| match failure {
            Failure::Refused { position, .. } if position < claims.len() => {
                self.refusal(failure, &claims[position].0, claims[position].2)
            }
            _ => self.error(failure),
        })
    }

    /// Turns the failure of a write to `log`, which stated this many records, into an error.
    pub(crate) fn refusal(&self, failure: Failure, log: &LogId, stated: u64) -> StoreError {
        match failure {
            Failure::Refused { reason: Reason::Unclaimed, .. } => rules::unclaimed(log),
            Failure::Refused { reason: Reason::Fenced, .. } => StoreError::Fenced(log.clone()),
            Failure::Refused { reason: Reason::IndexAhead, len, .. } => rules::index_ahead(log, stated, len),
            Failure::Refused { reason: Reason::Length, len, .. } => {
                StoreError::Length { log: log.clone(), expected: stated, actual: len }
            }
            _ => self.error(failure),
        }
    }

    fn head_in(&self, row: &Row) -> Result<Head, StoreError> {
        let name = str::from_utf8(self.column(row, 0)?);
        let log = LogId::new(name.map_err(|_| StoreError::damaged(self.place(), "a log's name isn't text"))?);
        Ok(Head { log, len: self.number(row, 1)?, checkpoint: self.column(row, 2)?, indexed: self.number(row, 3)? })
    }

    fn number(&self, row: &Row, column: usize) -> Result<u64, StoreError> {
        let number = self.column::<i64>(row, column)?.try_into();
        number.map_err(|_| StoreError::damaged(self.place(), "a count of records is negative"))
    }

    /// The item that a row's first column points at.
    fn slot<'a, T>(&self, items: &'a mut [T], row: &Row) -> Result<&'a mut T, StoreError> {
        let item = usize::try_from(self.number(row, 0)?).ok().and_then(|position| items.get_mut(position));
        item.ok_or_else(|| StoreError::damaged(self.place(), "it gave a row that wasn't asked for"))
    }
}

/// As bytes, since PostgreSQL's text can't hold every string and sorts by locale.
pub(crate) fn name(log: &LogId) -> Vec<u8> {
    log.as_str().into()
}

/// Saturates at `i64::MAX`, which no log's length reaches.
pub(crate) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
