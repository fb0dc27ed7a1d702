//! Copies a data folder through the storage traits, so that the two sides may have different backends.

use std::ops::Range;
use std::path::{Path, PathBuf};

use hopseal_store::{Append, Epoch, Head, IndexWrite, MAX_KEY_LEN, NodeId, Storage, Store, StoreError};

use crate::files::{self, failed};
use crate::folder::{absolute, remove_parts};
use crate::marker::{self, Found, Lock};
use crate::{Backend, DataFolder, FolderError};

/// How much is in memory, and in one commit, at a time.
const BLOCK_BYTES: usize = 4 << 20;
const INDEX_ENTRIES: usize = 16_384;
const NODES_ASKED: usize = 1 << 16;

/// How far a copy has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyProgress {
    /// Records copied so far, over all logs.
    pub records: u64,
    /// Records that there are to copy.
    pub total: u64,
}

impl DataFolder {
    /// Copies the logs, tree nodes, checkpoints, indexes, state and keyring into a new folder, and closes that.
    ///
    /// `destination` must be absent or an empty directory. The source is only read; writes to its database wait until
    /// the copy ends. After an error the destination is emptied again. After a crash, or if this future is dropped,
    /// it is refused as [`FolderError::UnfinishedCopy`].
    pub async fn copy_to(
        &self,
        destination: impl AsRef<Path>,
        backend: Backend,
        progress: impl FnMut(CopyProgress) + Send,
    ) -> Result<(), FolderError> {
        let path = absolute(destination.as_ref())?;
        // By what the paths resolve to, as far as they exist.
        let resolved = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        let source = self.path().canonicalize().map_err(failed(self.path()))?;
        if resolved.is_some_and(|resolved| resolved.starts_with(source)) {
            return Err(FolderError::InsideSource(path));
        }
        let (copy, lock) = blocking(&path, move |path| {
            vacant(path)?;
            Self::begin(path, backend, marker::COPYING)?.ok_or_else(|| FolderError::InUse(path.into()))
        })
        .await?;
        // Until the keyring is copied too, since a key rotation erases the old key once it has committed.
        let _paused = self.store.pause_writes().await;
        let copied = copy_storage(&self.storage(), &copy.storage(), progress).await;
        let source = self.storage();
        blocking(&path, move |path| {
            // Last, so that it has every secret that the records were made with.
            let copied = copied.and_then(|()| copy_keyring(&source, &copy.storage()));
            drop(copy);
            if copied.is_err() {
                // The marker goes last, so that whatever can't be removed stays marked as unfinished.
                let _ = remove_parts(path).map(|()| files::remove(&path.join(marker::COPYING)));
            }
            Ok(copied.and_then(|()| lock.publish(path, marker::COPYING, backend))?)
        })
        .await
    }
}

fn vacant(path: &Path) -> Result<(), FolderError> {
    let (name, refusal): (_, fn(PathBuf) -> FolderError) = match marker::survey(path)? {
        Found::Nothing => return Ok(()),
        Found::Foreign | Found::Unmarked => return Err(FolderError::NotEmpty(path.into())),
        Found::Whole => (marker::FILE, FolderError::NotEmpty),
        Found::Creating => (marker::CREATING, FolderError::NotEmpty),
        Found::Copying => (marker::COPYING, FolderError::UnfinishedCopy),
    };
    Lock::take(path, name, false)?;
    Err(refusal(path.into()))
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    job: impl FnOnce(&Path) -> Result<T, FolderError> + Send + 'static,
) -> Result<T, FolderError> {
    let owned = path.to_owned();
    tokio::task::spawn_blocking(move || job(&owned)).await.map_err(|cause| StoreError::io(path.display(), cause))?
}

async fn copy_storage(from: &Storage, to: &Storage, mut progress: impl FnMut(CopyProgress)) -> Result<(), StoreError> {
    let heads = from.store.logs().await?;
    let epochs = to.store.claim(&heads.iter().map(|head| head.log.clone()).collect::<Vec<_>>()).await?;
    let mut done = CopyProgress { records: 0, total: heads.iter().map(|head| head.len).sum() };
    progress(done);
    for (head, epoch) in heads.iter().zip(epochs) {
        let copy = LogCopy { from: &*from.store, to: &*to.store, head, epoch };
        let mut len = 0;
        loop {
            let added = copy.blocks_from(len).await?;
            len += added;
            done.records += added;
            progress(done);
            if len == head.len {
                break;
            }
        }
        copy.index().await?;
    }
    for (key, value) in from.state.scan(&[]).await? {
        to.state.compare_and_swap(&key, None, Some(&value)).await?;
    }
    Ok(())
}

fn copy_keyring(from: &Storage, to: &Storage) -> Result<(), StoreError> {
    let names = from.keyring.names("").into_iter();
    to.keyring
        .insert(&names.filter_map(|name| from.keyring.get(&name).map(|secret| (name, secret))).collect::<Vec<_>>())
}

struct LogCopy<'a> {
    from: &'a dyn Store,
    to: &'a dyn Store,
    head: &'a Head,
    epoch: Epoch,
}

impl LogCopy<'_> {
    /// Copies one commit's worth of records, and says how many.
    async fn blocks_from(&self, start: u64) -> Result<u64, StoreError> {
        let Head { log, len, checkpoint, .. } = self.head.clone();
        let blocks = self.from.read(&log, start..len, BLOCK_BYTES).await?;
        let end = blocks.last().map_or(start, |block| block.end());
        let nodes = self.nodes_completed_by(start..end).await?;
        self.to.append(vec![Append { log, epoch: self.epoch, expected_len: start, blocks, nodes, checkpoint }]).await?;
        Ok(end - start)
    }

    /// Which heights are stored is the log layer's business, so this asks for all of them.
    async fn nodes_completed_by(&self, records: Range<u64>) -> Result<Vec<(NodeId, [u8; 32])>, StoreError> {
        let mut all = (0..64).flat_map(move |height: u8| {
            (records.start >> height..records.end >> height).map(move |index| NodeId { height, index })
        });
        let mut nodes = Vec::new();
        loop {
            let ids: Vec<_> = all.by_ref().take(NODES_ASKED).collect();
            if ids.is_empty() {
                return Ok(nodes);
            }
            let hashes = self.from.nodes(&self.head.log, &ids).await?;
            nodes.extend(ids.into_iter().zip(hashes).filter_map(|(id, hash)| Some((id, hash?))));
        }
    }

    async fn index(&self) -> Result<(), StoreError> {
        let Head { log, indexed, .. } = self.head;
        let mut rest = Some(Vec::new());
        while let Some(start) = rest {
            let keys = start..vec![u8::MAX; MAX_KEY_LEN + 1];
            let entries = self.from.index_scan(log, vec![keys], INDEX_ENTRIES).await?.pop().unwrap_or_default();
            rest = entries.get(INDEX_ENTRIES - 1).map(|(last, _)| [&last[..], &[0]].concat());
            let changes = entries.into_iter().map(|(key, value)| (key, Some(value))).collect();
            self.to
                .index_write(vec![IndexWrite { log: log.clone(), epoch: self.epoch, upto: *indexed, changes }])
                .await?;
        }
        Ok(())
    }
}
