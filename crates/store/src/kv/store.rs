//! Runs the storage traits on a [`Kv`]: one writer at a time, readers beside it, all on blocking threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::Kv;
use super::layout::{self, Log};
use super::read::{self, Checked};
use super::write::Draft;
use crate::{Append, Block, Entry, Epoch, Head, IndexWrite, LogId, NodeId, Repack, State, Store, StoreError};

/// [`Store`], [`Repack`] and [`State`] over a [`Kv`]. Calls need a tokio runtime. Clones share the database.
///
/// Once the database has failed a write, nobody knows what it holds, so every write is refused until it has
/// [recovered](Kv::recover) or is reopened.
#[derive(Clone)]
pub struct KvStore {
    shared: Arc<Shared>,
    /// The writers' lock. It contains the cause of the last failed write, until the database has recovered.
    turn: Arc<Mutex<Option<String>>>,
}

struct Shared {
    kv: Box<dyn Kv>,
    /// Updated only after a sync, so that no reader sees a length or a checkpoint that a crash could take back.
    logs: RwLock<BTreeMap<LogId, Log>>,
}

impl Shared {
    fn read_heads(&self) -> Result<(), StoreError> {
        // An earlier writer may have stopped between a write and its sync.
        self.kv.sync()?;
        let logs = read::with(&*self.kv, |stored| stored.logs())?;
        *self.logs.write() = logs;
        Ok(())
    }
}

impl KvStore {
    /// Reads the heads of the logs in `kv`, which may be empty. Blocks.
    pub fn open(kv: impl Kv) -> Result<Self, StoreError> {
        let store = Self::empty(kv);
        store.shared.read_heads()?;
        Ok(store)
    }

    pub(crate) fn empty(kv: impl Kv) -> Self {
        Self { shared: Arc::new(Shared { kv: Box::new(kv), logs: RwLock::default() }), turn: Arc::default() }
    }

    /// Makes writes wait until the result is dropped, so that many reads see one state.
    pub async fn pause_writes(&self) -> impl Send + use<> {
        self.turn.clone().lock_owned().await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Shared) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let shared = self.shared.clone();
        let done = tokio::task::spawn_blocking(move || job(&shared)).await;
        done.map_err(|cause| StoreError::io(self.shared.kv.place(), cause))?
    }

    async fn reading<T: Default + Send + 'static>(
        &self,
        job: impl Fn(&Checked<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.blocking(move |shared| read::with(&*shared.kv, job)).await
    }

    /// Runs `job` under the writers' lock. The guard moves to the blocking thread, since the caller may be cancelled.
    async fn in_turn<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Shared, &mut Option<String>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let mut failure = self.turn.clone().lock_owned().await;
        self.blocking(move |shared| {
            if let Some(cause) = &*failure {
                if !shared.kv.recover()? {
                    return Err(StoreError::Stopped(cause.clone()));
                }
                shared.read_heads()?;
                *failure = None;
            }
            job(shared, &mut failure)
        })
        .await
    }

    async fn commit<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&mut Draft<'_>, &dyn Kv) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.in_turn(|Shared { kv, logs }, failure| {
            let before = logs.read();
            let mut draft = Draft::new(&before);
            let answer = plan(&mut draft, &**kv)?;
            let (batch, changed) = draft.finish();
            drop(before);
            if !batch.is_empty() {
                *failure = Some("the database panicked".into());
                let outcome = kv.write(batch).and_then(|()| kv.sync());
                *failure = outcome.as_ref().err().map(ToString::to_string);
                outcome?;
                logs.write().extend(changed);
            }
            Ok(answer)
        })
        .await
    }

    fn log(&self, name: &LogId) -> Option<Log> {
        self.shared.logs.read().get(name).cloned()
    }
}

#[async_trait]
impl Store for KvStore {
    async fn logs(&self) -> Result<Vec<Head>, StoreError> {
        Ok(self.shared.logs.read().values().map(|log| log.head.clone()).collect())
    }

    async fn head(&self, log: &LogId) -> Result<Option<Head>, StoreError> {
        Ok(self.log(log).map(|log| log.head))
    }

    async fn claim(&self, logs: &[LogId]) -> Result<Vec<Epoch>, StoreError> {
        let logs = logs.to_vec();
        self.commit(move |draft, _| draft.claim(&logs)).await
    }

    async fn append(&self, appends: Vec<Append>) -> Result<(), StoreError> {
        self.commit(|draft, _| draft.append(appends)).await
    }

    async fn read(&self, log: &LogId, range: Range<u64>, max_bytes: usize) -> Result<Vec<Block>, StoreError> {
        let Some(log) = self.log(log) else { return Ok(Vec::new()) };
        self.reading(move |stored| stored.blocks(&log, range.clone(), max_bytes)).await
    }

    async fn nodes(&self, log: &LogId, ids: &[NodeId]) -> Result<Vec<Option<[u8; 32]>>, StoreError> {
        let Some(log) = self.log(log) else { return Ok(vec![None; ids.len()]) };
        let ids = ids.to_vec();
        self.reading(move |stored| stored.nodes(&log, &ids)).await
    }

    async fn index_write(&self, writes: Vec<IndexWrite>) -> Result<(), StoreError> {
        self.commit(|draft, _| draft.index_write(writes)).await
    }

    async fn index_scan(
        &self,
        log: &LogId,
        ranges: Vec<Range<Vec<u8>>>,
        limit: usize,
    ) -> Result<Vec<Vec<Entry>>, StoreError> {
        let Some(log) = self.log(log) else { return Ok(vec![Vec::new(); ranges.len()]) };
        self.reading(move |stored| {
            let key = |key: &[u8]| layout::index_key(log.number, key);
            let skip = key(&[]).len();
            ranges.iter().map(|keys| stored.entries(key(&keys.start)..key(&keys.end), skip, limit)).collect()
        })
        .await
    }

    async fn index_clear(&self, log: &LogId, epoch: Epoch) -> Result<(), StoreError> {
        let log = log.clone();
        self.commit(move |draft, _| draft.index_clear(log, epoch)).await
    }
}

#[async_trait]
impl Repack for KvStore {
    async fn repack(&self, log: &LogId, epoch: Epoch, mut blocks: Vec<Block>) -> Result<(), StoreError> {
        let log = log.clone();
        self.commit(move |draft, kv| {
            read::with(kv, |stored| draft.repack(stored, &log, epoch, std::mem::take(&mut blocks)))
        })
        .await
    }

    async fn reclaim(&self) -> Result<(), StoreError> {
        self.in_turn(|shared, _| shared.kv.reclaim()).await
    }
}

#[async_trait]
impl State for KvStore {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let key = layout::state_key(key);
        self.reading(move |stored| stored.get(&key)).await
    }

    async fn scan(&self, prefix: &[u8]) -> Result<Vec<Entry>, StoreError> {
        let prefix = layout::state_key(prefix);
        self.reading(move |stored| stored.entries(layout::under(&prefix), layout::STATE.len(), usize::MAX)).await
    }

    async fn compare_and_swap(
        &self,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool, StoreError> {
        let key = key.to_vec();
        let expected = expected.map(<[u8]>::to_vec);
        let new = new.map(<[u8]>::to_vec);
        self.commit(move |draft, kv| {
            let matches = read::with(kv, |stored| stored.get(&layout::state_key(&key)))? == expected;
            if matches {
                draft.set_state(&key, new)?;
            }
            Ok(matches)
        })
        .await
    }
}
