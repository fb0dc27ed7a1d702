//! Free text that goes into a log. A log can't be redacted, so such text must pass the same test as a hop's values.

use hopseal_core::{Event, Hash};

use crate::error::Error;

const MAX_REMARK_BYTES: usize = 512;

/// Checks an operator's reason for an act, or the name of a hold.
pub(crate) fn remark(text: &str) -> Result<&str, Error> {
    if text.trim().is_empty() || !Event::admits(text) {
        return Err(Error::Invalid(format!(
            "a reason, or the name of a hold, must have 1 to {MAX_REMARK_BYTES} bytes, and hold no credential"
        )));
    }
    Ok(text)
}

/// Adds `text` as a member, or its SHA-256 if it is too long or looks like a credential.
pub(crate) fn with_text(event: Event, key: &str, text: &str) -> Event {
    match Event::admits(text) {
        true => event.with(key, text),
        false => event.with(key, format!("sha256:{}", Hash::of(&[text.as_bytes()]))),
    }
}
