//! Keys as JWKs (RFC 7517, RFC 8037).

use base64_simd::URL_SAFE_NO_PAD as BASE64URL;
use curve25519_dalek::edwards::CompressedEdwardsY;
use p256::ecdsa;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use zeroize::Zeroizing;

use crate::keys::{Public, Secret};
use crate::spelling::UnknownMembers;
use crate::{KeyId, PublicKey, SigningKey, TrustedKey};

/// Why a JWK can't be used. Messages never quote key material.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// Not JSON, or not shaped like a JWK.
    #[error("not a JWK with `kty` and `kid` (line {line}, column {column})")]
    Syntax {
        /// Where, counted from 1.
        line: usize,
        /// Where on that line.
        column: usize,
    },
    /// Symmetric, RSA, or on another curve.
    #[error("only Ed25519 (`kty` OKP) and P-256 (`kty` EC) keys can sign hops")]
    Unsupported,
    /// A private key where a public one belongs.
    #[error("it holds a private key (`d`); list only the public half, and replace the key if this file was shared")]
    Private,
    /// A member is missing or wrongly encoded.
    #[error("`{0}` must be 32 bytes in base64url without padding")]
    Member(&'static str),
    /// Not a point of the curve, or one of small order, for which anyone can sign.
    #[error("it is off the curve or of small order; generate a new key")]
    Weak,
    /// It is marked for another purpose.
    #[error("its `use` or `key_ops` says that it isn't for checking signatures; list a signing key")]
    Purpose,
    /// A time is text, negative or has a fraction.
    #[error("`{0}` must be whole seconds since 1970, as a number")]
    Time(&'static str),
    /// A member is plainly meant as `revoked`, `exp` or `nbf`, but has another name.
    #[error("`{}` would be ignored; name it `{meant}`, in whole seconds since 1970", .found.escape_debug())]
    Misspelt {
        /// The name in the file.
        found: String,
        /// The right name.
        meant: &'static str,
    },
    /// The two halves don't belong together.
    #[error("its public half doesn't belong to `d`")]
    Mismatch,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Jwk {
    kty: String,
    crv: Option<String>,
    pub(crate) kid: KeyId,
    x: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    d: Option<Zeroizing<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nbf: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exp: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked: Option<Time>,
    #[serde(rename = "use", skip_serializing)]
    purpose: Option<String>,
    #[serde(skip_serializing)]
    key_ops: Option<Vec<String>>,
    #[serde(flatten, skip_serializing)]
    unknown: UnknownMembers,
}

impl Jwk {
    fn parse(text: &str) -> Result<Self, KeyError> {
        serde_json::from_str(text).map_err(|error| KeyError::Syntax { line: error.line(), column: error.column() })
    }

    fn public_key(&self) -> Result<PublicKey, KeyError> {
        let public = match (self.kty.as_str(), self.crv.as_deref()) {
            ("OKP", Some("Ed25519")) => {
                let x = *bytes(self.x.as_ref(), "x")?;
                CompressedEdwardsY(x).decompress().filter(|point| !point.is_small_order()).ok_or(KeyError::Weak)?;
                Public::Ed25519(x.try_into().map_err(|_| KeyError::Weak)?)
            }
            ("EC", Some("P-256")) => {
                let point = [&[4][..], &*bytes(self.x.as_ref(), "x")?, &*bytes(self.y.as_ref(), "y")?].concat();
                Public::P256(ecdsa::VerifyingKey::from_sec1_bytes(&point).map_err(|_| KeyError::Weak)?)
            }
            _ => return Err(KeyError::Unsupported),
        };
        Ok(PublicKey(public))
    }

    /// Whether it has the member `nbf`, `exp` or `revoked` that is named.
    pub(crate) fn has_time(&self, name: &str) -> bool {
        match name {
            "nbf" => self.nbf.is_some(),
            "exp" => self.exp.is_some(),
            "revoked" => self.revoked.is_some(),
            _ => false,
        }
    }

    pub(crate) fn trusted(&self) -> Result<TrustedKey, KeyError> {
        if self.d.is_some() {
            return Err(KeyError::Private);
        }
        let key = self.public_key()?;
        if self.purpose.as_ref().is_some_and(|purpose| purpose != "sig")
            || self.key_ops.as_ref().is_some_and(|operations| !operations.iter().any(|one| one == "verify"))
        {
            return Err(KeyError::Purpose);
        }
        if let Some((found, meant)) = self.unknown.misspelt(|name| self.has_time(name)) {
            return Err(KeyError::Misspelt { found: found.to_owned(), meant });
        }
        Ok(TrustedKey {
            kid: self.kid.clone(),
            key,
            not_before: seconds(self.nbf.as_ref(), "nbf")?,
            expires: seconds(self.exp.as_ref(), "exp")?,
            revoked: seconds(self.revoked.as_ref(), "revoked")?,
        })
    }
}

/// Not a `serde_json::Value`, which would read `{"$serde_json::private::RawValue": "1"}` as the number 1.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Time {
    Number(Number),
    #[serde(skip_serializing)]
    Other(IgnoredAny),
}

/// Some languages write whole seconds as `1798761000.0`.
fn seconds(time: Option<&Time>, name: &'static str) -> Result<Option<u64>, KeyError> {
    let whole = |time: &Time| match time {
        Time::Number(time) => time.as_f64().filter(|time| *time >= 0.0 && time.fract() == 0.0).map(|time| time as u64),
        Time::Other(_) => None,
    };
    time.map(|time| whole(time).ok_or(KeyError::Time(name))).transpose()
}

fn bytes(text: Option<&String>, name: &'static str) -> Result<Zeroizing<[u8; 32]>, KeyError> {
    let decoded = text.and_then(|text| BASE64URL.decode_to_vec(text).ok()).map(Zeroizing::new);
    decoded.and_then(|bytes| bytes[..].try_into().ok()).map(Zeroizing::new).ok_or(KeyError::Member(name))
}

impl From<&TrustedKey> for Jwk {
    fn from(trusted: &TrustedKey) -> Self {
        let text = |bytes: &[u8]| Some(BASE64URL.encode_to_string(bytes));
        let (kty, crv, x, y) = match &trusted.key.0 {
            Public::Ed25519(key) => ("OKP", "Ed25519", text(key.as_ref()), None),
            Public::P256(key) => {
                let point = key.to_sec1_point(false);
                ("EC", "P-256", point.x().and_then(|x| text(x)), point.y().and_then(|y| text(y)))
            }
        };
        let [nbf, exp, revoked] = [trusted.not_before, trusted.expires, trusted.revoked]
            .map(|time| time.map(|time| Time::Number(time.into())));
        Self {
            kty: kty.into(),
            crv: Some(crv.into()),
            kid: trusted.kid.clone(),
            x,
            y,
            d: None,
            nbf,
            exp,
            revoked,
            purpose: None,
            key_ops: None,
            unknown: UnknownMembers::default(),
        }
    }
}

impl TrustedKey {
    /// Reads a public JWK.
    pub fn from_jwk(text: &str) -> Result<Self, KeyError> {
        Jwk::parse(text)?.trusted()
    }
}

impl Serialize for TrustedKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Jwk::from(self).serialize(serializer)
    }
}

impl SigningKey {
    /// Reads a private JWK.
    pub fn from_jwk(text: &str) -> Result<Self, KeyError> {
        let jwk = Jwk::parse(text)?;
        let public = jwk.public_key()?;
        let d = bytes(jwk.d.as_deref(), "d")?;
        let key = match public.0 {
            Public::Ed25519(_) => Self::from_seed(&d, jwk.kid),
            Public::P256(_) => {
                let secret = ecdsa::SigningKey::from_slice(&*d).map_err(|_| KeyError::Mismatch)?;
                Self { kid: jwk.kid, secret: Secret::P256(Box::new(secret)) }
            }
        };
        if key.public_key() == public { Ok(key) } else { Err(KeyError::Mismatch) }
    }

    /// The private JWK. Store it where only its agent can read it.
    pub fn to_jwk(&self) -> Zeroizing<String> {
        let d = Zeroizing::new(match &self.secret {
            Secret::Ed25519(key) => BASE64URL.encode_to_string(key.as_bytes()),
            Secret::P256(key) => BASE64URL.encode_to_string(key.to_bytes()),
        });
        Zeroizing::new(crate::json::to_string(&Jwk { d: Some(d), ..Jwk::from(&TrustedKey::from(self)) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(members: &str) -> Result<TrustedKey, KeyError> {
        let jwk = crate::json::to_string(&TrustedKey::from(&SigningKey::from_seed(&[1; 32], "k".parse().unwrap())));
        TrustedKey::from_jwk(&jwk.replace('}', &format!(",{members}}}")))
    }

    #[test]
    fn times_are_whole_seconds_however_the_number_is_spelled() {
        assert_eq!(read_with(r#""exp":1798761000.0"#).unwrap().expires, Some(1_798_761_000));
        for time in ["1798761000.5", "-1", r#""1798761000""#, "true", r#"{"$serde_json::private::RawValue":"1"}"#] {
            assert!(matches!(read_with(&format!(r#""revoked":{time}"#)), Err(KeyError::Time("revoked"))), "{time}");
        }
    }

    #[test]
    fn a_key_for_another_purpose_is_refused() {
        assert!(read_with(r#""use":"sig","key_ops":["verify"]"#).is_ok());
        for members in [r#""use":"enc""#, r#""key_ops":["deriveKey"]"#] {
            assert!(matches!(read_with(members), Err(KeyError::Purpose)), "{members}");
        }
    }
}
