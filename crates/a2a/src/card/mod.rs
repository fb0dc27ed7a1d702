//! Signed Agent Cards: detached JWS over one of several canonical forms.
//!
//! A good signature rarely covers the whole card as served, so act only on [`Verification::card`].

mod keys;
mod profile;
mod schema;
mod sign;
mod strict;

use std::fmt;

use base64_simd::URL_SAFE_NO_PAD;
use hopseal_core::Timestamp;
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::keys::{JkuOrigins, KeySet};
pub use self::profile::Profile;
pub use self::sign::CardSigner;
use crate::redact::is_plain_id;
use crate::{Detail, Safe};

const MAX_SIGNATURES: usize = 64;

/// A card, a key or an origin that can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CardError {
    /// Not a JSON object, or too large.
    #[error("this isn't an Agent Card: {0}")]
    Malformed(String),
    /// Parsers disagree on which of two equal keys counts.
    #[error("the card repeats a key at line {line}, column {column}, so parsers may read it differently")]
    Ambiguous {
        /// From 1.
        line: usize,
        /// From 1.
        column: usize,
    },
    /// Not a JWKS of public keys.
    #[error("this isn't a usable JWKS: {0}")]
    Keys(String),
    /// Not a private key that can sign.
    #[error(
        "expected a private JWK as `hopseal keygen` writes it, or an unencrypted PKCS #8 key in PEM (P-256, Ed25519, or \
         RSA of 2048 bits or more)"
    )]
    SigningKey,
    /// Not an origin.
    #[error("expected an origin such as https://keys.example, with no path")]
    Origin,
}

/// The outcome of checking a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// At least one signature holds.
    Valid,
    /// A signature is wrong or its key is barred, and none holds.
    Invalid,
    /// It has no signature.
    Unsigned,
    /// No signature names a known key.
    UnknownKey,
    /// It repeats a JSON key.
    Ambiguous,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What checking a card showed.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Verification {
    /// The outcome.
    pub verdict: Verdict,
    /// Why it isn't valid, in words.
    pub explanation: Option<String>,
    /// The key that verified it, or else the first that it names.
    pub kid: Option<String>,
    /// The form that was signed.
    pub profile: Option<Profile>,
    /// JSON pointers to what was served and not signed. One to a list may mean only some of its items.
    pub uncovered: Vec<String>,
    /// The signed content, and nothing else. Present only if the card is valid.
    pub card: Option<Value>,
}

/// Checks a card, byte for byte as it was served, under every [`Profile`].
pub fn verify(served: &[u8], keys: &KeySet, now: Timestamp) -> Verification {
    let signed = match Signed::parse(served) {
        Ok(signed) => signed,
        Err(error @ CardError::Ambiguous { .. }) => return Verification::failed(Verdict::Ambiguous, error, None),
        Err(error) => return Verification::failed(Verdict::Invalid, error, None),
    };
    let mut payloads: Vec<(Profile, String)> = Vec::new();
    for profile in Profile::ALL.into_iter().filter(|_| !signed.signatures.is_empty()) {
        let payload = profile.payload(&signed.content);
        if payloads.iter().all(|(_, earlier)| *earlier != payload) {
            payloads.push((profile, payload));
        }
    }
    let results: Vec<_> =
        signed.signatures.iter().map(|signature| (signature.check(&payloads, keys, now), signature)).collect();
    let widest =
        results.iter().filter_map(|(result, signature)| Some((result.ok()?, signature))).min_by_key(|(nth, _)| *nth);
    if let Some((nth, signature)) = widest {
        let (profile, payload) = &payloads[nth];
        let card = serde_json::from_str(payload).unwrap_or_default();
        let mut uncovered = Vec::new();
        find_uncovered(&signed.content, &card, "", &mut uncovered);
        let (kid, profile) = (signature.kid().map(str::to_owned), Some(*profile));
        return Verification { verdict: Verdict::Valid, explanation: None, kid, profile, uncovered, card: Some(card) };
    }
    match (results.iter().find_map(|(result, signature)| Some((result.err()??, signature))), signed.signatures.first())
    {
        (Some((cause, signature)), _) => {
            Verification::failed(Verdict::Invalid, format!("a signature fails: {cause}"), signature.kid())
        }
        (None, Some(first)) => {
            Verification::failed(Verdict::UnknownKey, "no signature names a key in the JWKS", first.kid())
        }
        (None, None) => Verification::failed(Verdict::Unsigned, "the card has no signatures", None),
    }
}

impl Verification {
    fn failed(verdict: Verdict, explanation: impl ToString, kid: Option<&str>) -> Self {
        let (explanation, kid) = (Some(explanation.to_string()), kid.map(str::to_owned));
        Self { verdict, explanation, kid, profile: None, uncovered: Vec::new(), card: None }
    }

    pub(crate) fn to_detail(&self, extended: bool, digest: Safe) -> Detail {
        // A key id is public, but a stranger's card can put anything there.
        Detail::Card {
            outcome: self.verdict,
            kid: self.kid.as_deref().filter(|kid| is_plain_id(kid)).map(Safe::vetted),
            profile: self.profile.map(|profile| Safe::vetted(profile.name())),
            uncovered: self.profile.and(self.uncovered.len().try_into().ok()),
            extended,
            digest,
        }
    }
}

struct Signed {
    /// The card without `signatures`.
    content: Value,
    served_signatures: Vec<Value>,
    signatures: Vec<Signature>,
}

struct Signature {
    protected: String,
    /// `null` if it can't be read.
    header: Value,
    signature: String,
}

impl Signed {
    fn parse(served: &[u8]) -> Result<Self, CardError> {
        let malformed = |cause: &str| CardError::Malformed(cause.to_owned());
        let mut content = strict::parse(served)?;
        let served_signatures =
            match content.as_object_mut().ok_or_else(|| malformed("it isn't a JSON object"))?.remove("signatures") {
                None | Some(Value::Null) => Vec::new(),
                Some(Value::Array(list)) if list.len() <= MAX_SIGNATURES => list,
                Some(_) => return Err(malformed(&format!("`signatures` must be a list of at most {MAX_SIGNATURES}"))),
            };
        let read = |entry: &Value| {
            let text = |name: &str| entry[name].as_str().unwrap_or_default().to_owned();
            let header =
                URL_SAFE_NO_PAD.decode_to_vec(text("protected")).ok().and_then(|json| strict::parse(&json).ok());
            Signature { protected: text("protected"), header: header.unwrap_or_default(), signature: text("signature") }
        };
        Ok(Self { content, signatures: served_signatures.iter().map(read).collect(), served_signatures })
    }
}

impl Signature {
    fn kid(&self) -> Option<&str> {
        self.header["kid"].as_str()
    }

    /// The position of the payload that was signed. The error is `None` if the key is unknown.
    fn check(
        &self,
        payloads: &[(Profile, String)],
        keys: &KeySet,
        now: Timestamp,
    ) -> Result<usize, Option<&'static str>> {
        let kid = self.kid().ok_or("its protected header is unreadable or has no `kid`")?;
        let algorithm =
            self.header["alg"].as_str().and_then(algorithm).ok_or("its `alg` isn't a public-key algorithm")?;
        if self.header.get("crit").is_some() || self.header.get("b64").is_some() {
            return Err(Some("its header has `crit` or `b64`"));
        }
        let mut result = Err(None);
        for key in keys.named(kid) {
            let key = key.usable(algorithm, now);
            result = result.or_else(|_| {
                let key = key?;
                let holds = |(_, payload): &(Profile, String)| {
                    let input = signing_input(&self.protected, payload);
                    jsonwebtoken::crypto::verify(&self.signature, input.as_bytes(), key, algorithm).unwrap_or(false)
                };
                payloads.iter().position(holds).ok_or(Some("the card was changed, or another key signed it"))
            });
        }
        result
    }
}

fn algorithm(name: &str) -> Option<Algorithm> {
    let algorithm: Algorithm = if name == "Ed25519" { Algorithm::EdDSA } else { name.parse().ok()? };
    (algorithm.family() != AlgorithmFamily::Hmac).then_some(algorithm)
}

fn signing_input(protected: &str, payload: &str) -> String {
    format!("{protected}.{}", URL_SAFE_NO_PAD.encode_to_string(payload))
}

fn find_uncovered(served: &Value, signed: &Value, pointer: &str, found: &mut Vec<String>) {
    match (served, signed) {
        (Value::Object(served), Value::Object(signed)) => {
            for (key, value) in served {
                let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                match signed.get(key) {
                    Some(signed) => find_uncovered(value, signed, &pointer, found),
                    None => found.push(pointer),
                }
            }
        }
        (Value::Array(served), Value::Array(signed)) if served.len() == signed.len() => {
            for (position, (served, signed)) in served.iter().zip(signed).enumerate() {
                find_uncovered(served, signed, &format!("{pointer}/{position}"), found);
            }
        }
        // 5 and 5.0 are one number, but RFC 8785 rounds an integer above 2^53 to another.
        (Value::Number(one), Value::Number(other))
            if (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64() => {}
        _ if served == signed => {}
        _ => found.push(pointer.to_owned()),
    }
}
