//! Bearer tokens of an OpenID Connect issuer.

use std::sync::Arc;
use std::time::Duration;

use hopseal_core::Timestamp;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::Instant;

use super::{Caller, Grant, Role};
use crate::app::{http_client, with_causes};
use crate::problem::Problem;
use crate::settings::protected_url;
use crate::{Oidc, ServeError};

/// Keeps a subject from passing for a token's name.
pub(super) const PREFIX: &str = "oidc:";
/// Keys are fetched again after this long, and aren't used past `KEYS_LAST` if that fails.
const KEYS_FRESH: Duration = Duration::from_secs(600);
const KEYS_LAST: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send an unknown `kid`, so that can't be allowed to flood the issuer.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub(crate) struct Issuer {
    settings: Oidc,
    http: reqwest::Client,
    keys: RwLock<Option<Arc<Keys>>>,
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

struct Keys {
    fetched: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl Issuer {
    pub(crate) fn new(settings: &Oidc) -> Result<Self, ServeError> {
        protected_url("oidc.issuer", &settings.issuer)?;
        settings.jwks_url.as_deref().map(|url| protected_url("oidc.jwks_url", url)).transpose()?;
        Ok(Self { settings: settings.clone(), http: http_client()?, keys: None.into(), last_attempt: None.into() })
    }

    pub(super) async fn caller(&self, jwt: &str) -> Result<Caller, Problem> {
        let refused = |cause: &dyn std::fmt::Display| Problem::unauthorized(format!("the JWT isn't accepted: {cause}"));
        let header = jsonwebtoken::decode_header(jwt).map_err(|_| super::not_valid())?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(refused(&"it is signed with a shared secret"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.validate_nbf = true;

        let keys = self.keys(header.kid.as_deref()).await?;
        let mut verified = Err(refused(&"the issuer has no such key"));
        for key in keys.named(header.kid.as_deref()) {
            verified =
                verified.or_else(|_| jsonwebtoken::decode::<Value>(jwt, key, &validation).map_err(|e| refused(&e)));
        }
        let claims = verified?.claims;
        let subject = claims["sub"].as_str().filter(|subject| !subject.is_empty());
        let name = subject.and_then(|subject| format!("{PREFIX}{subject}").parse().ok());
        let roles = listed(&claims, self.settings.roles_claim.as_deref().unwrap_or("hopseal_roles"));
        let roles = roles.flat_map(str::split_whitespace).filter_map(|role| role.parse().ok());
        let tenants = listed(&claims, self.settings.tenants_claim.as_deref().unwrap_or("hopseal_tenants"));
        Ok(Caller {
            name: name.ok_or_else(|| refused(&"its subject is empty, too long, or holds control characters"))?,
            // A peer is known by a name that the operator gave it.
            grant: Grant::new(roles.filter(|role| *role != Role::Peer), tenants.filter_map(|name| name.parse().ok())),
            expires: claims["exp"].as_f64().map(|seconds| Timestamp::from_millis((seconds * 1000.0) as u64)),
            revoked: Arc::default(),
        })
    }

    async fn keys(&self, kid: Option<&str>) -> Result<Arc<Keys>, Problem> {
        let cached = |life| self.keys.read().clone().filter(|keys| keys.fetched.elapsed() < life);
        let with_kid = |life| cached(life).filter(|keys| keys.named(kid).next().is_some());
        if let Some(keys) = with_kid(KEYS_FRESH) {
            return Ok(keys);
        }
        // While one request fetches, those that have a key to go on with don't wait for it.
        let mut last_attempt = match (self.last_attempt.try_lock(), with_kid(KEYS_LAST)) {
            (Ok(guard), _) => guard,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => self.last_attempt.lock().await,
        };
        if last_attempt.is_none_or(|attempt| attempt.elapsed() >= FETCH_PAUSE) {
            *last_attempt = Some(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.keys.write() = Some(Arc::new(keys)),
                Err(error) => tracing::warn!(cause = with_causes(&*error), "the OIDC issuer's keys can't be fetched"),
            }
            *last_attempt = Some(Instant::now());
        }
        cached(KEYS_LAST).ok_or_else(|| Problem::unavailable("the OIDC issuer's keys can't be fetched; try again"))
    }

    async fn fetch(&self) -> Result<Keys, Box<dyn std::error::Error + Send + Sync>> {
        let Oidc { issuer, jwks_url, .. } = &self.settings;
        let url = match jwks_url {
            Some(url) => url.clone(),
            None => {
                let found =
                    self.get(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await?;
                if found["issuer"] != **issuer {
                    return Err(format!("its discovery document is for the issuer {}", found["issuer"]).into());
                }
                found["jwks_uri"].as_str().ok_or("its discovery document has no jwks_uri")?.to_owned()
            }
        };
        let set = self.get(&url).await?;
        // One key of a kind that we can't use doesn't spoil the set.
        let usable = |key: &Value| {
            let jwk: Jwk = serde::Deserialize::deserialize(key).ok()?;
            let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?))
        };
        let keys = set["keys"].as_array().ok_or("its key set has no `keys`")?.iter().filter_map(usable).collect();
        Ok(Keys { fetched: Instant::now(), keys })
    }

    async fn get(&self, url: &str) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let response = self.http.get(protected_url("the issuer's jwks_uri", url)?).send().await?.error_for_status()?;
        let body = axum::body::to_bytes(axum::body::Body::new(reqwest::Body::from(response)), MAX_DOCUMENT_BYTES);
        Ok(serde_json::from_slice(&body.await?)?)
    }
}

impl Keys {
    fn named(&self, kid: Option<&str>) -> impl Iterator<Item = &DecodingKey> {
        self.keys.iter().filter(move |(id, _)| kid.is_none() || id.as_deref() == kid).map(|(_, key)| key)
    }
}

/// A claim's strings, whether it has one or a list.
fn listed<'a>(claims: &'a Value, claim: &str) -> impl Iterator<Item = &'a str> {
    let value = if claim.starts_with('/') { claims.pointer(claim) } else { claims.get(claim) };
    let values = value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    values.into_iter().flatten().filter_map(Value::as_str)
}
