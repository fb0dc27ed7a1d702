//! Ed25519 and P-256 keys.

use std::fmt;

use p256::ecdsa;
use p256::ecdsa::signature::Signer as _;
use p256::elliptic_curve::Generate as _;

use crate::KeyId;

/// A signature algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Algorithm {
    /// EdDSA over Curve25519, checked by the rules of ZIP-215. Several times faster to check than ES256.
    Ed25519,
    /// ECDSA over P-256 with SHA-256.
    Es256,
}

/// A key that checks signatures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(crate) Public);

impl std::hash::Hash for PublicKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        match &self.0 {
            Public::Ed25519(key) => state.write(key.as_ref()),
            Public::P256(key) => state.write(key.to_sec1_point(false).as_bytes()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Public {
    Ed25519(ed25519_zebra::VerificationKey),
    P256(ecdsa::VerifyingKey),
}

/// A private key, with the id under which the trust file lists it.
#[derive(Clone)]
pub struct SigningKey {
    pub(crate) kid: KeyId,
    pub(crate) secret: Secret,
}

#[derive(Clone)]
pub(crate) enum Secret {
    Ed25519(Box<ed25519_zebra::SigningKey>),
    P256(Box<ecdsa::SigningKey>),
}

impl Algorithm {
    /// The `alg` that we write. More libraries know `EdDSA` than `Ed25519`.
    pub(crate) fn jose_name(self) -> &'static str {
        match self {
            Self::Ed25519 => "EdDSA",
            Self::Es256 => "ES256",
        }
    }
}

impl PublicKey {
    /// The algorithm that it serves.
    pub fn algorithm(&self) -> Algorithm {
        match self.0 {
            Public::Ed25519(_) => Algorithm::Ed25519,
            Public::P256(_) => Algorithm::Es256,
        }
    }

    /// Key services give ECDSA signatures in DER, where a JWS has the two numbers side by side.
    pub(crate) fn as_jose_signature(&self, signature: &[u8]) -> Vec<u8> {
        match (&self.0, ecdsa::Signature::from_der(signature)) {
            (Public::P256(_), Ok(decoded)) => decoded.to_bytes().to_vec(),
            _ => signature.to_vec(),
        }
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.0 {
            Public::Ed25519(key) => signature.try_into().is_ok_and(|signature| key.verify(&signature, message).is_ok()),
            Public::P256(key) => es256_holds(key, message, signature),
        }
    }
}

#[cfg(feature = "aws-lc")]
fn es256_holds(key: &ecdsa::VerifyingKey, message: &[u8], signature: &[u8]) -> bool {
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key.to_sec1_point(false)).verify(message, signature).is_ok()
}

#[cfg(not(feature = "aws-lc"))]
fn es256_holds(key: &ecdsa::VerifyingKey, message: &[u8], signature: &[u8]) -> bool {
    use ecdsa::signature::Verifier;
    ecdsa::Signature::from_slice(signature).is_ok_and(|signature| key.verify(message, &signature).is_ok())
}

impl SigningKey {
    /// A new random key.
    pub fn generate(algorithm: Algorithm, kid: KeyId) -> Self {
        let secret = match algorithm {
            Algorithm::Ed25519 => Secret::Ed25519(Box::new(ed25519_zebra::SigningKey::new(rand::rng()))),
            Algorithm::Es256 => Secret::P256(Box::new(ecdsa::SigningKey::generate_from_rng(&mut rand::rng()))),
        };
        Self { kid, secret }
    }

    /// The Ed25519 key with this secret seed.
    pub fn from_seed(seed: &[u8; 32], kid: KeyId) -> Self {
        Self { kid, secret: Secret::Ed25519(Box::new(ed25519_zebra::SigningKey::from_bytes(seed))) }
    }

    /// Its id.
    pub fn kid(&self) -> &KeyId {
        &self.kid
    }

    /// Its public half.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(match &self.secret {
            Secret::Ed25519(key) => Public::Ed25519(key.verification_key()),
            Secret::P256(key) => Public::P256(*key.verifying_key()),
        })
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        match &self.secret {
            Secret::Ed25519(key) => key.sign(message).to_bytes(),
            Secret::P256(key) => {
                let signature: ecdsa::Signature = key.sign(message);
                signature.to_bytes().into()
            }
        }
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("kid", &self.kid).finish_non_exhaustive()
    }
}
