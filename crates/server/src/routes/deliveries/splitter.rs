//! Cuts a body into lines as its pieces arrive, with the same result as [`Lines`] gives for the whole of it.

use std::io;

use hopseal_core::{Delivery, Hash, Line, Lines};
use sha2::{Digest, Sha256};

#[derive(Default)]
pub(super) struct Splitter {
    /// The start of a line whose end hasn't come.
    partial: Vec<u8>,
    /// Replaces `partial` once a line is over the limit: its hash and length so far.
    too_long: Option<(Sha256, u64)>,
    /// How many lines have ended, blank ones included.
    ended: u64,
}

impl Splitter {
    /// The lines that `piece` completes, each with its number.
    pub(super) fn push(&mut self, mut piece: &[u8]) -> impl Iterator<Item = io::Result<(u64, Line)>> + use<> {
        let mut skipped = None;
        if let Some((hasher, length)) = &mut self.too_long {
            let end = piece.iter().position(is_newline);
            let line = &piece[..end.unwrap_or(piece.len())];
            hasher.update(line);
            *length += line.len() as u64;
            piece = end.map_or(&[], |end| &piece[end + 1..]);
            if end.is_some() {
                skipped = self.end_too_long();
            }
        }

        let (complete, rest) = piece.split_at(piece.iter().rposition(is_newline).map_or(0, |last| last + 1));
        let mut text = Vec::new();
        if !complete.is_empty() {
            text = std::mem::take(&mut self.partial);
            text.extend_from_slice(complete);
        }
        self.partial.extend_from_slice(rest);
        if self.partial.len() > Delivery::MAX_LINE_BYTES {
            let start = std::mem::take(&mut self.partial);
            self.too_long = Some((Sha256::new_with_prefix(&start), start.len() as u64));
        }

        let before = self.ended;
        self.ended += complete.iter().filter(|byte| is_newline(byte)).count() as u64;
        let lines =
            Lines::new(io::Cursor::new(text)).map(move |line| line.map(|(number, line)| (before + number, line)));
        skipped.map(Ok).into_iter().chain(lines)
    }

    fn end_too_long(&mut self) -> Option<(u64, Line)> {
        let (hasher, bytes) = self.too_long.take()?;
        self.ended += 1;
        Some((self.ended, Line::TooLong { bytes, digest: Hash(hasher.finalize().into()) }))
    }
}

fn is_newline(byte: &u8) -> bool {
    *byte == b'\n'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_are_the_same_however_the_body_is_cut() {
        let limit = Delivery::MAX_LINE_BYTES;
        let [at, over, far_over] = [limit, limit + 1, 3 * limit].map(|length| "x".repeat(length));
        for last in ["", "z", &at, &over] {
            let body = format!("\u{feff}a\r\n\n \n{at}\n{over}\n{far_over}\r\n\n{at}\r\nb\n{last}");
            let expected = Vec::from_iter(Lines::new(body.as_bytes()).map(Result::unwrap));
            for size in [1021, limit, limit + 1, body.len()] {
                let mut splitter = Splitter::default();
                let pieces = body.as_bytes().chunks(size).chain([&b"\n"[..]]);
                let found = Vec::from_iter(pieces.flat_map(|piece| splitter.push(piece)).map(Result::unwrap));
                assert!(found == expected, "pieces of {size}");
            }
        }
        let mut splitter = Splitter::default();
        let bytes = "\u{feff}a\r\n\nb\n".as_bytes().chunks(1);
        let found = Vec::from_iter(bytes.flat_map(|byte| splitter.push(byte)).map(Result::unwrap));
        assert_eq!(found, [(1, Line::Bytes("a".into())), (3, Line::Bytes("b".into()))]);
    }
}
