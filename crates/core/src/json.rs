//! JSON as every parser must agree on it: borrowed from the input, with repeated members refused.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::HopError;

pub(crate) type Members<'a> = [(Cow<'a, str>, Json<'a>)];

pub(crate) enum Json<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Flag(bool),
    List(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
    /// `null`, or a number that isn't a plainly written 64-bit integer. serde_json reads `-0` as a float.
    Other,
}

impl<'a> Json<'a> {
    /// Parses an object. No message quotes the input, which may hold a secret.
    pub(crate) fn object(bytes: &'a [u8], what: &str) -> Result<Self, HopError> {
        let text = std::str::from_utf8(bytes).map_err(|_| HopError::malformed(format!("the {what} isn't UTF-8")))?;
        match serde_json::from_str(text) {
            Ok(object @ Self::Object(_)) => Ok(object),
            Ok(_) => Err(HopError::malformed(format!("the {what} isn't a JSON object"))),
            Err(error) => {
                let cause = error.to_string().replace("at line 1 column", "at column");
                Err(HopError::malformed(format!("the {what} isn't valid JSON: {cause}")))
            }
        }
    }

    pub(crate) fn members(&self) -> Option<&Members<'a>> {
        match self {
            Self::Object(members) => Some(members),
            _ => None,
        }
    }

    pub(crate) fn member(&self, name: &str) -> Option<&Self> {
        self.members()?.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn list(&self) -> Option<&[Self]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }
}

fn has_repeats(members: &Members<'_>) -> bool {
    if members.len() <= 16 {
        return members.iter().enumerate().any(|(at, (key, _))| members[..at].iter().any(|(other, _)| other == key));
    }
    let mut keys: Vec<_> = members.iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

impl<'de> Deserialize<'de> for Json<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Json::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(i64::try_from(number).map_or(Json::Other, Json::Integer))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(Json::Other)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Json::Flag(flag))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Json::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose()).collect::<Result<_, _>>().map(Json::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(12);
        while let Some((Json::Text(key), value)) = map.next_entry()? {
            members.push((key, value));
        }
        if has_repeats(&members) {
            return Err(A::Error::custom("a member is repeated"));
        }
        Ok(Json::Object(members))
    }
}

/// Writes one of our own types as JSON.
pub(crate) fn to_string(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys, and no fallible field")
}
