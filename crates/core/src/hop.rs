//! A hop: one signed statement, kept as the bytes that were sent.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64_simd::URL_SAFE_NO_PAD as BASE64URL;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::json::Json;
use crate::payload::{GENESIS, Header, Payload};
use crate::{AgentId, Algorithm, Branch, Event, Hash, HopError, KeyId, Tenant, Timestamp, event};

/// The event members that [`Hop::searchable`] has at hand.
pub const SEARCHABLE: [&str; 7] = ["type", "task_id", "context_id", "traceparent", "principal", "agent", "to"];

/// A well-formed hop, whose signature may or may not hold. Parsed from and shown as a compact JWS; cheap to clone.
#[derive(Clone)]
pub struct Hop(Arc<Parsed>);

struct Parsed {
    /// The decoded header, payload and signature, and where the first two end.
    bytes: Box<[u8]>,
    ends: [u16; 2],
    /// The searchable values, and where each ends.
    searchable: (Box<str>, [u16; SEARCHABLE.len()]),
    hash: Hash,
    fingerprint: Hash,
    header: Header,
    payload: Payload,
}

/// A child branch that a hop opens, and who may extend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub(crate) name: SmolStr,
    pub(crate) agents: Arc<[AgentId]>,
}

/// A trail: all of one tenant's hops that descend from one root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TrailId {
    /// Who owns it.
    pub tenant: Tenant,
    /// The root's content hash.
    #[serde(rename = "trail")]
    pub root: Hash,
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
        let values = SEARCHABLE.map(|key| event.member(key).and_then(Json::text).unwrap_or_default());
        let mut end = 0;
        let value_ends = values.map(|value| {
            end += value.len() as u16;
            end
        });
        let searchable = (values.concat().into(), value_ends);
        drop((header_json, payload_json));
        Ok(Self(Arc::new(Parsed { bytes, ends, searchable, hash, fingerprint, header, payload })))
    }

    /// The decoded header, payload and signature, exactly as signed.
    pub fn parts(&self) -> [&[u8]; 3] {
        split(&self.0.bytes, self.0.ends)
    }

    /// The content hash. It leaves out the key and the signature, so re-signing doesn't change it.
    pub fn hash(&self) -> Hash {
        self.0.hash
    }

    /// Tells apart copies of one content whose header or signature differs.
    pub fn fingerprint(&self) -> Hash {
        self.0.fingerprint
    }

    /// The predecessor's content hash; `None` on a root.
    pub fn prev(&self) -> Option<Hash> {
        self.0.header.prev
    }

    /// The trail that it names, or starts.
    pub fn trail(&self) -> TrailId {
        TrailId { tenant: self.tenant().clone(), root: self.0.payload.trail.unwrap_or(self.0.hash) }
    }

    /// The tenant that owns the trail.
    pub fn tenant(&self) -> &Tenant {
        &self.0.payload.tenant
    }

    /// Who it says signed it.
    pub fn author(&self) -> &AgentId {
        &self.0.payload.author
    }

    /// Which of the author's keys it names.
    pub fn kid(&self) -> &KeyId {
        &self.0.header.kid
    }

    /// The signature algorithm that it names.
    pub fn algorithm(&self) -> Algorithm {
        self.0.header.algorithm
    }

    /// The author's clock: a claim, never used for ordering.
    pub fn claimed_time(&self) -> Timestamp {
        self.0.payload.claimed_time
    }

    /// The branch that it was signed for, which for a root is `main`; `None` if it is unbound.
    pub fn bound_to(&self) -> Option<&Branch> {
        static MAIN: Branch = Branch::MAIN;
        self.0.payload.branch.as_ref().or(self.prev().is_none().then_some(&MAIN))
    }

    /// The branches that it opens.
    pub fn opens(&self) -> &[Opening] {
        &self.0.payload.opens
    }

    /// The hops that it builds on beside its predecessor.
    pub fn joins(&self) -> &[Hash] {
        &self.0.payload.joins
    }

    /// Whether it ends its branch.
    pub fn closes(&self) -> bool {
        self.0.payload.closes
    }

    /// What happened. Parsed anew on each call.
    pub fn event(&self) -> Event {
        let payload = Json::object(self.parts()[1], "payload").unwrap_or(Json::Other);
        Event::from_checked(payload.member("event").and_then(Json::members).unwrap_or_default())
    }

    /// The event's text for each of [`SEARCHABLE`], where it has one that isn't empty.
    pub fn searchable(&self) -> [Option<&str>; SEARCHABLE.len()] {
        let ((text, ends), mut start) = (&self.0.searchable, 0);
        ends.map(|end| {
            text.get(std::mem::replace(&mut start, end.into())..end.into()).filter(|value| !value.is_empty())
        })
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        let entitled: usize = self.opens().iter().map(Opening::footprint).sum();
        size_of::<Parsed>() + self.0.bytes.len() + self.0.searchable.0.len() + size_of_val(self.joins()) + entitled + 96
    }

    /// Writes the signed text. Only canonical base64url is let in, so this is what was sent.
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

impl Opening {
    /// The child's name, without its parent's path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The agents that may extend the child.
    pub fn agents(&self) -> &Arc<[AgentId]> {
        &self.agents
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.agents.iter().map(|agent| 48 + agent.as_str().len()).sum::<usize>()
    }
}

impl fmt::Display for TrailId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of tenant {}", self.root.short(), self.tenant)
    }
}
