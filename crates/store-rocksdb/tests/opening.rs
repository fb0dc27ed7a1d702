//! What opening does to the files.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use hopseal_store::kv::{Change, Kv};
use hopseal_store_rocksdb::RocksDbKv;

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into(), fs::read(entry.path()).unwrap())).collect()
}

fn count(kv: &RocksDbKv) -> usize {
    let mut count = 0;
    let mut visit = |_: &[u8], _: &[u8]| {
        count += 1;
        ControlFlow::Continue(())
    };
    kv.view(&mut |view| view.scan(&[1][..]..&[2][..], &mut visit)).unwrap();
    count
}

#[test]
fn a_damaged_log_is_left_as_it_is_until_the_first_write() {
    let [live, killed] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let kv = RocksDbKv::create(live.path()).unwrap();
    (0..100).for_each(|nth| kv.write(vec![Change::Put(vec![1, nth], vec![nth; 2000])]).unwrap());
    for (name, mut bytes) in files(live.path()) {
        if name.extension().is_some_and(|extension| extension == "log") {
            bytes[100_000] ^= 1;
        }
        fs::write(killed.path().join(name), bytes).unwrap();
    }

    let before = files(killed.path());
    let found = count(&RocksDbKv::open(killed.path()).unwrap());
    assert!((1..100).contains(&found));
    assert!(files(killed.path()) == before);

    let kv = RocksDbKv::open(killed.path()).unwrap();
    assert!(RocksDbKv::open(killed.path()).is_err());
    kv.write(vec![Change::Put(vec![1, 200], Vec::new())]).unwrap();
    assert_eq!(count(&kv), found + 1);
}
