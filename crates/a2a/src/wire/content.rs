//! The bytes that stand for a message, an artifact or metadata in a digest, the same in every version and binding.

use std::borrow::Cow;

use super::abridge::{ABRIDGED_ABOVE, Abridger};
use super::json::{Object, Raw, without_bom};
use super::reply::events_in;
use super::strict;

const MAX_DEPTH: usize = 16;

/// The text of a lone text part. Otherwise a JSON list with a `text`, `data`, `raw` or `url` for each part.
pub(super) fn content<'a>(holder: &Object<'a>) -> Option<Cow<'a, [u8]>> {
    let sent =
        ["parts", "content"].into_iter().filter_map(|name| holder.raw(name)).find(|raw| raw.get().starts_with('['))?;
    let Some(parts) = sent.list() else { return Some(sent.get().as_bytes().into()) };
    let parts: Vec<_> = parts.into_iter().map(essence).collect();
    if let [("text", raw)] = parts[..]
        && let Some(text) = raw.text()
    {
        return Some(bytes_of(text));
    }
    let mut list = vec![b'['];
    for (position, (kind, raw)) in parts.iter().enumerate() {
        let comma = if position == 0 { "" } else { "," };
        list.extend(format!("{comma}{{\"{kind}\":").bytes());
        list.extend_from_slice(&canonical(*raw));
        list.push(b'}');
    }
    list.push(b']');
    (!parts.is_empty()).then_some(list.into())
}

fn essence(raw: Raw<'_>) -> (&'static str, Raw<'_>) {
    let part = Object::from_raw(raw).unwrap_or_default();
    let file = part.object("file").unwrap_or_default();
    let in_file = [("raw", "bytes"), ("raw", "fileWithBytes"), ("url", "uri"), ("url", "fileWithUri")];
    (["text", "data", "raw", "url"].into_iter().find_map(|kind| Some((kind, part.raw(kind)?))))
        .or_else(|| in_file.into_iter().find_map(|(kind, name)| Some((kind, file.raw(name)?))))
        .unwrap_or(("part", raw))
}

pub(super) fn metadata<'a>(holder: &Object<'a>) -> Option<Cow<'a, [u8]>> {
    holder.raw("metadata").map(canonical).filter(|bytes| &**bytes != b"{}")
}

/// RFC 8785, since SDKs reorder keys and respell numbers. What has no such form stays as it was sent, as does
/// a very large structure, which would take many times its size to sort.
fn canonical(raw: Raw<'_>) -> Cow<'_, [u8]> {
    let sent = raw.get();
    let is_kept = if sent.starts_with('"') { !sent.contains('\\') } else { sent.len() > ABRIDGED_ABOVE };
    if is_kept {
        return sent.as_bytes().into();
    }
    strict::parse(sent.as_bytes())
        .and_then(|value| serde_json_canonicalizer::to_vec(&value))
        .map_or(sent.as_bytes().into(), Cow::Owned)
}

fn bytes_of(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

/// Everything in `body` that a record may hold a digest of: the body itself, with and without a last line break, and
/// each message, artifact, error text and piece of metadata in it. `body` may be text, JSON or an SSE stream.
pub fn digested_parts(body: &[u8]) -> Vec<Vec<u8>> {
    let (abridged, mut parts) = ((body.len() > ABRIDGED_ABOVE).then(|| Abridger::abridge(body)), Vec::new());
    for body in [body].into_iter().chain(abridged.as_deref()) {
        parts.extend([body.to_vec(), without_bom(body).trim_ascii_end().to_vec()]);
        for document in events_in(body).iter().map(String::as_bytes).chain([without_bom(body)]) {
            if let Some(raw) = Raw::from_bytes(document) {
                collect(raw, 0, &mut parts);
            }
        }
    }
    let mut seen = foldhash::HashSet::default();
    parts.retain(|part| seen.insert(part.clone()));
    parts
}

fn collect(raw: Raw<'_>, depth: usize, parts: &mut Vec<Vec<u8>>) {
    let inner = match Object::from_raw(raw) {
        Some(object) => {
            let found = [content(&object), metadata(&object), object.text("message").map(bytes_of)];
            parts.extend(found.into_iter().flatten().map(Cow::into_owned));
            object.values().collect()
        }
        None => raw.list().unwrap_or_default(),
    };
    if depth < MAX_DEPTH {
        inner.into_iter().for_each(|raw| collect(raw, depth + 1, parts));
    }
}
