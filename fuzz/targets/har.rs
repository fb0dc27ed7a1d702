//! A capture opens exactly when it is JSON with a list of entries, and each entry is then accounted for.
#![no_main]

use std::io::Cursor;

use hopseal_a2a::har::Capture;
use hopseal_a2a::{MemoryKeys, Observer, Redactor};
use hopseal_core::Event;
use hopseal_fuzz::samples::{CAPTURES, pick};
use hopseal_fuzz::{Edit, edited, read_plainly};
use serde::de::IgnoredAny;

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Edit>)| {
    let har = edited(pick(&CAPTURES, input.0), &input.1);
    let entries = read_plainly(&har).map(|json| json["log"]["entries"].as_array().map(Vec::len));
    let Ok(capture) = Capture::open(Cursor::new(&har)) else { return assert_eq!(entries.flatten(), None) };
    serde_json::from_slice::<IgnoredAny>(har.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&har)).unwrap();

    let keys = MemoryKeys::default();
    let redactor = Redactor::new(&keys, "acme");
    let mut playback = capture.play(Observer::default(), &redactor);
    for event in std::iter::from_fn(|| playback.next_exchange().unwrap()).flatten() {
        assert!(event.to_event().members().all(|(_, value)| Event::admits(&value.to_string())), "{event:?}");
    }
    let summary = playback.summary();
    assert!(entries.is_none_or(|entries| entries == Some(summary.entries as usize)));
    assert_eq!(summary.exchanges + summary.skipped.values().map(|tally| tally.count).sum::<u64>(), summary.entries);
});
