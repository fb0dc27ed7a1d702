//! JSON that every parser reads the same way.

use std::collections::HashSet;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::CardError;
use crate::wire::json::without_bom;

/// The largest card that is read. Real ones have a few kilobytes.
const MAX_BYTES: usize = 4 << 20;

pub(super) fn parse(bytes: &[u8]) -> Result<Value, CardError> {
    if bytes.len() > MAX_BYTES {
        return Err(CardError::Malformed(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let bytes = without_bom(bytes);
    let value = serde_json::from_slice(bytes).map_err(|error| CardError::Malformed(error.to_string()))?;
    match serde_json::from_slice::<Unrepeated>(bytes) {
        Ok(Unrepeated) => Ok(value),
        Err(error) => Err(CardError::Ambiguous { line: error.line(), column: error.column() }),
    }
}

/// Any JSON in which no object repeats a key.
struct Unrepeated;

impl<'de> Deserialize<'de> for Unrepeated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Unrepeated {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = members.next_key::<String>()? {
            if !keys.insert(key) {
                return Err(de::Error::custom("repeated key"));
            }
            members.next_value::<Self>()?;
        }
        Ok(self)
    }
}
