//! A backend that keeps nothing once it is dropped.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use parking_lot::RwLock;
use zeroize::Zeroizing;

use crate::kv::{Change, Kv, KvStore, Reader, View, Visitor};
use crate::{Keyring, MAX_NAME_LEN, Storage, StoreError};

impl Storage {
    /// An empty store and keyring in memory, for tests and trials.
    pub fn memory() -> Self {
        Self::new(KvStore::empty(MemoryKv::default()), MemoryKeyring::default())
    }
}

/// A [`Kv`] in memory. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryKv(Arc<RwLock<BTreeMap<Vec<u8>, Vec<u8>>>>);

impl MemoryKv {
    pub(crate) fn apply(&self, batch: Vec<Change>) {
        let mut map = self.0.write();
        for change in batch {
            match change {
                Change::Put(key, value) => {
                    map.insert(key, value);
                }
                Change::Remove(key) => {
                    map.remove(&key);
                }
                Change::Clear(keys) => map.extract_if(keys, |_, _| true).for_each(drop),
            }
        }
    }
}

impl Kv for MemoryKv {
    fn place(&self) -> &str {
        "memory"
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        reader(&*self.0.read())
    }

    fn write(&self, batch: Vec<Change>) -> Result<(), StoreError> {
        self.apply(batch);
        Ok(())
    }

    fn sync(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

impl View for BTreeMap<Vec<u8>, Vec<u8>> {
    fn scan(&self, keys: Range<&[u8]>, visit: Visitor<'_>) -> Result<(), StoreError> {
        let mut entries = self.range::<[u8], _>((Bound::Included(keys.start), Bound::Excluded(keys.end)));
        let _ = entries.try_for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}

/// A [`Keyring`] in memory. Clones share their secrets.
#[derive(Clone, Default)]
pub struct MemoryKeyring(Arc<RwLock<BTreeMap<String, Secret>>>);

/// Boxed, because a B-tree leaves copies of its values behind when it moves them.
type Secret = Box<Zeroizing<[u8; 32]>>;

impl Keyring for MemoryKeyring {
    fn get(&self, name: &str) -> Option<Zeroizing<[u8; 32]>> {
        self.0.read().get(name).map(|secret| (**secret).clone())
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        let secrets = self.0.read();
        let from = secrets.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map(|(name, _)| name).take_while(|name| name.starts_with(prefix)).cloned().collect()
    }

    fn insert(&self, secrets: &[(String, Zeroizing<[u8; 32]>)]) -> Result<(), StoreError> {
        if secrets.iter().any(|(name, _)| name.len() > MAX_NAME_LEN) {
            return Err(StoreError::Invalid(format!("a secret's name is over {MAX_NAME_LEN} bytes")));
        }
        let mut known = self.0.write();
        for (name, secret) in secrets {
            known.entry(name.clone()).or_insert_with(|| Box::new(secret.clone()));
        }
        Ok(())
    }

    fn erase(&self, name: &str) -> Result<bool, StoreError> {
        Ok(self.0.write().remove(name).is_some())
    }
}
