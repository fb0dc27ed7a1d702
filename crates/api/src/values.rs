//! Values that many requests have.

use std::borrow::Cow;
use std::fmt;

use hopseal_core::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How many items a page may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "usize")]
pub struct Limit(usize);

impl Limit {
    /// The largest page.
    pub const MAX: Self = Self(1000);

    /// The number.
    pub fn get(self) -> usize {
        self.0
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<usize> for Limit {
    type Error = String;

    fn try_from(limit: usize) -> Result<Self, String> {
        if (1..=Self::MAX.0).contains(&limit) {
            Ok(Self(limit))
        } else {
            Err(format!("the limit must be from 1 to {}", Self::MAX.0))
        }
    }
}

impl JsonSchema for Limit {
    fn schema_name() -> Cow<'static, str> {
        "Limit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": 1, "maximum": Self::MAX.0})
    }
}

/// For `#[serde(with)]`: an optional time in a request, given as RFC 3339, a date, or milliseconds since 1970.
pub(crate) struct AnyTime;

impl AnyTime {
    pub(crate) fn serialize<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
        time.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl Visitor<'_> for AnyTime {
    type Value = Option<Timestamp>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time as RFC 3339, a date, or milliseconds since 1970")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Self::Value, E> {
        Ok(Some(Timestamp::from_millis(millis)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        match text.parse() {
            Ok(millis) => self.visit_u64(millis),
            Err(_) => text.parse().map(Some).map_err(E::custom),
        }
    }
}

impl JsonSchema for AnyTime {
    fn schema_name() -> Cow<'static, str> {
        "AnyTime".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer", "null"], "examples": ["2027-01-31T09:00:00Z", "2027-01-31"]})
    }
}

/// For `#[serde(skip_serializing_if)]`.
pub(crate) fn is_false(flag: &bool) -> bool {
    !flag
}
