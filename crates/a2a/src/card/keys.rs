//! The public keys that cards are checked against, and where more may come from.

use hopseal_core::Timestamp;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

use super::jws::{self, Signed};
use super::{CardError, MAX_BYTES, MAX_VALUES};
use crate::wire::json::without_bom;
use crate::wire::{Address, strict};

/// Trusted public keys, by `kid`.
#[derive(Clone, Debug, Default)]
pub struct KeySet(Vec<Key>);

#[derive(Clone, Debug)]
pub(super) struct Key {
    jwk: Value,
    /// `None` for a kind of key that can't be used here; it matters only if a card names it.
    public: Option<DecodingKey>,
}

impl KeySet {
    /// Reads a JWKS, or one JWK. `nbf`, `exp` and `revoked`, in seconds, limit a key's validity as in a trust file.
    pub fn from_json(bytes: &[u8]) -> Result<Self, CardError> {
        let unusable = |cause: &str| CardError::Keys(cause.to_owned());
        if bytes.len() > MAX_BYTES {
            return Err(unusable(&format!("it is larger than {} MiB", MAX_BYTES >> 20)));
        }
        let document = strict::parse(without_bom(bytes), MAX_VALUES).map_err(|error| unusable(&error.to_string()))?;
        let jwks = match document.get("keys") {
            Some(Value::Array(keys)) => keys.clone(),
            None if document.get("kty").is_some() => vec![document],
            _ => return Err(unusable("it has no `keys` list")),
        };
        let key = |jwk: Value| {
            if jwk.get("d").is_some() || jwk.get("k").is_some() {
                return Err(unusable("it holds a private or symmetric key; give public keys only"));
            }
            let parsed = serde_json::from_value::<Jwk>(jwk.clone()).ok();
            Ok(Key { public: parsed.and_then(|jwk| DecodingKey::from_jwk(&jwk).ok()), jwk })
        };
        jwks.into_iter().map(key).collect::<Result<_, _>>().map(Self)
    }

    /// Adds keys, such as those fetched from a listed `jku`. A `kid` that is here already keeps its keys.
    pub fn extend(&mut self, other: Self) {
        let new: Vec<_> =
            other.0.into_iter().filter(|key| self.0.iter().all(|own| own.jwk["kid"] != key.jwk["kid"])).collect();
        self.0.extend(new);
    }

    pub(super) fn named(&self, kid: &str) -> impl Iterator<Item = &Key> {
        self.0.iter().filter(move |key| key.jwk["kid"] == kid)
    }
}

impl Key {
    /// The key, if it may check a signature of this algorithm now.
    pub(super) fn usable(&self, algorithm: Algorithm, now: Timestamp) -> Result<&DecodingKey, &'static str> {
        let member = |name| self.jwk.get(name).filter(|value| !value.is_null());
        // A bound that isn't a number makes the key unusable.
        let bound = |name, otherwise| member(name).map(|value| value.as_f64().unwrap_or(otherwise));
        let now = now.seconds() as f64;
        let allows_verify =
            |operations: &Value| operations.as_array().is_some_and(|all| all.contains(&"verify".into()));
        if member("revoked").is_some_and(|revoked| *revoked != false) {
            Err("its key is revoked")
        } else if bound("exp", f64::MIN).is_some_and(|exp| now >= exp)
            || bound("nbf", f64::MAX).is_some_and(|nbf| now < nbf)
        {
            Err("its key has expired or isn't valid yet")
        } else if member("use").is_some_and(|purpose| purpose != "sig") || !member("key_ops").is_none_or(allows_verify)
        {
            Err("its key isn't for signatures")
        } else if member("alg").is_some_and(|name| name.as_str().and_then(jws::algorithm) != Some(algorithm)) {
            Err("its key is for another algorithm")
        } else {
            self.public.as_ref().ok_or("its key is of a kind that isn't supported")
        }
    }
}

/// The origins from which a card's `jku` may be fetched. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct JkuOrigins(Vec<String>);

impl JkuOrigins {
    /// Lists an origin such as `https://keys.example`. Whoever can publish there can sign any card.
    ///
    /// Over plain HTTP, anyone on the network path could, so RFC 7515 asks for TLS. Loopback needs none.
    pub fn allow(&mut self, origin: &str) -> Result<(), CardError> {
        let address = Address::parse(origin)
            .filter(|address| address.path().is_empty() && address.user_info().is_none() && address.is_protected());
        self.0.push(address.ok_or(CardError::Origin)?.origin);
        Ok(())
    }

    /// The `jku` URLs of `card` that may be fetched. Fetch them without following redirects.
    pub fn fetchable(&self, card: &[u8]) -> Vec<String> {
        let is_listed = |url: &&str| {
            Address::parse(url).is_some_and(|address| address.user_info().is_none() && self.0.contains(&address.origin))
        };
        let signatures = Signed::parse(card).map(|signed| signed.signatures).unwrap_or_default();
        let urls = signatures.iter().filter_map(|signature| signature.header["jku"].as_str()).filter(is_listed);
        urls.map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
