//! A large batch as bytes, so that it can be applied a key at a time and finished after a crash.
//!
//! sled frees nothing while one of its own batches runs, and copies a page for each key in it.

use hopseal_store::kv::{Change, number};

const PUT: u8 = 0;
const REMOVE: u8 = 1;
const CLEAR: u8 = 2;

pub(crate) fn encode(changes: &[Change]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for change in changes {
        let (kind, parts): (_, [&[u8]; 2]) = match change {
            Change::Put(key, value) => (PUT, [key, value]),
            Change::Remove(key) => (REMOVE, [key, &[]]),
            Change::Clear(keys) => (CLEAR, [&keys.start, &keys.end]),
        };
        bytes.push(kind);
        for part in parts {
            bytes.extend(number::bytes(part.len() as u64));
            bytes.extend(part);
        }
    }
    bytes
}

pub(crate) fn decode(mut bytes: &[u8]) -> Option<Vec<Change>> {
    let mut changes = Vec::new();
    while let Some(kind) = bytes.split_off_first() {
        let mut part = || {
            let len;
            (len, bytes) = number::take(bytes)?;
            bytes.split_off(..usize::try_from(len).ok()?).map(<[u8]>::to_vec)
        };
        changes.push(match (*kind, part()?, part()?) {
            (PUT, key, value) => Change::Put(key, value),
            (REMOVE, key, _) => Change::Remove(key),
            (CLEAR, start, end) => Change::Clear(start..end),
            _ => return None,
        });
    }
    Some(changes)
}
