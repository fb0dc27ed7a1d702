//! Digest and pseudonym keys on the instance's keyring.

use std::sync::Arc;

use foldhash::HashMap;
use hopseal_a2a::{Keys, Secret};
use hopseal_core::Hash;
use hopseal_store::Keyring;
use parking_lot::{Mutex, RwLock};

use crate::error::Error;

pub(crate) const VAULT_PREFIX: &str = "a2a/";
const TAG_BYTES: usize = 16;

/// A hash of a secret's real name.
type Tag = [u8; TAG_BYTES];

/// The instance's [`Keys`], for making a [`Redactor`](hopseal_a2a::Redactor).
///
/// New keys gather in memory, so that many share one sync. Call [`Instance::save_keys`](crate::Instance::save_keys)
/// before signing any event that was made with them.
// A keyring may keep the name of an erased secret, so stored names are random. A secret is found by its first half,
// which is a hash of its real name.
pub struct Vault {
    keyring: Arc<dyn Keyring>,
    known: RwLock<Secrets>,
    /// Held across a change on disk, so that a save can't bring an erased key back.
    disk: Mutex<()>,
}

#[derive(Default)]
struct Secrets {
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
        let saved =
            keyring.names(VAULT_PREFIX).into_iter().filter_map(|name| Some((tag_in(&*keyring.get(&name)?), name)));
        let known = Secrets { saved: saved.collect(), ..Secrets::default() };
        Self { keyring, known: known.into(), disk: Mutex::default() }
    }

    pub(crate) fn has_unsaved_keys(&self) -> bool {
        !self.known.read().unsaved.is_empty()
    }

    fn find(&self, known: &Secrets, tag: &Tag) -> Option<Secret> {
        known.unsaved.get(tag).cloned().or_else(|| self.keyring.get(known.saved.get(tag)?))
    }

    /// Blocks until every key made so far is on disk.
    pub(crate) fn save(&self) -> Result<(), Error> {
        let _disk = self.disk.lock();
        let named = |secret: &Secret| (format!("{VAULT_PREFIX}{:032x}", rand::random::<u128>()), secret.clone());
        let secrets: Vec<_> = self.known.read().unsaved.values().map(named).collect();
        self.keyring.insert(&secrets)?;
        let mut known = self.known.write();
        for (name, secret) in secrets {
            known.unsaved.remove(&tag_in(&secret));
            known.saved.insert(tag_in(&secret), name);
        }
        Ok(())
    }

    /// Blocks until the secret is gone from the disk.
    pub(crate) fn erase(&self, name: &str) -> Result<(), Error> {
        let _disk = self.disk.lock();
        let tag = tag_of(name);
        self.known.write().unsaved.remove(&tag);
        let saved_as = self.known.read().saved.get(&tag).cloned();
        if let Some(name) = saved_as {
            self.keyring.erase(&name)?;
        }
        self.known.write().saved.remove(&tag);
        Ok(())
    }
}

impl Keys for Vault {
    fn get(&self, name: &str) -> Option<Secret> {
        self.find(&self.known.read(), &tag_of(name))
    }

    fn get_or_insert(&self, name: &str, mut fresh: Secret) -> Secret {
        let mut known = self.known.write();
        let tag = tag_of(name);
        fresh[..TAG_BYTES].copy_from_slice(&tag);
        self.find(&known, &tag).unwrap_or_else(|| known.unsaved.entry(tag).or_insert(fresh).clone())
    }
}
