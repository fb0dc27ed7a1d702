//! Checks the JWTs of an OpenID Connect issuer.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::Instant;

use crate::{SetupError, http_client, protected_url, with_causes};

/// Keys are fetched again after this long, and aren't used past `KEYS_MAX_AGE` if that fails.
const KEYS_REFRESH_AFTER: Duration = Duration::from_secs(600);
const KEYS_MAX_AGE: Duration = Duration::from_secs(24 * 3600);
/// An unknown `kid` triggers a fetch, and anyone can send one. This keeps such requests from flooding the issuer.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// Why a token couldn't be verified.
#[derive(Debug, thiserror::Error)]
pub enum Unverified {
    /// It is some other kind of token.
    #[error("it isn't a JWT")]
    NotAJwt,
    /// Its signature or claims are wrong.
    #[error("{0}")]
    Refused(String),
    /// The issuer didn't answer.
    #[error("the issuer's keys can't be fetched")]
    NoKeys,
}

/// An issuer, with its keys as they were last fetched.
pub struct Issuer {
    url: String,
    audience: String,
    jwks_url: Option<String>,
    http: reqwest::Client,
    keys: RwLock<Option<Arc<Keys>>>,
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

struct Keys {
    fetched: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl Issuer {
    /// Accepts tokens that `url` made for `audience`. Without `jwks_url`, its keys are found by discovery.
    pub fn new(url: &str, audience: &str, jwks_url: Option<&str>) -> Result<Self, SetupError> {
        protected_url("oidc.issuer", url)?;
        if let Some(jwks_url) = jwks_url {
            protected_url("oidc.jwks_url", jwks_url)?;
        }
        Ok(Self {
            url: url.to_owned(),
            audience: audience.to_owned(),
            jwks_url: jwks_url.map(str::to_owned),
            http: http_client()?,
            keys: RwLock::default(),
            last_attempt: tokio::sync::Mutex::default(),
        })
    }

    /// Fetches the keys, and counts those that can check a signature.
    pub async fn count_keys(&self) -> Result<usize, String> {
        self.fetch().await.map(|keys| keys.keys.len()).map_err(|error| with_causes(&*error))
    }

    /// Verifies a token's signature, issuer, audience and times, and returns its claims.
    ///
    /// A token with no `aud`, such as an access token of Amazon Cognito, must have the audience as its `client_id`.
    pub async fn claims(&self, jwt: &str) -> Result<Value, Unverified> {
        let refused = |cause: &dyn std::fmt::Display| Unverified::Refused(cause.to_string());
        let header = jsonwebtoken::decode_header(jwt).map_err(|_| Unverified::NotAJwt)?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(refused(&"it is signed with a shared secret"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.url]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "sub"]);
        validation.validate_nbf = true;

        let keys = self.keys(header.kid.as_deref()).await?;
        let mut verified = Err(refused(&"the issuer has no such key"));
        for key in keys.matching(header.kid.as_deref()) {
            verified = jsonwebtoken::decode::<Value>(jwt, key, &validation).map_err(|error| refused(&error));
            if verified.is_ok() {
                break;
            }
        }
        let claims = verified?.claims;
        let names_audience = match claims.get("aud") {
            // `jsonwebtoken` has already checked an `aud` of these types.
            Some(Value::String(_) | Value::Array(_)) => true,
            Some(_) => false,
            None => claims["client_id"] == *self.audience,
        };
        if !names_audience {
            return Err(refused(&"it needs the configured audience as its `aud`, or with no `aud` as its `client_id`"));
        }
        Ok(claims)
    }

    async fn keys(&self, kid: Option<&str>) -> Result<Arc<Keys>, Unverified> {
        let cached = |max_age| self.keys.read().clone().filter(|keys| keys.fetched.elapsed() < max_age);
        let with_kid = |max_age| cached(max_age).filter(|keys| keys.matching(kid).next().is_some());
        if let Some(keys) = with_kid(KEYS_REFRESH_AFTER) {
            return Ok(keys);
        }
        // While one request fetches, the others use an older copy of their key if there is one, and otherwise wait.
        let mut last_attempt = match (self.last_attempt.try_lock(), with_kid(KEYS_MAX_AGE)) {
            (Ok(guard), _) => guard,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => self.last_attempt.lock().await,
        };
        if last_attempt.is_none_or(|attempt| attempt.elapsed() >= MIN_FETCH_INTERVAL) {
            *last_attempt = Some(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.keys.write() = Some(Arc::new(keys)),
                Err(error) => tracing::warn!(cause = with_causes(&*error), "the OIDC issuer's keys can't be fetched"),
            }
            *last_attempt = Some(Instant::now());
        }
        cached(KEYS_MAX_AGE).ok_or(Unverified::NoKeys)
    }

    async fn fetch(&self) -> Result<Keys, Box<dyn std::error::Error + Send + Sync>> {
        let Self { url: issuer, jwks_url, .. } = self;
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
        // Skip the keys that can't verify a signature here, and keep the rest.
        let usable = |key: &Value| {
            let jwk: Jwk = serde::Deserialize::deserialize(key).ok()?;
            if !matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)) {
                return None;
            }
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            Some((jwk.common.key_id, key))
        };
        let keys = set["keys"].as_array().ok_or("its key set has no `keys`")?.iter().filter_map(usable).collect();
        Ok(Keys { fetched: Instant::now(), keys })
    }

    async fn get(&self, url: &str) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let response = self.http.get(protected_url("the issuer's jwks_uri", url)?).send().await?.error_for_status()?;
        let body = Limited::new(reqwest::Body::from(response), MAX_DOCUMENT_BYTES).collect().await?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    }
}

impl Keys {
    fn matching(&self, kid: Option<&str>) -> impl Iterator<Item = &DecodingKey> {
        self.keys.iter().filter(move |(id, _)| kid.is_none() || id.as_deref() == kid).map(|(_, key)| key)
    }
}
