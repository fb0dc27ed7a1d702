//! JSON that every parser reads the same way, as a tree of bounded size.

use std::cell::Cell;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StrictError {
    #[error("a key is repeated at line {line} column {column}")]
    RepeatedKey { line: usize, column: usize },
    #[error("it has more than {0} JSON values")]
    TooManyValues(usize),
    #[error(transparent)]
    Syntax(serde_json::Error),
}

/// Refuses a repeated key, and more than `max_values` values: one takes as little as 2 bytes to send, and up to 700 in
/// a tree.
///
/// `Value`'s own parser isn't used: it keeps the last of two equal keys, and reads an object with one of `serde_json`'s
/// private keys as different JSON.
pub(crate) fn parse(bytes: &[u8], max_values: usize) -> Result<Value, StrictError> {
    let values = Cell::new(0);
    let mut input = serde_json::Deserializer::from_slice(bytes);
    let parsed = Builder { values: &values, max_values }.deserialize(&mut input);
    parsed.and_then(|value| input.end().map(|()| value)).map_err(|error| {
        if values.get() > max_values {
            StrictError::TooManyValues(max_values)
        } else if error.is_data() {
            StrictError::RepeatedKey { line: error.line(), column: error.column() }
        } else {
            StrictError::Syntax(error)
        }
    })
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    /// How many have begun.
    values: &'a Cell<usize>,
    max_values: usize,
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.values.update(|count| count + 1);
        if self.values.get() > self.max_values {
            return Err(de::Error::custom("too many values"));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($scalar:ty)),*) => {
        $(fn $visit<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        })*
    };
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if object.contains_key(&key) {
                return Err(de::Error::custom("a key is repeated"));
            }
            object.insert(key, members.next_value_seed(self)?);
        }
        Ok(object.into())
    }
}
