//! Finds where an SSE stream may be split, so that each event is passed on whole, byte for byte, as soon as it ends.

/// A comment line that carries the callee's latest hop.
pub(crate) const HOP_COMMENT: &str = ": hopseal-hop ";

#[derive(Default)]
pub(crate) struct EventSplitter {
    /// The first byte of the line in progress.
    line_start: Option<u8>,
    /// Whether the event in progress has a line that isn't a comment.
    has_field: bool,
    after_carriage_return: bool,
}

impl EventSplitter {
    /// Reads to the end of the next event or standalone comment, and returns how many bytes that took.
    /// Returns `None` if it read all of `bytes` and found no end.
    pub(crate) fn next_boundary(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            if std::mem::take(&mut self.after_carriage_return) && bytes[at] == b'\n' {
                at += 1;
                if self.has_field {
                    continue;
                }
                return Some(at);
            }
            let first = *self.line_start.get_or_insert(bytes[at]);
            at += memchr::memchr2(b'\n', b'\r', &bytes[at..])? + 1;
            if bytes[at - 1] == b'\r' {
                self.after_carriage_return = at == bytes.len();
                if bytes.get(at) == Some(&b'\n') {
                    at += 1;
                }
            }
            self.line_start = None;
            self.has_field = match first {
                b'\n' | b'\r' => false,
                b':' => self.has_field,
                _ => true,
            };
            if !self.has_field {
                return Some(at);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_waits_for_more_and_no_event_is_cut_however_the_bytes_arrive() {
        for end in ["\n", "\r\n", "\r"] {
            let pieces = [": ping\n", "data: 1\n: x\ndata: 2\n\n", "\n", "event: e\ndata: 3\n\n"];
            let pieces = pieces.map(|piece| piece.replace('\n', end));
            let stream = pieces.concat();
            let ends: Vec<_> = (1..=4).map(|count| pieces[..count].concat().len()).collect();
            for size in 1..=stream.len() {
                let mut splitter = EventSplitter::default();
                let mut cuts = Vec::new();
                let mut read = 0;
                for mut chunk in stream.as_bytes().chunks(size) {
                    while let Some(length) = splitter.next_boundary(chunk) {
                        read += length;
                        chunk = &chunk[length..];
                        cuts.push(read);
                    }
                    read += chunk.len();
                }
                // A carriage return ends a line, so the line feed after it may follow alone.
                cuts.retain(|cut| !stream[..*cut].ends_with('\r') || !stream[*cut..].starts_with('\n'));
                assert_eq!(cuts, ends, "{end:?} in chunks of {size}");
            }
        }
    }
}
