//! A form of a very large message that can be read in bounded memory.

use sha2::{Digest, Sha256};

/// A proxy reads a body, or an event of a stream, in its abridged form if it is larger than this.
pub const ABRIDGED_ABOVE: usize = 4 << 20;
const MAX_PARTS_BYTES: usize = 16 << 10;
const PARTS_KEYS: [&[u8]; 2] = [b"\"parts\"", b"\"content\""];

/// Copies JSON or an SSE event as it arrives, with each list of parts over 16 KiB replaced by
/// `[{"text":"sha256:…"}]`: the hash of that list as it was sent.
#[derive(Default)]
pub struct Abridger {
    text: Vec<u8>,
    in_string: bool,
    is_escaped: bool,
    list: Option<List>,
}

struct List {
    /// Where it starts in the text.
    start: usize,
    depth: usize,
    /// Once the list is too long to keep.
    hash: Option<Sha256>,
}

impl Abridger {
    /// The abridged form of a whole message.
    pub(super) fn abridge(message: &[u8]) -> Vec<u8> {
        let mut abridger = Self::default();
        abridger.push(message);
        abridger.text
    }

    /// The abridged form so far.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Takes more of the message.
    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let mark = match (std::mem::take(&mut self.is_escaped), self.in_string) {
                (true, _) => {
                    self.copy(&bytes[..1]);
                    bytes = &bytes[1..];
                    continue;
                }
                (false, true) => memchr::memchr3(b'"', b'\\', b'\n', bytes),
                (false, false) => memchr::memchr3(b'"', b'[', b']', bytes),
            };
            let Some(at) = mark else { return self.copy(bytes) };
            self.copy(&bytes[..at]);
            self.mark(bytes[at]);
            bytes = &bytes[at + 1..];
        }
    }

    fn mark(&mut self, byte: u8) {
        if byte == b'[' && self.list.is_none() && self.follows_parts_key() {
            self.list = Some(List { start: self.text.len(), depth: 0, hash: None });
        }
        self.copy(&[byte]);
        match (byte, &mut self.list) {
            (b'"', _) => self.in_string = !self.in_string,
            (b'\\', _) => self.is_escaped = true,
            // No JSON string spans lines, so the quote was in an SSE comment.
            (b'\n', _) => self.in_string = false,
            (b'[', Some(list)) => list.depth += 1,
            (_, Some(list)) => list.depth -= 1,
            (_, None) => {}
        }
        if let Some(hash) = self.list.take_if(|list| list.depth == 0).and_then(|list| list.hash) {
            self.text.extend(format!(r#"[{{"text":"sha256:{}"}}]"#, const_hex::encode(hash.finalize())).bytes());
        }
    }

    fn follows_parts_key(&self) -> bool {
        let key = self.text.trim_ascii_end().strip_suffix(b":").map(<[u8]>::trim_ascii_end);
        key.is_some_and(|key| PARTS_KEYS.iter().any(|name| key.ends_with(name)))
    }

    fn copy(&mut self, bytes: &[u8]) {
        match &mut self.list {
            Some(List { hash: Some(hash), .. }) => hash.update(bytes),
            Some(list) if self.text.len() - list.start + bytes.len() > MAX_PARTS_BYTES => {
                list.hash = Some(Sha256::new().chain_update(&self.text[list.start..]).chain_update(bytes));
                self.text.truncate(list.start);
            }
            _ => self.text.extend_from_slice(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_lists_of_parts_are_replaced_however_the_bytes_arrive() {
        let long = format!(r#"[{{"text": "{}"}}, {{"data": [[1], "]"]}}]"#, r#"a\"]\\"#.repeat(4000));
        let message = |parts: &str| {
            format!(": 5\" [\ndata: {{\"a\": [{{\"parts\": [1]}}, {{\"parts\" : {parts}}}], \"other\": {long}}}\n\n")
        };
        let stand_in = format!(r#"[{{"text":"sha256:{}"}}]"#, const_hex::encode(Sha256::digest(&long)));
        for size in [1, 2, 3, 7, 4096, 1 << 20] {
            let mut abridger = Abridger::default();
            for chunk in message(&long).as_bytes().chunks(size) {
                abridger.push(chunk);
            }
            assert!(abridger.text() == message(&stand_in).as_bytes(), "in chunks of {size}");
        }
    }
}
