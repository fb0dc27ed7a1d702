//! The only way for text to get into an audit event.

mod keys;
mod principal;

use std::fmt;
use std::ops::Deref;

use hopseal_core::Event;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smol_str::SmolStr;

use self::keys::DigestKey;
pub use self::keys::{Keys, MemoryKeys, Opening, Secret, TenantKeys};
pub use self::principal::{Basis, Principal};
use crate::wire::Content;

const MAX_ID_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 64;
/// More digits than a date has could be a phone, card or account number.
const MAX_NAME_DIGITS: usize = 8;
const MIN_TOKEN_BYTES: usize = 16;
const DIGEST_TAG: &str = "digest:";

/// Text that may be stored: it came through a [`Redactor`], or out of a record.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Safe(SmolStr);

impl Safe {
    /// For text that is this crate's own, or that was checked against a grammar with no room for anything else.
    pub(crate) fn vetted(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn tagged(tag: &str, bytes: &[u8]) -> Self {
        Self::vetted(&[tag, &const_hex::encode(bytes)].concat())
    }
}

impl Deref for Safe {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Safe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// Turns one tenant's bodies, ids, names and principals into [`Safe`] text.
///
/// It is cheap to make and holds a copy of the digest key, so make one per request or batch: an erasure then takes
/// effect at once.
pub struct Redactor<'a> {
    keys: TenantKeys<'a>,
    digest_key: DigestKey,
}

impl<'a> Redactor<'a> {
    /// Makes the tenant's digest key if it has none.
    pub fn new(keys: &'a dyn Keys, tenant: &'a str) -> Self {
        let keys = TenantKeys::new(keys, tenant);
        Self { digest_key: keys.make_digest_key(), keys }
    }

    /// A keyed digest. Guessing a short body from it takes the tenant's key; see [`Opening`] for proving a match.
    pub fn digest(&self, body: &[u8]) -> Safe {
        self.digest_key.digest_of_hash(&Sha256::digest(body).into())
    }

    pub(crate) fn digest_content(&self, content: &Content<'_>) -> Safe {
        self.digest_key.digest_of_hash(&content.sha256())
    }

    /// An id for the digest key, which reveals nothing about the key.
    pub fn key_id(&self) -> Safe {
        self.digest_key.id()
    }

    /// An id as it is, or its digest if it is long or holds a credential, an address, a query or white space.
    pub fn id(&self, id: &str) -> Safe {
        self.keep_if(is_plain_id(id), id)
    }

    /// An agent's id, which its operator chose, as it is unless it holds a credential.
    pub fn agent(&self, id: &str) -> Safe {
        self.keep_if(true, id)
    }

    /// A name such as `refund` or `Flight plan` as it is; its digest if it could hold a person's name or number.
    pub fn name(&self, name: &str) -> Safe {
        let plain = name.len() <= MAX_NAME_BYTES
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-.:/".contains(&byte))
            && name.bytes().filter(u8::is_ascii_digit).count() <= MAX_NAME_DIGITS
            && !name.split(' ').skip(1).any(|word| word.starts_with(|first: char| first.is_ascii_uppercase()));
        self.keep_if(plain, name)
    }

    /// As [`name`](Self::name), but a file's name or path is always digested, since it often names the file's owner.
    pub(crate) fn artifact_name(&self, name: &str) -> Safe {
        if name.contains(['.', '/']) { self.digest(name.as_bytes()) } else { self.name(name) }
    }

    /// A URL as an agent's id, with a digest for each segment that could be a token. The origin if that is too long.
    pub(crate) fn place(&self, origin: &Safe, path: &[Safe]) -> Safe {
        let has_digit = |word: &str| word.contains(|c: char| c.is_ascii_digit());
        let may_be_token = |segment: &str| {
            let mut words = segment.split(|c: char| !c.is_ascii_alphanumeric());
            segment.bytes().filter(u8::is_ascii_digit).count() > MAX_NAME_DIGITS
                || words.any(|word| word.len() >= MIN_TOKEN_BYTES && has_digit(word))
        };
        let url = path.iter().fold(origin.to_string(), |url, segment| {
            url + "/" + &self.keep_if(segment.starts_with(DIGEST_TAG) || !may_be_token(segment), segment)
        });
        if Event::admits(&url) { Safe::vetted(&url) } else { origin.clone() }
    }

    /// A well-formed W3C `traceparent` as it is, and anything else as a digest.
    pub fn traceparent(&self, header: &str) -> Safe {
        let hex_len = |field: &str| if field.bytes().all(|byte| byte.is_ascii_hexdigit()) { field.len() } else { 0 };
        let header = header.trim().to_ascii_lowercase();
        self.keep_if(header.split('-').map(hex_len).eq([2, 32, 16, 2]), &header)
    }

    fn keep_if(&self, harmless: bool, text: &str) -> Safe {
        if harmless && Event::admits(text) { Safe::vetted(text) } else { self.digest(text.as_bytes()) }
    }
}

pub(crate) fn is_plain_id(id: &str) -> bool {
    let odd = |c: char| matches!(c, '@' | '?') || c.is_whitespace() || c.is_control();
    id.len() <= MAX_ID_BYTES && !id.contains(odd) && !id.contains("%40") && Event::admits(id)
}
