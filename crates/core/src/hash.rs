//! SHA-256 values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::HopError;

/// A SHA-256 value, written as 64 lower-case hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The SHA-256 of these parts, one after another.
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part)).finalize().into())
    }

    /// The first twelve digits, for people.
    pub fn short(&self) -> String {
        const_hex::encode(&self.0[..6])
    }
}

impl FromStr for Hash {
    type Err = HopError;

    fn from_str(text: &str) -> Result<Self, HopError> {
        // The decoder also takes capitals and a `0x`, which the format doesn't.
        let plain = text.len() == 64 && text.bytes().fold(true, |plain, byte| plain & !byte.is_ascii_uppercase());
        let bytes = const_hex::decode_to_array(text).ok().filter(|_| plain);
        bytes.map(Self).ok_or_else(|| HopError::malformed("a hash must be 64 lower-case hex digits"))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(const_hex::Buffer::<32>::new().format(&self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(const_hex::Buffer::<32>::new().format(&self.0))
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(Self)
        }
    }
}
