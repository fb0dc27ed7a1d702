//! Data folders on real disks, with each backend that is compiled in.

#![cfg(any(feature = "redb", feature = "rocksdb", feature = "sled"))]
#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod copy;
mod crash;
mod damage;
mod keyring;
mod opening;
#[cfg(feature = "postgres")]
mod postgres;
mod space;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hopseal_backends::{Backend, DataFolder, FolderError};
use hopseal_store::conformance::Model;
use hopseal_store::{Append, Block, LogId, Storage, StoreError};

macro_rules! conforms {
    ($($feature:literal $module:ident $backend:ident),+) => {$(
        #[cfg(feature = $feature)]
        mod $module {
            hopseal_store::conformance_tests!({
                let dir = tempfile::tempdir().unwrap();
                async move || super::create(dir.path(), super::Backend::$backend).storage()
            });
        }
    )+};
}

conforms!("redb" redb Redb, "rocksdb" rocksdb RocksDb, "sled" sled Sled);

fn backends() -> impl Iterator<Item = Backend> {
    Backend::ALL.into_iter().filter(|backend| backend.is_compiled_in())
}

fn create(path: &Path, backend: Backend) -> DataFolder {
    DataFolder::open_or_create(path, Some(backend)).unwrap()
}

async fn fill(storage: &Storage, model: &mut Model, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        model.step(storage, seed).await.unwrap();
    }
}

fn block(number: u64, len: usize) -> Block {
    Block { first: number * 64, count: 64, bytes: vec![number as u8; len] }
}

/// Adds `count` blocks of the size that ingest writes to the folder's only log, in one commit.
async fn append_blocks(storage: &Storage, count: u64) -> Result<(), StoreError> {
    let log = LogId::new("bulk");
    let epoch = storage.store.claim(std::slice::from_ref(&log)).await?[0];
    let expected_len = storage.store.logs().await?[0].len;
    let blocks = (0..count).map(|number| block(expected_len / 64 + number, 17_400)).collect();
    storage.store.append(vec![Append { log, epoch, expected_len, blocks, nodes: vec![], checkpoint: vec![1] }]).await
}

/// Every file below `dir`, with its contents.
fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

fn is_damage<T>(outcome: &Result<T, FolderError>) -> bool {
    matches!(outcome, Err(FolderError::Store(StoreError::Damaged { .. })))
}
