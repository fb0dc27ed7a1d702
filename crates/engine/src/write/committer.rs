//! The last stage: everything that was decided meanwhile goes into one durable commit, and only then is answered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopseal_evidence::{Checkpoint, Record};
use hopseal_log::{Batch, IndexChanges, Leaves};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::error::Error;
use crate::logs::concerns::fork_at;
use crate::logs::record_log::RecordLog;
use crate::shared::Shared;

/// After this much quiet, an index that lags by more than a few records is stored.
const IDLE: Duration = Duration::from_secs(2);
const IDLE_LAG: u64 = 1024;

pub(crate) type Acknowledge = Box<dyn FnOnce(Result<(), Error>) + Send>;

#[derive(Default)]
pub(crate) struct Commit {
    pub(crate) records: Vec<(Arc<RecordLog>, Vec<Record>)>,
    pub(crate) acknowledge: Vec<Acknowledge>,
}

pub(crate) async fn run(shared: Arc<Shared>, mut commits: mpsc::UnboundedReceiver<Commit>) {
    let mut waiting = Vec::new();
    loop {
        let received = timeout(IDLE, commits.recv_many(&mut waiting, usize::MAX)).await;
        let (records, acknowledge): (Vec<_>, Vec<_>) =
            waiting.drain(..).map(|commit| (commit.records, commit.acknowledge)).unzip();
        // The lock is kept until after the answers, so a task that follows a drain can't use the appender during a
        // flush.
        let mut appender = shared.appender.lock().await;
        *shared.health.committing_since.lock() = Some(Instant::now());
        if shared.running().is_ok()
            && let Err(error) = append(&shared, &mut appender, records.into_iter().flatten()).await
        {
            shared.stop(error);
        }
        for acknowledge in acknowledge.into_iter().flatten() {
            acknowledge(shared.running());
        }
        shared.committed.notify_waiters();

        let is_closing = received == Ok(0);
        let flushed = match shared.running() {
            Ok(()) if is_closing || (received.is_err() && appender.lag() > IDLE_LAG) => appender.flush().await,
            Ok(()) => appender.flush_if_due().await,
            Err(_) => Ok(()),
        };
        if let Err(error) = flushed {
            shared.stop(error.into());
        }
        *shared.health.committing_since.lock() = None;
        if is_closing {
            return;
        }
    }
}

async fn append(
    shared: &Shared,
    appender: &mut hopseal_log::Appender,
    records: impl Iterator<Item = (Arc<RecordLog>, Vec<Record>)>,
) -> Result<(), Error> {
    let mut by_log = BTreeMap::new();
    for (log, records) in records {
        by_log.entry(log.tenant.clone()).or_insert_with(|| (log, Vec::new())).1.push(records);
    }
    if by_log.is_empty() {
        return Ok(());
    }
    let identity = shared.identity();
    let tenants = Vec::from_iter(by_log.keys().cloned());
    let batches = by_log.into_values().map(|(log, runs)| batch_of(&log, runs)).collect::<Result<_, _>>()?;
    let sign = |at: usize, size, root| {
        Checkpoint { origin: identity.origin(tenants[at].as_ref()), size, root }.sign(&identity.notes)
    };
    Ok(appender.append(batches, sign).await?)
}

/// Each record is indexed, hashed, packed and dropped in one pass, because cache misses are half of the cost.
fn batch_of(log: &RecordLog, runs: Vec<Vec<Record>>) -> Result<Batch, Error> {
    let first = log.raw.size();
    let count = runs.iter().map(Vec::len).sum();
    let mut leaves = Leaves::expecting(count);
    let mut index = IndexChanges::default();
    let mut leaf = Vec::new();
    index.extend(log.forks.lock().extract_if(.., |at| *at < first + count as u64).map(fork_at));
    let mut add_to_index = log.keys().indexer(&mut index);
    for (at, record) in (first..).zip(runs.into_iter().flatten()) {
        record.write_leaf(&mut leaf)?;
        add_to_index(at, &record);
        leaves.push(&leaf);
    }
    drop(add_to_index);
    Ok(Batch { log: log.raw.clone(), leaves, index })
}
