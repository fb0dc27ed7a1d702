//! A card's detached signatures (RFC 7515).

use base64_simd::URL_SAFE_NO_PAD;
use hopseal_core::Timestamp;
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde_json::Value;

use super::{CardError, KeySet, MAX_BYTES, MAX_SIGNATURES, MAX_VALUES};
use crate::wire::json::without_bom;
use crate::wire::strict::{self, StrictError};

/// The most JSON values in a protected header. Real ones have four or five.
const MAX_HEADER_VALUES: usize = 256;

/// A card, taken apart.
pub(super) struct Signed {
    /// The card without `signatures`.
    pub(super) content: Value,
    pub(super) signatures: Vec<Signature>,
}

pub(super) struct Signature {
    pub(super) served: Value,
    /// The protected one; `null` if it can't be read.
    pub(super) header: Value,
}

impl Signed {
    pub(super) fn parse(served: &[u8]) -> Result<Self, CardError> {
        if served.len() > MAX_BYTES {
            return Err(CardError::Malformed(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
        }
        let mut content = strict::parse(without_bom(served), MAX_VALUES).map_err(|error| match error {
            StrictError::RepeatedKey { line, column } => CardError::Ambiguous { line, column },
            other => CardError::Malformed(other.to_string()),
        })?;
        let members = content.as_object_mut().ok_or_else(|| CardError::Malformed("it isn't a JSON object".into()))?;
        let signatures = match members.remove("signatures") {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(list)) if list.len() <= MAX_SIGNATURES => list.into_iter().map(Signature::new).collect(),
            Some(_) => {
                return Err(CardError::Malformed(format!("`signatures` must be a list of at most {MAX_SIGNATURES}")));
            }
        };
        Ok(Self { content, signatures })
    }
}

impl Signature {
    fn new(served: Value) -> Self {
        let json = served["protected"].as_str().and_then(|text| URL_SAFE_NO_PAD.decode_to_vec(text).ok());
        Self { header: json.and_then(|json| strict::parse(&json, MAX_HEADER_VALUES).ok()).unwrap_or_default(), served }
    }

    pub(super) fn kid(&self) -> Option<&str> {
        self.header["kid"].as_str()
    }

    /// The index of the payload that was signed. The error is `None` if the key is unknown.
    pub(super) fn check(
        &self,
        payloads: &[String],
        keys: &KeySet,
        now: Timestamp,
    ) -> Result<usize, Option<&'static str>> {
        let kid = self.kid().ok_or("its protected header is unreadable or has no `kid`")?;
        let algorithm = self.header["alg"].as_str().and_then(algorithm);
        let algorithm = algorithm.ok_or("its `alg` isn't ES256, ES384, EdDSA or one of RSA's")?;
        let unprotected = &self.served["header"];
        if ["crit", "b64"].iter().any(|name| self.header.get(name).or(unprotected.get(name)).is_some()) {
            return Err(Some("its header has `crit` or `b64`"));
        }
        if unprotected.as_object().is_some_and(|members| members.keys().any(|name| self.header.get(name).is_some())) {
            return Err(Some("its unprotected header repeats a member of the protected one"));
        }
        let [protected, signature] =
            ["protected", "signature"].map(|name| self.served[name].as_str().unwrap_or_default());
        let mut result = Err(None);
        for key in keys.named(kid) {
            result = result.or_else(|_| {
                let key = key.usable(algorithm, now)?;
                let is_signed = |payload: &String| {
                    let input = signing_input(protected, payload);
                    jsonwebtoken::crypto::verify(signature, input.as_bytes(), key, algorithm).unwrap_or(false)
                };
                payloads.iter().position(is_signed).ok_or(Some("the card was changed, or another key signed it"))
            });
        }
        result
    }
}

pub(super) fn algorithm(name: &str) -> Option<Algorithm> {
    let algorithm: Algorithm = if name == "Ed25519" { Algorithm::EdDSA } else { name.parse().ok()? };
    (algorithm.family() != AlgorithmFamily::Hmac).then_some(algorithm)
}

pub(super) fn signing_input(protected: &str, payload: &str) -> String {
    let mut input = format!("{protected}.");
    URL_SAFE_NO_PAD.encode_append(payload, &mut input);
    input
}
