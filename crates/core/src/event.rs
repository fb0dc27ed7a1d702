//! What a hop says happened.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

use crate::HopError;
use crate::json::{Json, Members};
use crate::sensitive::holds_credential;

/// The largest integer that every JSON parser reads exactly.
pub(crate) const MAX_INTEGER: i64 = (1 << 53) - 1;
const MAX_MEMBERS: usize = 32;
const MAX_KEY_BYTES: usize = 64;
const MAX_TEXT_BYTES: usize = 512;

/// A flat object of short values, with a `type`. Its limits are checked when it is signed.
///
/// ```
/// # use hopseal_core::Event;
/// let event = Event::new("transition").with("task_id", "t-1").with("to", "TASK_STATE_WORKING");
/// assert_eq!(event.text("task_id"), Some("t-1"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Event(BTreeMap<SmolStr, Value>);

/// One value of an [`Event`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an event value must be a string, an integer or a boolean")]
pub enum Value {
    /// At most 512 bytes.
    Text(String),
    /// Within ±(2^53−1).
    Integer(i64),
    /// True or false.
    Flag(bool),
}

impl Event {
    /// An event of this `type`.
    pub fn new(kind: &str) -> Self {
        Self(BTreeMap::new()).with("type", kind)
    }

    /// Adds or replaces a member.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    /// The event's `type`.
    pub fn kind(&self) -> &str {
        self.text("type").unwrap_or_default()
    }

    /// A member of any type.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// A member that is a string.
    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Every member, in order of key.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Whether `text` may be a value: short enough, and free of credentials. A recorder digests what isn't.
    pub fn admits(text: &str) -> bool {
        text.len() <= MAX_TEXT_BYTES && !holds_credential(text)
    }

    /// Reads an event that passed [`check`].
    pub(crate) fn from_checked(members: &Members<'_>) -> Self {
        let value = |json: &Json<'_>| match json {
            Json::Text(text) => Some(Value::Text(text.to_string())),
            Json::Integer(number) => Some(Value::Integer(*number)),
            Json::Flag(flag) => Some(Value::Flag(*flag)),
            _ => None,
        };
        Self(members.iter().filter_map(|(key, json)| Some((key.as_ref().into(), value(json)?))).collect())
    }
}

impl<'de> Deserialize<'de> for Event {
    /// Refuses a repeated member, since parsers differ on which of the two counts.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(EventVisitor)
    }
}

struct EventVisitor;

impl<'de> Visitor<'de> for EventVisitor {
    type Value = Event;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Event, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((key, value)) = map.next_entry()? {
            if members.insert(key, value).is_some() {
                return Err(A::Error::custom("a member is repeated"));
            }
        }
        Ok(Event(members))
    }
}

/// Applies the rules for an event. A malformed event is reported as that, even if it also holds a credential.
pub(crate) fn check(event: &Json<'_>) -> Result<(), HopError> {
    let members = event.members().ok_or_else(|| HopError::malformed("`event` must be an object"))?;
    if members.len() > MAX_MEMBERS {
        return Err(HopError::malformed(format!("`event` has more than {MAX_MEMBERS} members")));
    }
    if event.member("type").and_then(Json::text).is_none() {
        return Err(HopError::malformed("`event` needs a `type` that is a string"));
    }
    let mut sensitive = None;
    for (key, value) in members {
        if !is_key(key) {
            return Err(HopError::malformed("a key of `event` doesn't match [a-z][a-z0-9_.]{0,63}"));
        }
        match value {
            Json::Text(text) if text.len() > MAX_TEXT_BYTES => {
                return Err(HopError::malformed(format!(
                    "`event.{key}` is longer than {MAX_TEXT_BYTES} bytes; record a digest of it"
                )));
            }
            Json::Text(text) if holds_credential(text) => sensitive = Some(key),
            Json::Text(_) | Json::Flag(_) => {}
            Json::Integer(number) if (-MAX_INTEGER..=MAX_INTEGER).contains(number) => {}
            _ => {
                return Err(HopError::malformed(format!(
                    "`event.{key}` must be a string, a boolean or a plainly written integer within ±(2^53−1)"
                )));
            }
        }
    }
    sensitive.map_or(Ok(()), |key| Err(HopError::SensitiveContent { key: key.to_string() }))
}

pub(crate) fn is_key(key: &str) -> bool {
    key.len() <= MAX_KEY_BYTES
        && key.starts_with(|first: char| first.is_ascii_lowercase())
        && key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'.'))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

#[cfg(test)]
mod tests {
    use super::Event;

    #[test]
    fn a_repeated_member_is_refused() {
        assert_eq!(serde_json::from_str::<Event>(r#"{"n":1,"type":"a"}"#).unwrap(), Event::new("a").with("n", 1));
        let error = serde_json::from_str::<Event>(r#"{"type":"a","n":1,"type":"b"}"#).unwrap_err();
        assert!(error.to_string().starts_with("a member is repeated"), "{error}");
    }
}
