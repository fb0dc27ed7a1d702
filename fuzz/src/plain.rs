//! A second way to read JSON, for the parsers to agree with.

use serde_json::Value;

use crate::edit::spans;

/// What every parser takes `text` for; `None` if it isn't JSON, or repeats a member.
pub fn read_plainly(text: &[u8]) -> Option<Value> {
    let mut text = str::from_utf8(text).ok()?.to_owned();
    let mut names = spans(text.as_bytes());
    names.retain(|span| text[span.end..].trim_start().starts_with(':'));
    for name in &names {
        // A `Value` gives some names a meaning of its own, which nobody else's parser does.
        if text[name.clone()].starts_with("\"$serde_json::") {
            text.replace_range(name.start + 1..name.start + 2, "_");
        }
    }
    let value = serde_json::from_str(&text).ok()?;
    (names.len() == members(&value)).then_some(value)
}

fn members(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(members).sum::<usize>(),
        Value::Array(items) => items.iter().map(members).sum(),
        _ => 0,
    }
}
