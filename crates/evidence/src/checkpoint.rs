//! Signed tree heads, as C2SP `tlog-checkpoint` defines them.

use base64_simd::STANDARD as BASE64;
use hopseal_core::{Hash, Tenant};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;

use crate::{NoteError, NoteSigner, VerifierKey, note};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An instance's statement of what one of its logs holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Checkpoint {
    /// Which log; see [`Checkpoint::origin`].
    pub origin: String,
    /// How many records.
    pub size: u64,
    /// The Merkle root over them.
    pub root: Hash,
}

impl Checkpoint {
    /// The size limit of a signed checkpoint that a peer sends, so that two of them fit in a record.
    pub const MAX_BYTES: usize = 8192;

    /// The origin line of a tenant's log, or of the instance's own.
    pub fn origin(key: &VerifierKey, tenant: Option<&Tenant>) -> String {
        match tenant {
            Some(tenant) => format!("{}/tenant/{}", key.name(), utf8_percent_encode(tenant.as_str(), RESERVED)),
            None => key.name().to_owned(),
        }
    }

    /// The tenant whose log it is of, if that is a log of this key's instance.
    pub fn tenant(&self, key: &VerifierKey) -> Option<Tenant> {
        let encoded = self.origin.strip_prefix(key.name())?.strip_prefix("/tenant/")?;
        let tenant = percent_decode_str(encoded).decode_utf8().ok()?.parse().ok()?;
        (Self::origin(key, Some(&tenant)) == self.origin).then_some(tenant)
    }

    /// The signed note.
    pub fn sign(&self, signer: &NoteSigner) -> String {
        signer.sign(&format!("{}\n{}\n{}\n", self.origin, self.size, BASE64.encode_to_string(self.root.0)))
    }

    /// Reads a signed note, if one of `keys` signed it.
    pub fn open(signed: &str, keys: &[VerifierKey]) -> Result<Self, NoteError> {
        Self::from_text(note::open(signed, keys)?)
    }

    /// What a signed note claims, whoever signed it.
    pub fn claimed_by(signed: &str) -> Result<Self, NoteError> {
        Self::from_text(note::split(signed)?.0)
    }

    fn from_text(text: &str) -> Result<Self, NoteError> {
        let mut lines = text.split('\n');
        let mut parse = || {
            let origin = lines.next().filter(|origin| !origin.is_empty())?.to_owned();
            let size = lines.next().and_then(size_in)?;
            Some(Self { origin, size, root: hash_in(lines.next()?)? })
        };
        match parse() {
            Some(checkpoint) if !text.contains("\n\n") => Ok(checkpoint),
            _ if text.contains(" \n") || text.lines().any(str::is_empty) => Err(NoteError::Syntax(
                "it has blank lines, or spaces at the end of a line, that weren't signed; take them out",
            )),
            _ => Err(NoteError::Syntax("it doesn't start with an origin, a size and a root hash")),
        }
    }
}

/// A tree's size in decimal, with no sign and no leading zero.
pub(crate) fn size_in(line: &str) -> Option<u64> {
    line.parse().ok().filter(|size: &u64| size.to_string() == line)
}

/// A hash in base64.
pub(crate) fn hash_in(line: &str) -> Option<Hash> {
    BASE64.decode_to_vec(line).ok()?.try_into().ok().map(Hash)
}
