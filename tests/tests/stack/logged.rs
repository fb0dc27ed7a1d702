//! The warnings and errors that all instances in this process log, from any thread.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

/// Starts collecting, unless another test has.
pub(crate) fn collect() {
    let _ = tracing::subscriber::set_global_default(Collector);
}

/// Whether one line has all of these texts.
pub(crate) fn has_line_with(texts: &[&str]) -> bool {
    LINES.lock().unwrap().iter().any(|line| texts.iter().all(|text| line.contains(text)))
}

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            write!(line, "{field}={value:?} ").unwrap()
        });
        LINES.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
