//! Copies a data folder through the storage traits, so that the two sides may have different backends.

use std::ops::Range;
use std::path::{Path, PathBuf};

use hopseal_store::{Append, Epoch, Head, IndexWrite, Keyring, MAX_KEY_LEN, NodeId, State, Storage, Store, StoreError};
use zeroize::Zeroizing;

use crate::database::{Database, Purpose};
use crate::files::failed;
use crate::folder::{abandon, absolute};
use crate::marker::{self, Found, Lock};
use crate::{BackendChoice, DataFolder, FolderError};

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
    /// `destination` must be absent or an empty directory, and a PostgreSQL database must be empty. The copy shows the
    /// source at one moment: writes to an embedded database wait until it ends, while those to PostgreSQL go on.
    ///
    /// After an error the directory is emptied again. After a crash, or if this future is dropped, it is refused as
    /// [`FolderError::UnfinishedCopy`]. Either way, a PostgreSQL database keeps what it got, and refuses to open.
    pub async fn copy_to(
        &self,
        destination: impl AsRef<Path>,
        choice: impl Into<BackendChoice>,
        progress: impl FnMut(CopyProgress) + Send,
    ) -> Result<(), FolderError> {
        let path = self.outside(destination.as_ref())?;
        let choice = choice.into();
        let (copy, lock) = blocking(&path, move |path| {
            vacant(path)?;
            Self::begin(path, &choice, Purpose::Copy)?.ok_or_else(|| FolderError::InUse(path.into()))
        })
        .await?;
        let copied = self.copy_database(&copy.storage(), progress).await;
        blocking(&path, move |path| {
            let backend = copy.backend();
            let copied = copied.and_then(|secrets| copy.storage().keyring.insert(&secrets));
            let copied = copied.map_err(FolderError::from).and_then(|()| copy.database.finish_copy());
            drop(copy);
            copied.inspect_err(|_| abandon(path, marker::COPYING))?;
            Ok(lock.publish(path, marker::COPYING, backend)?)
        })
        .await
    }

    /// Makes another folder on the same PostgreSQL database, for another server. Blocks.
    ///
    /// It gets this folder's connection settings, and only the secrets whose names start with `secret_prefix`.
    /// `destination` must be absent or an empty directory.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub fn share_with(&self, destination: impl AsRef<Path>, secret_prefix: &str) -> Result<(), FolderError> {
        match &self.database {
            Database::Embedded(_) => Err(FolderError::NotShareable(self.backend())),
            #[cfg(feature = "postgres")]
            Database::Postgres(store) => {
                let path = &self.outside(destination.as_ref())?;
                vacant(path)?;
                let lock = crate::folder::reserve(path, marker::COPYING)?;
                let lock = lock.ok_or_else(|| FolderError::InUse(path.into()))?;
                crate::postgres::save(&path.join(self.backend().entry()), store)
                    .and_then(|()| crate::keyring::FileKeyring::create(path, lock.clone()))
                    .and_then(|keyring| keyring.insert(&secrets(&*self.storage().keyring, secret_prefix)))
                    .inspect_err(|_| abandon(path, marker::COPYING))?;
                Ok(lock.publish(path, marker::COPYING, self.backend())?)
            }
        }
    }

    /// Copies the database as it is at one moment, and gives the secrets that go with that moment.
    async fn copy_database(&self, to: &Storage, progress: impl FnMut(CopyProgress)) -> Result<Secrets, StoreError> {
        let keyring = self.storage().keyring;
        match &self.database {
            Database::Embedded(store) => {
                let _paused = store.pause_writes().await;
                copy_storage(store, to, progress).await?;
                Ok(secrets(&*keyring, ""))
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(store) => {
                // A key rotation saves the new key, commits, and erases the old one, and it can run during the copy. So
                // the keyring is read both before and after the snapshot.
                let earlier = secrets(&*keyring, "");
                let snapshot = store.snapshot().await?;
                let kept = [secrets(&*keyring, ""), earlier].concat();
                copy_storage(&snapshot, to, progress).await.map(|()| kept)
            }
        }
    }

    /// The absolute path of a destination, unless it is within this folder.
    fn outside(&self, destination: &Path) -> Result<PathBuf, FolderError> {
        let path = absolute(destination)?;
        // Compare resolved paths. The destination may not exist yet, so resolve its nearest ancestor that does.
        let resolved = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        let source = self.path().canonicalize().map_err(failed(self.path()))?;
        if resolved.is_some_and(|resolved| resolved.starts_with(source)) {
            return Err(FolderError::InsideSource(path));
        }
        Ok(path)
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

async fn copy_storage(
    from: &(impl Store + State),
    to: &Storage,
    mut progress: impl FnMut(CopyProgress),
) -> Result<(), StoreError> {
    let heads = from.logs().await?;
    let epochs = to.store.claim(&heads.iter().map(|head| head.log.clone()).collect::<Vec<_>>()).await?;
    let mut done = CopyProgress { records: 0, total: heads.iter().map(|head| head.len).sum() };
    progress(done);
    for (head, epoch) in heads.iter().zip(epochs) {
        let copy = LogCopy { from, to: &*to.store, head, epoch };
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
    for (key, value) in from.scan(&[]).await? {
        to.state.compare_and_swap(&key, None, Some(&value)).await?;
    }
    Ok(())
}

type Secrets = Vec<(String, Zeroizing<[u8; 32]>)>;

fn secrets(keyring: &dyn Keyring, prefix: &str) -> Secrets {
    keyring.names(prefix).into_iter().filter_map(|name| keyring.get(&name).map(|secret| (name, secret))).collect()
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

    /// Asks for nodes of every height, since only the log layer knows which heights are stored.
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
