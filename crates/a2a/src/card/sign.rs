//! Signs a card in the forms that the official SDKs check.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use base64_simd::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::jws::{Signed, signing_input};
use super::{CardError, Profile};
use crate::wire::json::Object;

/// A private key for signing cards.
pub struct CardSigner {
    key: EncodingKey,
    algorithm: Algorithm,
    kid: String,
    jku: Option<String>,
}

impl CardSigner {
    /// Reads an unencrypted PKCS #8 key in PEM: P-256 for ES256, Ed25519 for EdDSA or RSA for RS256.
    pub fn from_pem(pem: &[u8], kid: &str) -> Result<Self, CardError> {
        let readings = [
            (EncodingKey::from_ec_pem(pem), Algorithm::ES256),
            (EncodingKey::from_ed_pem(pem), Algorithm::EdDSA),
            (EncodingKey::from_rsa_pem(pem), Algorithm::RS256),
        ];
        let mut keys = readings.into_iter().filter_map(|(key, algorithm)| Some((key.ok()?, algorithm)));
        let usable = keys.find(|(key, algorithm)| jsonwebtoken::crypto::sign(b"", key, *algorithm).is_ok());
        let (key, algorithm) = usable.ok_or(CardError::SigningKey)?;
        Ok(Self { key, algorithm, kid: kid.to_owned(), jku: None })
    }

    /// Reads a private Ed25519 or P-256 JWK with a `kid`, such as `hopseal keygen` writes.
    pub fn from_jwk(jwk: &[u8]) -> Result<Self, CardError> {
        let read = || {
            let jwk = Object::from_bytes(jwk)?;
            let bytes = |name| URL_SAFE_NO_PAD.decode_to_vec(jwk.text(name)?.as_bytes()).ok().map(Zeroizing::new);
            let (key, algorithm) = match &*jwk.text("crv")? {
                "Ed25519" => {
                    let pair = Ed25519KeyPair::from_seed_and_public_key(&bytes("d")?, &bytes("x")?).ok()?;
                    (EncodingKey::from_ed_der(pair.to_pkcs8v1().ok()?.as_ref()), Algorithm::EdDSA)
                }
                "P-256" => {
                    let curve = &ECDSA_P256_SHA256_FIXED_SIGNING;
                    let point = [&[4][..], &bytes("x")?, &bytes("y")?].concat();
                    let pair = EcdsaKeyPair::from_private_key_and_public_key(curve, &bytes("d")?, &point).ok()?;
                    (EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref()), Algorithm::ES256)
                }
                _ => return None,
            };
            Some(Self { key, algorithm, kid: jwk.text("kid")?.into_owned(), jku: None })
        };
        read().ok_or(CardError::SigningKey)
    }

    /// Names, in each signature, the URL at which the public key is published.
    #[must_use]
    pub fn published_at(self, jku: &str) -> Self {
        Self { jku: Some(jku.to_owned()), ..self }
    }

    /// The public key, as a JWKS.
    pub fn jwks(&self) -> Result<Value, CardError> {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.algorithm).map_err(|_| CardError::SigningKey)?;
        jwk.common.key_id = Some(self.kid.clone());
        Ok(json!({ "keys": [jwk] }))
    }

    /// Adds a signature for each of `profiles` to those that `card` has.
    ///
    /// With no profiles given, a v1.0 card gets `sdk1`, a v0.3 card `py03`, and one that serves both versions both.
    pub fn sign(&self, card: &[u8], profiles: &[Profile]) -> Result<Value, CardError> {
        let Signed { mut content, signatures } = Signed::parse(card)?;
        let mut signatures: Vec<_> = signatures.into_iter().map(|signature| signature.served).collect();
        let by_version = [("supportedInterfaces", Profile::Sdk1), ("url", Profile::Py03)];
        let by_version = by_version.into_iter().filter(|(member, _)| content.get(member).is_some());
        let profiles =
            if profiles.is_empty() { by_version.map(|(_, profile)| profile).collect() } else { profiles.to_vec() };
        if profiles.is_empty() {
            return Err(CardError::Malformed("it has neither `supportedInterfaces` nor `url`".to_owned()));
        }
        let mut header = json!({ "alg": self.algorithm, "kid": self.kid, "typ": "JOSE" });
        if let Some(jku) = &self.jku {
            header["jku"] = json!(jku);
        }
        let protected = URL_SAFE_NO_PAD.encode_to_string(header.to_string());
        for profile in profiles {
            let input = signing_input(&protected, &profile.payload(&content));
            let signature = jsonwebtoken::crypto::sign(input.as_bytes(), &self.key, self.algorithm);
            signatures
                .push(json!({ "protected": protected, "signature": signature.map_err(|_| CardError::SigningKey)? }));
        }
        content["signatures"] = signatures.into();
        // The size limit is checked on the text as it is printed, with a final line break.
        let text = format!("{content}\n");
        if Signed::parse(text.as_bytes()).is_err() { Err(CardError::Full) } else { Ok(content) }
    }
}
