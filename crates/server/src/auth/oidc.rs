//! Bearer tokens of an OpenID Connect issuer.

use hopseal_api::{Grant, Role};
use hopseal_core::Timestamp;
use hopseal_net::Unverified;
use hopseal_service::{Caller, Tokens};
use serde_json::Value;

use crate::problem::Problem;
use crate::{Oidc, ServeError};

pub(crate) struct Issuer {
    settings: Oidc,
    verifier: hopseal_net::Issuer,
}

impl Issuer {
    pub(crate) fn new(settings: &Oidc) -> Result<Self, ServeError> {
        let verifier = hopseal_net::Issuer::new(&settings.issuer, &settings.audience, settings.jwks_url.as_deref())?;
        Ok(Self { settings: settings.clone(), verifier })
    }

    pub(super) async fn caller(&self, jwt: &str) -> Result<Caller, Problem> {
        let refused = |cause: &dyn std::fmt::Display| Problem::unauthorized(format!("the JWT isn't accepted: {cause}"));
        let claims = self.verifier.claims(jwt).await.map_err(|error| match error {
            Unverified::NotAJwt => super::not_valid(),
            Unverified::Refused(cause) => refused(&cause),
            Unverified::NoKeys => Problem::unavailable("the OIDC issuer's keys can't be fetched; try again"),
        })?;
        let subject = claims["sub"].as_str().filter(|subject| !subject.is_empty());
        let name = subject.and_then(|subject| format!("{}{subject}", Tokens::OIDC_PREFIX).parse().ok());
        let roles = claim_values(&claims, self.settings.roles_claim.as_deref().unwrap_or("hopseal_roles"));
        let roles = roles.flat_map(str::split_whitespace).filter_map(|role| role.parse().ok());
        let tenants = claim_values(&claims, self.settings.tenants_claim.as_deref().unwrap_or("hopseal_tenants"));
        let name = name.ok_or_else(|| refused(&"its subject is empty, too long, or holds control characters"))?;
        // The issuer can't grant the peer role, since only the operator names peers.
        let grant = Grant::new(roles.filter(|role| *role != Role::Peer), tenants.filter_map(|name| name.parse().ok()));
        let expires = claims["exp"].as_f64().map(|seconds| Timestamp::from_millis((seconds * 1000.0) as u64));
        Ok(Caller::external(name, grant, expires))
    }
}

/// A claim's strings, whether it has one or a list.
fn claim_values<'a>(claims: &'a Value, claim: &str) -> impl Iterator<Item = &'a str> {
    let value = if claim.starts_with('/') { claims.pointer(claim) } else { claims.get(claim) };
    let values = match value {
        Some(Value::Array(values)) => values.as_slice(),
        Some(value) => std::slice::from_ref(value),
        None => &[],
    };
    values.iter().filter_map(Value::as_str)
}
