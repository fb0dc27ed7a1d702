//! Digest and pseudonym keys on the instance's keyring.

use std::sync::Arc;

use foldhash::HashMap;
use hopseal_a2a::{Keys, Secret};
use hopseal_core::Hash;
use hopseal_store::Keyring;
use parking_lot::{Mutex, RwLock};

use crate::pipeline::blocking;
use crate::{Error, Instance};

pub(super) const PREFIX: &str = "a2a/";
const TAG_BYTES: usize = 16;

/// Stands for a secret's real name.
type Tag = [u8; TAG_BYTES];

/// The instance's [`Keys`], for making a [`Redactor`](hopseal_a2a::Redactor).
///
/// New keys gather in memory, so that many share one sync. Call [`Instance::save_keys`] before signing any event that
/// was made with them.
// A keyring may keep an erased secret's name, so those are random. Half of each secret is the tag by which it is found.
pub struct Vault {
    keyring: Arc<dyn Keyring>,
    filed: RwLock<Filed>,
    /// Held across a change on disk, so that a save can't bring an erased key back.
    disk: Mutex<()>,
}

#[derive(Default)]
struct Filed {
    saved: HashMap<Tag, String>,
    unsaved: HashMap<Tag, Secret>,
}

fn tag_in(bytes: &[u8; 32]) -> Tag {
    std::array::from_fn(|position| bytes[position])
}

fn tag_of(name: &str) -> Tag {
    tag_in(&Hash::of(&[name.as_bytes()]).0)
}

impl Vault {
    pub(crate) fn open(keyring: Arc<dyn Keyring>) -> Self {
        let saved = keyring.names(PREFIX).into_iter().filter_map(|name| Some((tag_in(&*keyring.get(&name)?), name)));
        let filed = Filed { saved: saved.collect(), ..Filed::default() };
        Self { keyring, filed: filed.into(), disk: Mutex::default() }
    }

    fn find(&self, filed: &Filed, tag: &Tag) -> Option<Secret> {
        filed.unsaved.get(tag).cloned().or_else(|| self.keyring.get(filed.saved.get(tag)?))
    }

    /// Blocks until every key made so far is on disk.
    pub(super) fn save(&self) -> Result<(), Error> {
        let _disk = self.disk.lock();
        let named = |secret: &Secret| (format!("{PREFIX}{:032x}", rand::random::<u128>()), secret.clone());
        let secrets: Vec<_> = self.filed.read().unsaved.values().map(named).collect();
        self.keyring.insert(&secrets)?;
        let mut filed = self.filed.write();
        for (name, secret) in secrets {
            filed.unsaved.remove(&tag_in(&secret));
            filed.saved.insert(tag_in(&secret), name);
        }
        Ok(())
    }

    /// Blocks until the secret is gone from the disk.
    pub(super) fn erase(&self, name: &str) -> Result<(), Error> {
        let (_disk, tag) = (self.disk.lock(), tag_of(name));
        self.filed.write().unsaved.remove(&tag);
        let saved_as = self.filed.read().saved.get(&tag).cloned();
        saved_as.map(|name| self.keyring.erase(&name)).transpose()?;
        self.filed.write().saved.remove(&tag);
        Ok(())
    }
}

impl Keys for Vault {
    fn get(&self, name: &str) -> Option<Secret> {
        self.find(&self.filed.read(), &tag_of(name))
    }

    fn get_or_insert(&self, name: &str, mut fresh: Secret) -> Secret {
        let (mut filed, tag) = (self.filed.write(), tag_of(name));
        fresh[..TAG_BYTES].copy_from_slice(&tag);
        self.find(&filed, &tag).unwrap_or_else(|| filed.unsaved.entry(tag).or_insert(fresh).clone())
    }
}

impl Instance {
    /// The keys behind digests and pseudonyms, for a proxy that runs an observer of its own.
    pub fn vault(&self) -> &Vault {
        self.shared().vault()
    }

    /// Returns once every key that the [`Vault`] has made is on disk. It costs nothing if there is no new one.
    pub async fn save_keys(&self) -> Result<(), Error> {
        if self.vault().filed.read().unsaved.is_empty() {
            return Ok(());
        }
        self.take_custody().await?;
        let instance = self.clone();
        match blocking(move || instance.vault().save()).await? {
            // The disk has failed, which the instance's health has to show.
            Err(error) if error.is_transient() && !self.is_shared() => Err(self.shared().stop(error)),
            saved => saved,
        }
    }
}
