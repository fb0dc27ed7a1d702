//! The erasable secrets behind digests and pseudonyms.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::{DIGEST_TAG, Safe};

/// One key.
pub type Secret = Zeroizing<[u8; 32]>;

/// Named secrets that can be erased one by one. The names that this crate uses hold no personal data.
///
/// An erased secret's name must go with it, or it would show that a given person was once known.
pub trait Keys: Send + Sync {
    /// The secret of this name, if there is one.
    fn get(&self, name: &str) -> Option<Secret>;

    /// The secret of this name, which is made from the random bytes `fresh` if there is none.
    ///
    /// This needn't wait for a disk, but the secret must be there before any event made since is stored.
    fn get_or_insert(&self, name: &str, fresh: Secret) -> Secret;
}

/// Keys that last as long as the process.
#[derive(Default)]
pub struct MemoryKeys(Mutex<HashMap<String, Secret>>);

impl MemoryKeys {
    /// Erases a secret, and says whether there was one.
    pub fn erase(&self, name: &str) -> bool {
        self.secrets().remove(name).is_some()
    }

    /// The secrets' names.
    pub fn names(&self) -> Vec<String> {
        self.secrets().keys().cloned().collect()
    }

    fn secrets(&self) -> MutexGuard<'_, HashMap<String, Secret>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Keys for MemoryKeys {
    fn get(&self, name: &str) -> Option<Secret> {
        self.secrets().get(name).cloned()
    }

    fn get_or_insert(&self, name: &str, fresh: Secret) -> Secret {
        self.secrets().entry(name.to_owned()).or_insert(fresh).clone()
    }
}

/// One tenant's keys, for searching, proving and erasing. Nothing here makes a key.
///
/// A principal's key is filed under a keyed hash of their name, which appears in no record. Their pseudonym comes
/// from that key alone, so once it is erased no remaining secret leads from the name to the pseudonym.
#[derive(Clone, Copy)]
pub struct TenantKeys<'a> {
    keys: &'a dyn Keys,
    tenant: &'a str,
}

impl<'a> TenantKeys<'a> {
    /// The keys of `tenant`.
    pub fn new(keys: &'a dyn Keys, tenant: &'a str) -> Self {
        Self { keys, tenant }
    }

    /// The name of the key to erase so that no body can be matched with this tenant's digests.
    pub fn digest_key_name(&self) -> String {
        format!("a2a/digest/{}", self.tenant)
    }

    /// The name of the key to erase so that `principal` can't be tied to their pseudonym, if they have one.
    pub fn principal_key_name(&self, principal: &str) -> Option<String> {
        let name = filed_under(&self.keys.get(&self.filing_key_name())?, principal);
        self.keys.get(&name).map(|_| name)
    }

    /// The pseudonym that records hold for `principal`.
    pub fn pseudonym(&self, principal: &str) -> Option<Safe> {
        Some(pseudonym(&self.keys.get(&self.principal_key_name(principal)?)?))
    }

    /// The [`Opening`] that proves the digest of `body`. `None` if the digest key is erased or was never made.
    pub fn opening(&self, body: &[u8]) -> Option<Opening> {
        self.opening_of_hash(&Sha256::digest(body).into())
    }

    /// As [`opening`](Self::opening), from the body's SHA-256.
    pub fn opening_of_hash(&self, hash: &[u8; 32]) -> Option<Opening> {
        Some(DigestKey::new(&self.keys.get(&self.digest_key_name())?).opening(hash))
    }

    /// The digest that records hold in place of `id`, if it is one that can't be stored as it is.
    pub fn hidden_id(&self, id: &str) -> Option<Safe> {
        let id = (!super::is_plain_id(id)).then_some(id.as_bytes())?;
        Some(self.opening(id)?.digest(id))
    }

    /// What records hold as the principal of a credential that names nobody, such as an API key.
    pub fn fingerprint(&self, credential: &str) -> Option<Safe> {
        Some(fingerprint(&DigestKey::new(&self.keys.get(&self.digest_key_name())?), credential))
    }

    pub(super) fn make_digest_key(&self) -> DigestKey {
        DigestKey::new(&self.make(&self.digest_key_name()))
    }

    pub(super) fn make_principal_key(&self, principal: &str) -> Secret {
        self.make(&filed_under(&self.make(&self.filing_key_name()), principal))
    }

    fn filing_key_name(&self) -> String {
        format!("a2a/filing/{}", self.tenant)
    }

    fn make(&self, name: &str) -> Secret {
        self.keys.get(name).unwrap_or_else(|| self.keys.get_or_insert(name, Zeroizing::new(rand::random())))
    }
}

/// Lets anyone who holds one body check it against its digest, and tells them nothing about any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening([u8; 32]);

impl Opening {
    /// The digest that `body` has under this opening: SHA-256 of the opening and the SHA-256 of the body.
    pub fn digest(&self, body: &[u8]) -> Safe {
        self.digest_of_hash(&Sha256::digest(body).into())
    }

    /// As [`digest`](Self::digest), from the body's SHA-256.
    pub fn digest_of_hash(&self, hash: &[u8; 32]) -> Safe {
        Safe::tagged(DIGEST_TAG, &Sha256::new().chain_update(self.0).chain_update(hash).finalize())
    }
}

impl From<[u8; 32]> for Opening {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&const_hex::encode(self.0))
    }
}

impl FromStr for Opening {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const_hex::decode_to_array(text).map(Self).map_err(|_| "an opening is 64 hex digits")
    }
}

#[derive(Clone)]
pub(super) struct DigestKey(Hmac<Sha256>);

impl DigestKey {
    pub(super) fn new(secret: &Secret) -> Self {
        // HMAC pads a short key with zeros, and a key of the block's length needs no fallible constructor.
        let mut block = Zeroizing::new([0; 64]);
        block[..32].copy_from_slice(&**secret);
        Self(Hmac::new((&*block).into()))
    }

    pub(super) fn digest_of_hash(&self, hash: &[u8; 32]) -> Safe {
        self.opening(hash).digest_of_hash(hash)
    }

    pub(super) fn id(&self) -> Safe {
        Safe::tagged("", &self.mac(b"key id", b"")[..8])
    }

    fn opening(&self, hash: &[u8; 32]) -> Opening {
        Opening(self.mac(b"opening:", hash))
    }

    fn mac(&self, purpose: &[u8], data: &[u8]) -> [u8; 32] {
        self.0.clone().chain_update(purpose).chain_update(data).finalize().into_bytes().into()
    }
}

pub(super) fn pseudonym(principal_key: &Secret) -> Safe {
    Safe::tagged("pseudonym:", &DigestKey::new(principal_key).mac(b"pseudonym", b"")[..16])
}

pub(super) fn fingerprint(key: &DigestKey, credential: &str) -> Safe {
    Safe::tagged("credential:", &key.mac(b"credential:", credential.as_bytes())[..16])
}

fn filed_under(filing_key: &Secret, principal: &str) -> String {
    // One mailbox is spelled in many cases, and an erasure must reach them all.
    let principal = if principal.contains('@') { principal.to_lowercase() } else { principal.to_owned() };
    let tag = DigestKey::new(filing_key).mac(b"principal:", principal.as_bytes());
    format!("a2a/principal/{}", const_hex::encode(&tag[..16]))
}
