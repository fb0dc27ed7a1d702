//! Who made a request, and how that is known.

use base64_simd::{STANDARD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::keys::{DigestKey, fingerprint, pseudonym};
use super::{Redactor, Safe};
use crate::Caller;
use crate::wire::json::Object;

/// How a record knows its principal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Whoever made the record checked a token or a certificate.
    Verified,
    /// The agent said so.
    Vouched,
    /// The credential names them, and whoever made the record didn't check it.
    Claimed,
    /// Nobody is named: the principal is a keyed fingerprint of the credential.
    Fingerprint,
}

/// Someone known to have made a request or given an approval.
#[derive(Clone, Copy)]
pub struct Principal<'a> {
    name: &'a str,
    personal: bool,
    basis: Basis,
}

impl<'a> Principal<'a> {
    /// A person, for whom the agent vouches. Stored as a pseudonym.
    pub fn person(name: &'a str) -> Self {
        Self { name, personal: true, basis: Basis::Vouched }
    }

    /// A program, for which the agent vouches. Stored by name, unless that looks like an address or a credential.
    pub fn service(name: &'a str) -> Self {
        Self { name, personal: false, basis: Basis::Vouched }
    }

    /// The same principal, known in another way.
    #[must_use]
    pub fn known_by(self, basis: Basis) -> Self {
        Self { basis, ..self }
    }
}

impl Redactor<'_> {
    /// Attributes a request to `principal`, who presented `credential`.
    pub fn named_caller(&self, principal: Principal<'_>, credential: Option<&str>) -> Caller {
        let clear = (!principal.personal).then(|| self.id(principal.name)).filter(|id| &**id == principal.name);
        let (name, key) = match clear {
            Some(name) => (name, self.digest_key.clone()),
            None => {
                // A token names its holder, so its fingerprint has to be erased along with the pseudonym.
                let key = self.keys.make_principal_key(principal.name);
                (pseudonym(&key), DigestKey::new(&key))
            }
        };
        Caller {
            principal: Some(name),
            principal_basis: Some(principal.basis),
            credential: credential.map(|credential| fingerprint(&key, credential)),
            ..Caller::default()
        }
    }

    /// Attributes a request to whoever holds `credential`.
    pub(crate) fn unnamed_caller(&self, credential: &str) -> Caller {
        let principal = Some(fingerprint(&self.digest_key, credential));
        Caller { principal, principal_basis: Some(Basis::Fingerprint), ..Caller::default() }
    }

    /// Attributes a request to the subject of a JWT or the user of a Basic credential, and gives the token's scope.
    pub(crate) fn claimed_caller(&self, scheme: &str, credential: &str) -> Option<(Caller, Option<Safe>)> {
        let claim = |name: &str, personal| {
            let principal = Principal { name, personal, basis: Basis::Claimed };
            (!name.is_empty()).then(|| self.named_caller(principal, Some(credential)))
        };
        if scheme.eq_ignore_ascii_case("basic") {
            let pair = STANDARD.decode_to_vec(credential).ok()?;
            return Some((claim(String::from_utf8_lossy(&pair).split_once(':')?.0, true)?, None));
        }
        let payload = URL_SAFE_NO_PAD.decode_to_vec(credential.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        let claims = Object::from_bytes(&payload)?;
        let client = claims.text("client_id").or_else(|| claims.text("azp"));
        let subject = claims.text("sub").or_else(|| claims.text("email")).or_else(|| client.clone())?;
        let is_service = Some(&subject) == client.as_ref() || subject.starts_with("spiffe://");
        Some((claim(&subject, !is_service)?, claims.text("scope").map(|scope| self.name(&scope))))
    }
}
