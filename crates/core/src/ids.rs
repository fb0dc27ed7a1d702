//! Names that are valid by construction, and cheap to clone.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::HopError;

/// Gives a validated string type its conversions, from an inherent `validate`.
macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = HopError;

            fn from_str(text: &str) -> Result<Self, HopError> {
                Self::validate(text).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = SmolStr::deserialize(deserializer)?;
                Self::validate(&text).map(|()| Self(text)).map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use text_type;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $what:literal, $bytes:expr) => {
        text_type!($(#[$doc])* $name);

        impl $name {
            fn validate(text: &str) -> Result<(), HopError> {
                validate_id(text, $what, $bytes)
            }
        }
    };
}

id_type!(
    /// An agent's id, such as its URL: 1 to 256 bytes, compared byte for byte.
    AgentId, "an agent id", 1..=256
);
id_type!(
    /// The owner of a trail: 1 to 128 bytes.
    Tenant, "a tenant", 1..=128
);
id_type!(
    /// A key's name among one agent's keys.
    KeyId, "a key id", 0..=crate::Hop::MAX_BYTES
);
id_type!(
    /// Who handed something to an instance, such as a queue, a peer or an operator: 1 to 256 bytes.
    Submitter, "a submitter", 1..=256
);

impl Tenant {
    pub(crate) const WILDCARD: Self = Self(SmolStr::new_inline("*"));
}

impl Submitter {
    /// The instance itself, acting on its own clock or on its configuration.
    pub const INSTANCE: Self = Self(SmolStr::new_inline("instance"));
}

fn validate_id(text: &str, what: &str, bytes: std::ops::RangeInclusive<usize>) -> Result<(), HopError> {
    if !bytes.contains(&text.len()) {
        return Err(HopError::malformed(format!("{what} must have {} to {} bytes", bytes.start(), bytes.end())));
    }
    // A fast path: this fold is vectorised, and nearly every id is printable ASCII.
    let is_printable_ascii = text.bytes().fold(true, |so_far, byte| so_far & matches!(byte, b' '..=b'~'));
    if !is_printable_ascii && text.chars().any(char::is_control) {
        return Err(HopError::malformed(format!("{what} must hold no control characters")));
    }
    Ok(())
}
