//! A second way to read JSON, for the parsers to agree with.

use serde_json::Value;

use crate::edit::spans;

/// What every parser takes `text` for; `None` if it isn't JSON, or repeats a member.
pub fn read_plainly(text: &[u8]) -> Option<Value> {
    let text = str::from_utf8(text).ok()?;
    // A `Value` gives some names a meaning of its own, which nobody else's parser does.
    let value = serde_json::from_str(&text.replace("\"$serde_json::", "\"_serde_json::")).ok()?;
    let spans = spans(text.as_bytes());
    let names = spans.iter().filter(|span| text[span.end..].trim_start().starts_with(':')).count();
    (names == members(&value)).then_some(value)
}

fn members(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(members).sum::<usize>(),
        Value::Array(items) => items.iter().map(members).sum(),
        _ => 0,
    }
}
