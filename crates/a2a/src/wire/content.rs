//! The bytes that stand for a message, an artifact or metadata in a digest, the same in every version and binding.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

use super::abridge::ABRIDGED_ABOVE;
use super::canonical::canonicalize;
use super::json::{Object, Raw};

/// What one digest covers: a body, or a message, artifact, error text or piece of metadata in it.
pub struct Content<'a>(Form<'a>);

enum Form<'a> {
    Bytes(Cow<'a, [u8]>),
    /// Each part's kind and value. Their list is written one part at a time, since it can outgrow the message.
    Parts(Vec<(&'static str, Raw<'a>)>),
}

impl<'a> Content<'a> {
    pub(super) fn bytes(bytes: &'a [u8]) -> Self {
        Self(Form::Bytes(bytes.into()))
    }

    pub(super) fn text(text: Cow<'a, str>) -> Self {
        match text {
            Cow::Borrowed(text) => Self::bytes(text.as_bytes()),
            Cow::Owned(text) => Self(Form::Bytes(text.into_bytes().into())),
        }
    }

    /// The hash from which its opening and its digest are computed.
    pub fn sha256(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        self.write(|bytes| hash.update(bytes));
        hash.finalize().into()
    }

    /// The bytes themselves.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut all = Vec::new();
        self.write(|bytes| all.extend_from_slice(bytes));
        all
    }

    fn write(&self, mut out: impl FnMut(&[u8])) {
        let parts = match &self.0 {
            Form::Bytes(bytes) => return out(bytes),
            Form::Parts(parts) => parts,
        };
        for (position, (kind, raw)) in parts.iter().enumerate() {
            out(if position == 0 { b"[{\"" } else { b",{\"" });
            out(kind.as_bytes());
            out(b"\":");
            out(&canonical(*raw));
            out(b"}");
        }
        out(b"]");
    }
}

/// The text of a lone text part. Otherwise a JSON list with a `text`, `data`, `raw` or `url` for each part.
pub(super) fn content<'a>(holder: &Object<'a>) -> Option<Content<'a>> {
    let sent =
        ["parts", "content"].into_iter().filter_map(|name| holder.raw(name)).find(|raw| raw.get().starts_with('['))?;
    let Some(parts) = sent.list() else { return Some(Content::bytes(sent.get().as_bytes())) };
    let parts: Vec<_> = parts.into_iter().map(essence).collect();
    if let [("text", raw)] = parts[..]
        && let Some(text) = raw.text()
    {
        return Some(Content::text(text));
    }
    (!parts.is_empty()).then_some(Content(Form::Parts(parts)))
}

fn essence(raw: Raw<'_>) -> (&'static str, Raw<'_>) {
    let part = Object::from_raw(raw).unwrap_or_default();
    let file = part.object("file").unwrap_or_default();
    let in_file = [("raw", "bytes"), ("raw", "fileWithBytes"), ("url", "uri"), ("url", "fileWithUri")];
    (["text", "data", "raw", "url"].into_iter().find_map(|kind| Some((kind, part.raw(kind)?))))
        .or_else(|| in_file.into_iter().find_map(|(kind, name)| Some((kind, file.raw(name)?))))
        .unwrap_or(("part", raw))
}

pub(super) fn metadata<'a>(holder: &Object<'a>) -> Option<Content<'a>> {
    let bytes = canonical(holder.raw("metadata")?);
    (&*bytes != b"{}").then_some(Content(Form::Bytes(bytes)))
}

/// RFC 8785, since SDKs reorder keys and respell numbers. What has no such form stays as it was sent, as does
/// a structure over 4 MiB.
fn canonical(raw: Raw<'_>) -> Cow<'_, [u8]> {
    let sent = raw.get();
    let is_kept = if sent.starts_with('"') { !sent.contains('\\') } else { sent.len() > ABRIDGED_ABOVE };
    if is_kept {
        return sent.as_bytes().into();
    }
    canonicalize(sent).map_or(sent.as_bytes().into(), Cow::Owned)
}
