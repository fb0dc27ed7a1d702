//! Metadata is digested in the RFC 8785 form that a tree of it gives, or as it was sent if it has no such form.
#![no_main]

use std::ops::ControlFlow;
use std::sync::LazyLock;

use hopseal_a2a::wire::{ABRIDGED_ABOVE, visit_digested};
use hopseal_fuzz::samples::{files, pick};
use hopseal_fuzz::{Edit, edited, read_plainly};
use serde::de::IgnoredAny;

static SAMPLES: LazyLock<Vec<String>> = LazyLock::new(|| files("crates/a2a/tests/data/cards", "json"));

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Edit>)| {
    let Ok(text) = String::from_utf8(edited(pick(&SAMPLES, input.0), &input.1)) else { return };
    // `read_plainly` renames the keys that serde_json reserves.
    if serde_json::from_str::<IgnoredAny>(&text).is_err() || text.contains("$serde_json::") {
        return;
    }
    // In a list, `null` and `{}` aren't taken for absent metadata.
    let sent = format!("[{text}]");
    let tree = read_plainly(sent.as_bytes()).filter(|_| sent.len() <= ABRIDGED_ABOVE);
    let expected = tree.map_or(sent.clone().into_bytes(), |tree| serde_json_canonicalizer::to_vec(&tree).unwrap());

    // The body itself comes first, and its metadata second.
    let mut is_body = true;
    let metadata = visit_digested(format!("{{\"metadata\":{sent}}}").as_bytes(), |content| {
        if std::mem::take(&mut is_body) { ControlFlow::Continue(()) } else { ControlFlow::Break(content.to_vec()) }
    });
    assert_eq!(metadata.break_value(), Some(expected));
});
