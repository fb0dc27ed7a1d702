//! Edits to text that holds JSON: a document, JSON Lines or an SSE stream, and JSON inside its strings.

use std::ops::Range;

use arbitrary::Arbitrary;
use serde_json::json;

/// Past this, a sample isn't edited any further.
const MAX_BYTES: usize = 256 << 10;

/// Values on the edge of a rule.
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "null", "true", "false", "0", "-0", "1", "-1", "1.0", "1e3", "1e400", "5", "200", "401", "404", "-32001", "-32700",
    "9007199254740991", "9007199254740992", "-9007199254740992", "9223372036854775808", "18446744073709551615",
    "[]", "{}", "[[]]", r#""""#, r#""*""#, r#""main""#, r#""main/b""#, r#""GENESIS""#, r#""\ud800""#, r#""\u0000""#,
    r#""\u0085""#, r#""é😀""#, r#""Bearer 0123456789abcdef""#, r#""eyJ12345678.abcdefgh.""#, r#""ES256""#, r#""none""#,
    r#""completed""#, r#""auth-required""#, r#""base64""#, r#""9999-12-30T22:00:00Z""#, r#""1969-01-01T00:00:00Z""#,
];

/// Names that mean something to a parser, and that few samples have.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "crit", "b64", "d", "nbf", "exp", "revoked", "close", "join", "open", "nonce", "branch", "trail", "header", "error",
    "method", "tasks", "tenant", "task_id", "metadata", "append", "encoding", "_incomplete", "referenceTaskIds",
    "$serde_json::private::RawValue", "$serde_json::private::Number",
];

/// One change, to the value or the name at some position.
#[derive(Arbitrary, Debug)]
pub struct Edit {
    at: u16,
    how: How,
}

#[derive(Arbitrary, Debug)]
enum How {
    Replace(Piece),
    /// With its name, if it has one.
    Remove,
    /// Puts a member first in this object, or an item first in this list.
    Prepend(Name, Piece),
    /// Follows it with copies of itself, each with its name if it has one.
    Repeat(u8),
    /// Makes it the only member of an object, as it is or as a string.
    Wrap(Name, bool),
    /// Edits what this string holds.
    Inside(Box<Edit>),
    Splice {
        offset: u16,
        remove: u8,
        insert: Short,
    },
}

#[derive(Arbitrary, Debug)]
enum Piece {
    Value(u8),
    CopyOf(u16),
    Text(Short),
    Letters(u16),
    Number(i64),
    Float(f64),
}

#[derive(Arbitrary, Debug)]
enum Name {
    Known(u8),
    CopyOf(u16),
}

#[derive(Debug)]
struct Short(Vec<u8>);

impl<'a> Arbitrary<'a> for Short {
    fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
        let len = input.int_in_range(0..=31)?;
        Ok(Self(input.bytes(input.len().min(len))?.to_vec()))
    }
}

/// `sample` after each of `edits`.
pub fn edited(sample: impl AsRef<[u8]>, edits: &[Edit]) -> Vec<u8> {
    let mut text = sample.as_ref().to_vec();
    for edit in edits {
        if text.len() <= MAX_BYTES {
            edit.apply(&mut text);
        }
    }
    text
}

impl Edit {
    fn apply(&self, text: &mut Vec<u8>) {
        let spans = spans(text);
        let pick = |at: u16| spans[usize::from(at) % spans.len()].clone();
        let piece = |piece: &Piece| match piece {
            Piece::Value(nth) => VALUES[usize::from(*nth) % VALUES.len()].into(),
            Piece::CopyOf(at) => text[pick(*at)].to_vec(),
            Piece::Text(Short(bytes)) => quoted(bytes),
            Piece::Letters(count) => quoted(&b"a".repeat(usize::from(*count >> (count % 12)))),
            Piece::Number(number) => number.to_string().into(),
            Piece::Float(number) => json!(number).to_string().into(),
        };
        let name = |name: &Name| match name {
            Name::Known(nth) => quoted(NAMES[usize::from(*nth) % NAMES.len()].as_bytes()),
            Name::CopyOf(at) => text[pick(*at)].to_vec(),
        };
        let span = pick(self.at);
        let old = &text[span.clone()];
        let named = spans.iter().find(|name| text[name.end..span.start.max(name.end)].trim_ascii() == b":");
        let member = named.map_or(span.start, |name| name.start)..span.end;
        let (span, new) = match &self.how {
            How::Replace(new) => (span, piece(new)),
            How::Remove if text.get(member.end) == Some(&b',') => (member.start..member.end + 1, Vec::new()),
            How::Remove => (member.start - usize::from(text[..member.start].ends_with(b","))..member.end, Vec::new()),
            How::Prepend(key, value) => {
                let comma: &[u8] = if old.len() > 2 { b"," } else { b"" };
                let new = match old.first() {
                    Some(b'{') => [&name(key), &b":"[..], &piece(value), comma].concat(),
                    Some(b'[') => [&piece(value), comma].concat(),
                    _ => return,
                };
                (span.start + 1..span.start + 1, new)
            }
            How::Repeat(times) => {
                let between = if text.get(span.end) == Some(&b'\n') { b"\n" } else { b"," };
                let times = (usize::from(*times) + 1).min(MAX_BYTES / (member.len() + 1));
                (span.end..span.end, [between, &text[member]].concat().repeat(times))
            }
            How::Wrap(key, as_text) => {
                let value = if *as_text { quoted(old) } else { old.to_vec() };
                (span, [b"{", &name(key)[..], b":", &value, b"}"].concat())
            }
            How::Inside(edit) => {
                let Ok(inner) = serde_json::from_slice::<String>(old) else { return };
                (span, quoted(&edited(inner, std::slice::from_ref(edit))))
            }
            How::Splice { offset, remove, insert } => {
                let start = span.start + usize::from(*offset) % (span.len() + 1);
                (start..text.len().min(start + usize::from(*remove % 32)), insert.0.clone())
            }
        };
        text.splice(span, new);
    }
}

fn quoted(bytes: &[u8]) -> Vec<u8> {
    json!(String::from_utf8_lossy(bytes)).to_string().into()
}

/// The whole text, and each string, bare word, list and object in it.
pub(crate) fn spans(text: &[u8]) -> Vec<Range<usize>> {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-._".contains(byte);
    let (mut spans, mut open, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(byte) = text.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'{' | b'[' => open.push(start),
            b'}' | b']' => spans.extend(open.pop().map(|start| start..at)),
            b'"' => {
                while let Some(byte) = text.get(at).filter(|byte| **byte != b'"') {
                    at += 1 + usize::from(*byte == b'\\');
                }
                at = text.len().min(at + 1);
                spans.push(start..at);
            }
            byte if is_bare(byte) => {
                at += text[at..].iter().take_while(|byte| is_bare(byte)).count();
                spans.push(start..at);
            }
            _ => {}
        }
    }
    spans.push(0..text.len());
    spans
}
