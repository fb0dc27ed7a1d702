//! JSON read one level at a time, so that a member of the wrong type costs only that member.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default)]
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(without_bom(bytes)).ok()
    }

    pub(crate) fn from_raw(raw: &'a RawValue) -> Option<Self> {
        serde_json::from_str(raw.get()).ok()
    }

    /// As the SDKs do, this also takes a name's snake_case form, the last of a repeated member, and `null` for absent.
    pub(crate) fn raw(&self, name: &str) -> Option<&'a RawValue> {
        let (_, raw) = self.0.iter().rfind(|(key, _)| key == name || is_snake_case_of(key, name))?;
        (raw.get() != "null").then_some(raw)
    }

    pub(crate) fn object(&self, name: &str) -> Option<Self> {
        Self::from_raw(self.raw(name)?)
    }

    /// A string that isn't empty, which is ProtoJSON's way to say absent.
    pub(crate) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.raw(name)?).filter(|text| !text.is_empty())
    }

    /// A string, or a number as it was written.
    pub(crate) fn scalar(&self, name: &str) -> Option<Cow<'a, str>> {
        let number = self.raw(name)?.get();
        self.text(name).or_else(|| number.starts_with(|c: char| c.is_ascii_digit()).then_some(number.into()))
    }

    pub(crate) fn list(&self, name: &str) -> Vec<&'a RawValue> {
        self.parsed(name).unwrap_or_default()
    }

    pub(crate) fn objects(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.list(name).into_iter().filter_map(Self::from_raw)
    }

    pub(crate) fn parsed<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &'a RawValue> {
        self.0.iter().map(|(_, raw)| *raw)
    }
}

pub(crate) fn text(raw: &RawValue) -> Option<Cow<'_, str>> {
    serde_json::from_str(raw.get()).ok().map(|Text(text)| text)
}

fn is_snake_case_of(key: &str, name: &str) -> bool {
    let snake = name
        .bytes()
        .flat_map(|byte| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]));
    key.len() > name.len() && key.bytes().eq(snake)
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(8);
                while let Some((Text(key), raw)) = map.next_entry()? {
                    members.push((key, raw));
                }
                Ok(Object(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}
