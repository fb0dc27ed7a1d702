//! JSON Lines as people save them, read in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use sha2::{Digest, Sha256};

use crate::{Delivery, Hash, HopError};

/// The lines of a reader that aren't blank, each with its number, counted from 1.
///
/// Line endings and byte order marks are dropped. A line over the limit is hashed and skipped, never buffered whole.
pub struct Lines<R> {
    reader: R,
    limit: usize,
    number: u64,
}

/// One line of input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    /// Its bytes.
    Bytes(Vec<u8>),
    /// A line over the limit.
    TooLong {
        /// Its length.
        bytes: u64,
        /// The SHA-256 of it.
        digest: Hash,
    },
}

impl<R: BufRead> Lines<R> {
    /// Reads lines of up to [`Delivery::MAX_LINE_BYTES`].
    pub fn new(reader: R) -> Self {
        Self { reader, limit: Delivery::MAX_LINE_BYTES, number: 0 }
    }

    fn read_some(&mut self, into: &mut Vec<u8>) -> io::Result<bool> {
        into.clear();
        // Most lines are whole in the buffer, and this search is several times faster than the standard library's.
        let buffer = self.reader.fill_buf()?;
        if let Some(end) = memchr::memchr(b'\n', buffer).filter(|end| *end <= self.limit) {
            into.extend_from_slice(&buffer[..end]);
            self.reader.consume(end + 1);
            return Ok(true);
        }
        let read = (&mut self.reader).take(self.limit as u64 + 1).read_until(b'\n', into)?;
        let ended = into.pop_if(|last| *last == b'\n').is_some();
        Ok(ended || read <= self.limit)
    }

    fn read_line(&mut self) -> io::Result<Option<Line>> {
        let mut bytes = Vec::new();
        while !self.reader.fill_buf()?.is_empty() {
            self.number += 1;
            if !self.read_some(&mut bytes)? {
                return self.skip_rest(bytes).map(Some);
            }
            // Files that were joined with `cat` have a mark on later lines too.
            if bytes.starts_with(BYTE_ORDER_MARK) {
                bytes.drain(..BYTE_ORDER_MARK.len());
            }
            bytes.truncate(bytes.trim_ascii_end().len());
            if !bytes.is_empty() {
                return Ok(Some(Line::Bytes(bytes)));
            }
        }
        Ok(None)
    }

    fn skip_rest(&mut self, mut piece: Vec<u8>) -> io::Result<Line> {
        let mut hasher = Sha256::new();
        let mut bytes = 0;
        let mut ended = false;
        loop {
            hasher.update(&piece);
            bytes += piece.len() as u64;
            if ended {
                return Ok(Line::TooLong { bytes, digest: Hash(hasher.finalize().into()) });
            }
            ended = self.read_some(&mut piece)?;
        }
    }
}

impl<R> Lines<BufReader<R>> {
    /// Whether the whole next line is buffered, so that reading it can't block or reach the end of the input.
    pub fn has_line_ready(&self) -> bool {
        let buffer = self.reader.buffer();
        let start = buffer.iter().position(|byte| !byte.is_ascii_whitespace() && !BYTE_ORDER_MARK.contains(byte));
        start.is_some_and(|start| memchr::memchr(b'\n', &buffer[start..]).is_some())
    }
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

impl<R: BufRead> Iterator for Lines<R> {
    type Item = io::Result<(u64, Line)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_line().map(|line| line.map(|line| (self.number, line))).transpose()
    }
}

impl Line {
    /// Reads it as a delivery.
    pub fn parse(&self) -> Result<Delivery, HopError> {
        match self {
            Self::Bytes(bytes) => Delivery::parse(bytes),
            Self::TooLong { bytes, .. } => Err(HopError::line_too_long(*bytes)),
        }
    }

    /// Its bytes, unless it was too long to keep.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::TooLong { .. } => None,
        }
    }

    /// The SHA-256 of it, which is all that is kept of a malformed line.
    pub fn digest(&self) -> Hash {
        match self {
            Self::Bytes(bytes) => Hash::of(&[bytes]),
            Self::TooLong { digest, .. } => *digest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(u64, Line)> {
        Lines { reader: text.as_bytes(), limit: 8, number: 0 }.map(Result::unwrap).collect()
    }

    #[test]
    fn marks_endings_and_blank_lines_are_dropped_but_counted() {
        let line = |number, text: &str| (number, Line::Bytes(text.into()));
        assert_eq!(
            read("\u{feff}a\r\n\r\n \t\n\u{feff}b\n12345678"),
            [line(1, "a"), line(4, "b"), line(5, "12345678")]
        );
    }

    #[test]
    fn a_long_line_is_hashed_whole_and_the_next_is_read() {
        for len in [9, 10, 17, 18, 19, 100] {
            let long = "x".repeat(len);
            let too_long = Line::TooLong { bytes: len as u64, digest: Hash::of(&[long.as_bytes()]) };
            assert_eq!(
                read(&format!("{long}\nb\n{long}")),
                [(1, too_long.clone()), (2, Line::Bytes("b".into())), (3, too_long)]
            );
        }
    }
}
