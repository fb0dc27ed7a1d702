//! JSON that is read one level at a time, so that a member of the wrong type doesn't make the rest unreadable.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// Bounds memory: an item may be two bytes on the wire, and takes tens of bytes once parsed.
const MAX_ITEMS: usize = 1 << 18;

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// One value as it was sent.
///
/// `serde_json`'s `RawValue` refuses a value with a certain key anywhere inside. A caller could put that key in its
/// metadata, and so keep its request, and every reply that repeats it, from being read.
#[derive(Clone, Copy)]
pub(crate) struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = str::from_utf8(without_bom(bytes)).ok()?;
        Self::take(&mut rest).filter(|_| rest.trim_ascii().is_empty())
    }

    fn take(rest: &mut &'a str) -> Option<Self> {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let raw;
        (raw, *rest) = rest.split_at(values.byte_offset());
        Some(Self(raw.trim_ascii_start()))
    }

    pub(crate) fn get(self) -> &'a str {
        self.0
    }

    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') { serde_json::from_str(self.0).ok().map(Cow::Owned) } else { Some(inner.into()) }
    }

    pub(crate) fn list(self) -> Option<Vec<Self>> {
        items(self.0, ['[', ']'], Self::take)
    }
}

/// Parses each item of a list or an object with `each`. `None` if there are too many items.
fn items<'a, T>(text: &'a str, [open, close]: [char; 2], each: impl Fn(&mut &'a str) -> Option<T>) -> Option<Vec<T>> {
    let mut rest = text.trim_ascii().strip_prefix(open)?.strip_suffix(close)?;
    let mut items = Vec::new();
    while !rest.trim_ascii_start().is_empty() {
        if items.len() == MAX_ITEMS {
            return None;
        }
        if !items.is_empty() {
            rest = rest.trim_ascii_start().strip_prefix(',')?;
        }
        items.push(each(&mut rest)?);
    }
    Some(items)
}

#[derive(Default)]
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, Raw<'a>)>);

impl<'a> Object<'a> {
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        Self::from_text(str::from_utf8(without_bom(bytes)).ok()?)
    }

    pub(crate) fn from_raw(raw: Raw<'a>) -> Option<Self> {
        Self::from_text(raw.0)
    }

    fn from_text(text: &'a str) -> Option<Self> {
        let member = |rest: &mut &'a str| {
            let key = Raw::take(rest).filter(|key| key.0.starts_with('"'))?;
            *rest = rest.trim_ascii_start().strip_prefix(':')?;
            // A key with an unpaired surrogate can't be one that we look for, so it is read as empty.
            Some((key.text().unwrap_or_default(), Raw::take(rest)?))
        };
        items(text, ['{', '}'], member).map(Self)
    }

    /// As the SDKs do, this also takes a name's snake_case form, the last of a repeated member, and `null` for absent.
    pub(crate) fn raw(&self, name: &str) -> Option<Raw<'a>> {
        let (_, raw) = self.0.iter().rfind(|(key, _)| key == name || is_snake_case_of(key, name))?;
        (raw.get() != "null").then_some(*raw)
    }

    pub(crate) fn object(&self, name: &str) -> Option<Self> {
        Self::from_raw(self.raw(name)?)
    }

    /// A string that isn't empty, which is ProtoJSON's way to say absent.
    pub(crate) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        self.raw(name)?.text().filter(|text| !text.is_empty())
    }

    /// A string, or a number as it was written.
    pub(crate) fn scalar(&self, name: &str) -> Option<Cow<'a, str>> {
        let number = self.raw(name)?.get();
        self.text(name).or_else(|| number.starts_with(|c: char| c.is_ascii_digit()).then_some(number.into()))
    }

    pub(crate) fn list(&self, name: &str) -> Vec<Raw<'a>> {
        self.raw(name).and_then(Raw::list).unwrap_or_default()
    }

    pub(crate) fn objects(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.list(name).into_iter().filter_map(Self::from_raw)
    }

    pub(crate) fn parsed<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = Raw<'a>> {
        self.0.iter().map(|(_, raw)| *raw)
    }
}

fn is_snake_case_of(key: &str, name: &str) -> bool {
    let snake = name
        .bytes()
        .flat_map(|byte| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]));
    key.len() > name.len() && key.bytes().eq(snake)
}
