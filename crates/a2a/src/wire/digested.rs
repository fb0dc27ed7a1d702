//! Finds everything in a body that a record may hold a digest of.

use std::ops::ControlFlow;

use super::abridge::{ABRIDGED_ABOVE, Abridger};
use super::content::{Content, content, metadata};
use super::json::{Object, Raw, without_bom};
use super::reply::events_in;

const MAX_DEPTH: usize = 16;

/// Calls `visit` with everything in `body` that a record may hold a digest of, until it breaks.
///
/// First comes the body itself. Then come the body without a last line break, and each message, artifact, error text
/// and piece of metadata in it. The same content may come more than once. `body` may be text, JSON or an SSE stream.
pub fn visit_digested<B>(body: &[u8], mut visit: impl FnMut(Content<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
    visit_body(body, &mut visit)?;
    if body.len() > ABRIDGED_ABOVE {
        let abridged = Abridger::abridge(body);
        if abridged != body {
            visit_body(&abridged, &mut visit)?;
        }
    }
    ControlFlow::Continue(())
}

fn visit_body<B>(body: &[u8], visit: &mut impl FnMut(Content<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
    visit(Content::bytes(body))?;
    let trimmed = without_bom(body).trim_ascii_end();
    if trimmed.len() < body.len() {
        visit(Content::bytes(trimmed))?;
    }
    for event in events_in(body) {
        if let Some(raw) = Raw::from_bytes(event.as_bytes()) {
            visit_value(raw, 0, visit)?;
        }
    }
    match Raw::from_bytes(without_bom(body)) {
        Some(raw) => visit_value(raw, 0, visit),
        None => ControlFlow::Continue(()),
    }
}

fn visit_value<B>(raw: Raw<'_>, depth: usize, visit: &mut impl FnMut(Content<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
    let inner = match Object::from_raw(raw) {
        Some(object) => {
            let found = [content(&object), metadata(&object), object.text("message").map(Content::text)];
            found.into_iter().flatten().try_for_each(&mut *visit)?;
            object.values().collect()
        }
        None => raw.list().unwrap_or_default(),
    };
    if depth < MAX_DEPTH {
        inner.into_iter().try_for_each(|raw| visit_value(raw, depth + 1, visit))?;
    }
    ControlFlow::Continue(())
}
