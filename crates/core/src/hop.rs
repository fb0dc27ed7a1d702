//! A hop: one signed statement, kept as the bytes that were sent.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64_simd::URL_SAFE_NO_PAD as BASE64URL;

use crate::json::Json;
use crate::payload::{GENESIS, Header, Payload};
use crate::{Claims, Event, Hash, HopError, event};

/// The event members that [`Hop::searchable`] returns without parsing the event.
pub const SEARCHABLE: [&str; 7] = ["type", "task_id", "context_id", "traceparent", "principal", "agent", "to"];

/// A well-formed hop, whose signature may be invalid. Parsed from and shown as a compact JWS; cheap to clone.
#[derive(Clone)]
pub struct Hop {
    parsed: Arc<Parsed>,
    /// A separate allocation, so that the claims can be kept without the bytes. Deciding reads nothing else.
    claims: Arc<Claims>,
}

struct Parsed {
    /// The decoded header, payload and signature, and where the first two end.
    bytes: Box<[u8]>,
    ends: [u16; 2],
    /// Where each searchable value starts and ends. Offsets past the end of `bytes` continue in `unescaped`.
    searchable: [[u16; 2]; SEARCHABLE.len()],
    unescaped: Box<[u8]>,
}

impl Hop {
    /// The size limit of a hop, as a compact JWS.
    pub const MAX_BYTES: usize = 60_000;

    /// Reads a hop from its decoded header, payload and signature.
    pub fn from_parts(parts: [&[u8]; 3]) -> Result<Self, HopError> {
        check_size(parts.iter().map(|part| BASE64URL.encoded_length(part.len())).sum::<usize>() + 2)?;
        Self::from_decoded(parts.concat().into(), [parts[0].len(), parts[0].len() + parts[1].len()])
    }

    /// The size limit has been checked, so every offset fits in 16 bits.
    fn from_decoded(bytes: Box<[u8]>, ends: [usize; 2]) -> Result<Self, HopError> {
        let ends = ends.map(|end| end as u16);
        let [header_bytes, payload_bytes, signature] = split(&bytes, ends);
        let header_json = Json::object(header_bytes, "header")?;
        let header = Header::read(&header_json)?;
        let payload_json = Json::object(payload_bytes, "payload")?;
        let (payload, event) = Payload::read(&payload_json, header.prev.is_none())?;
        event::check(event)?;

        let prev = header_json.member("prev").and_then(Json::text).unwrap_or(GENESIS);
        let hash = Hash::of(&[prev.as_bytes(), payload_bytes]);
        let fingerprint = Hash::of(&[&hash.0, &ends[0].to_le_bytes(), header_bytes, signature]);
        let mut unescaped = Vec::new();
        let searchable = SEARCHABLE.map(|key| {
            let value = event.member(key).and_then(Json::text).unwrap_or_default().as_bytes();
            let start = value.first().and_then(|first| bytes.element_offset(first)).unwrap_or_else(|| {
                unescaped.extend_from_slice(value);
                bytes.len() + unescaped.len() - value.len()
            });
            [start as u16, (start + value.len()) as u16]
        });
        drop((header_json, payload_json));
        let parsed = Arc::new(Parsed { bytes, ends, searchable, unescaped: unescaped.into() });
        Ok(Self { parsed, claims: Arc::new(Claims { hash, fingerprint, header, payload }) })
    }

    /// The decoded header, payload and signature, exactly as signed.
    pub fn parts(&self) -> [&[u8]; 3] {
        split(&self.parsed.bytes, self.parsed.ends)
    }

    /// What happened. Parsed anew on each call.
    pub fn event(&self) -> Event {
        let payload = Json::object(self.parts()[1], "payload").unwrap_or(Json::Other);
        Event::from_checked(payload.member("event").and_then(Json::members).unwrap_or_default())
    }

    /// The event's text for each of [`SEARCHABLE`], where it has one that isn't empty.
    pub fn searchable(&self) -> [Option<&str>; SEARCHABLE.len()] {
        let Parsed { bytes, searchable, unescaped, .. } = &*self.parsed;
        searchable.map(|span| {
            let [start, end] = span.map(usize::from);
            let value = bytes.get(start..end).or_else(|| unescaped.get(start - bytes.len()..end - bytes.len()))?;
            std::str::from_utf8(value).ok().filter(|value| !value.is_empty())
        })
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Parsed>() + self.parsed.bytes.len() + self.parsed.unescaped.len() + self.claims.footprint()
    }

    /// Its claims, to keep without its bytes.
    pub fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    /// Writes the JWS signing input. Only canonical base64url is accepted, so this is exactly what was sent.
    pub(crate) fn write_signing_input(&self, out: &mut Vec<u8>) {
        let [header, payload, _] = self.parts();
        write_signing_input(header, payload, out);
    }
}

fn split(bytes: &[u8], ends: [u16; 2]) -> [&[u8]; 3] {
    let [header, payload] = ends.map(usize::from);
    [&bytes[..header], &bytes[header..payload], &bytes[payload..]]
}

pub(crate) fn write_signing_input(header: &[u8], payload: &[u8], out: &mut Vec<u8>) {
    BASE64URL.encode_append(header, out);
    out.push(b'.');
    BASE64URL.encode_append(payload, out);
}

fn check_size(bytes: usize) -> Result<(), HopError> {
    if bytes > Hop::MAX_BYTES {
        return Err(HopError::malformed(format!("the hop has {bytes} bytes; the limit is {}", Hop::MAX_BYTES)));
    }
    Ok(())
}

impl std::ops::Deref for Hop {
    type Target = Claims;

    fn deref(&self) -> &Claims {
        &self.claims
    }
}

impl FromStr for Hop {
    type Err = HopError;

    fn from_str(jws: &str) -> Result<Self, HopError> {
        check_size(jws.len())?;
        let mut dots = memchr::memchr_iter(b'.', jws.as_bytes());
        let (Some(first), Some(second), None) = (dots.next(), dots.next(), dots.next()) else {
            return Err(HopError::malformed("a hop must be a compact JWS: three parts with a dot between them"));
        };
        let mut decoded = Vec::with_capacity(jws.len() * 3 / 4);
        let mut decode = |text: &str, what| match BASE64URL.decode_append(text, &mut decoded) {
            Ok(()) => Ok(decoded.len()),
            Err(_) => Err(HopError::malformed(format!("the {what} isn't canonical base64url without padding"))),
        };
        let header_end = decode(&jws[..first], "header")?;
        let payload_end = decode(&jws[first + 1..second], "payload")?;
        decode(&jws[second + 1..], "signature")?;
        Self::from_decoded(decoded.into(), [header_end, payload_end])
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [header, payload, signature] = self.parts().map(|part| BASE64URL.encode_to_string(part));
        write!(f, "{header}.{payload}.{signature}")
    }
}

impl fmt::Debug for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hop({} by {})", self.hash().short(), self.author())
    }
}

impl PartialEq for Hop {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Hop {}

#[cfg(test)]
mod tests {
    use crate::{Event, Signer, SigningKey, Timestamp};

    #[test]
    fn searchable_values_are_found_with_and_without_escapes() {
        let signer = Signer::new("a".parse().unwrap(), SigningKey::from_seed(&[1; 32], "k".parse().unwrap()));
        let event =
            Event::new("a\"b").with("task_id", "é-1").with("context_id", "").with("agent", 7).with("to", "c\\d");
        let root = signer.start(&"acme".parse().unwrap(), event).sign(Timestamp::default()).unwrap();
        assert_eq!(root.hop().searchable(), [Some("a\"b"), Some("é-1"), None, None, None, None, Some("c\\d")]);
    }
}
