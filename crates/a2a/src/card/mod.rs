//! Signed Agent Cards: detached JWS over one of several canonical forms.
//!
//! A valid signature rarely covers the whole card as served, so act only on [`Verification::card`].

mod jws;
mod keys;
mod profile;
mod schema;
mod sign;
mod uncovered;

use std::fmt;

use hopseal_core::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::jws::Signed;
pub use self::keys::{JkuOrigins, KeySet};
pub use self::profile::Profile;
pub use self::sign::CardSigner;
use self::uncovered::uncovered;
use crate::redact::is_plain_id;
use crate::wire::strict;
use crate::{Detail, Safe};

/// The largest card or JWKS that is read. Real ones have a few kilobytes.
const MAX_BYTES: usize = 4 << 20;
/// The most JSON values in a card or a JWKS. A skill has about twenty.
const MAX_VALUES: usize = 50_000;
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
    /// One more signature would take the card past a limit.
    #[error("signed, the card would have over {MAX_SIGNATURES} signatures, {MAX_VALUES} JSON values or {} MiB; drop old signatures", MAX_BYTES >> 20)]
    Full,
    /// Not an origin from which keys can be fetched safely.
    #[error("expected an origin such as https://keys.example, with no path; plain HTTP is for loopback only")]
    Origin,
}

/// The outcome of checking a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// At least one signature holds.
    Valid,
    /// No signature is valid, and at least one is wrong or made with a key that may not be used.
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
    /// JSON pointers to what was served but not signed. A pointer to a list may mean only some of its items. The empty
    /// pointer means that there was too much to list.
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
    let mut profiles = Vec::new();
    let mut payloads = Vec::new();
    for profile in Profile::ALL.into_iter().filter(|_| !signed.signatures.is_empty()) {
        let payload = profile.payload(&signed.content);
        if !payloads.contains(&payload) {
            profiles.push(profile);
            payloads.push(payload);
        }
    }
    let results: Vec<_> =
        signed.signatures.iter().map(|signature| (signature.check(&payloads, keys, now), signature)).collect();
    let widest =
        results.iter().filter_map(|(result, signature)| Some((result.ok()?, signature))).min_by_key(|(nth, _)| *nth);
    if let Some((nth, signature)) = widest {
        // The payload comes from the card, which is within the limit.
        let card = strict::parse(payloads[nth].as_bytes(), usize::MAX).unwrap_or_default();
        let uncovered = uncovered(&signed.content, &card);
        let kid = signature.kid().map(str::to_owned);
        let profile = Some(profiles[nth]);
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
        let explanation = Some(explanation.to_string());
        let kid = kid.map(str::to_owned);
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
