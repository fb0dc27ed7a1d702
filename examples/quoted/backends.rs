use std::path::Path;

use hopseal_store::kv::KvStore;
use hopseal_store::{MemoryKeyring, Storage};
use hopseal_store_redb::RedbKv;

fn open() -> crate::Result {
    use hopseal_backends::{Backend, DataFolder};

    let folder = DataFolder::open_or_create("hopseal-data", Some(Backend::Redb))?;
    let storage = folder.storage();
    Ok(())
}

/// Stands for the reader's own database.
struct MyKv;

impl MyKv {
    fn open(folder: &Path) -> RedbKv {
        let file = folder.join("kv");
        if file.exists() { RedbKv::open(&file) } else { RedbKv::create(&file) }.expect("the folder is the test's own")
    }
}

hopseal_store::conformance_tests!({
    let (dir, keyring) = (tempfile::tempdir().unwrap(), MemoryKeyring::default());
    async move || Storage::new(KvStore::open(MyKv::open(dir.path())).unwrap(), keyring.clone())
});
