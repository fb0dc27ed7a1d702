//! Authentication, and limits for each caller.

pub(crate) mod limiter;
mod oidc;
mod sessions;

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use hopseal_api::{Access, Grant, Role};
use hopseal_core::Hash;
use hopseal_evidence::exchange::Credential;
use hopseal_service::{Caller, Tokens};

pub(crate) use self::limiter::CallerLimiter;
pub(crate) use self::oidc::Issuer;
use crate::app::App;
use crate::problem::Problem;

/// Who may call a route.
#[derive(Clone, Copy)]
pub(crate) enum Admission {
    /// Everyone. The handler gets no [`Caller`].
    Open,
    /// A caller with this access.
    Needs(Access),
    /// Another server on the same database, with a token that the instance's key signed. The handler gets no [`Caller`].
    Member,
}

impl App {
    /// The caller that has this secret, whether a header or a cookie brought it.
    pub(crate) async fn authenticate(&self, secret: &str) -> Result<Arc<Caller>, Problem> {
        let caller = match &self.issuer {
            _ if secret.starts_with(Credential::PREFIX) => {
                let peer = self.instance.authenticate_peer(secret).await?.ok_or_else(not_valid)?;
                let mut grant = Grant::new([Role::Peer], []);
                grant.tenants = peer.audience.tenants.into();
                Arc::new(Caller::external(peer.name.parse().map_err(|_| not_valid())?, grant, None))
            }
            Some(issuer) if !secret.starts_with(Tokens::PREFIX) => Arc::new(issuer.caller(secret).await?),
            _ => self.tokens.caller(Hash::of(&[secret.as_bytes()])).await?.ok_or_else(not_valid)?,
        };
        self.require_valid(&caller)?;
        Ok(caller)
    }

    /// Fails once the caller's token is revoked or has expired. A long request calls this repeatedly.
    pub(crate) fn require_valid(&self, caller: &Caller) -> Result<(), Problem> {
        if caller.is_valid_at(self.instance.now()) { Ok(()) } else { Err(not_valid()) }
    }
}

pub(crate) fn not_valid() -> Problem {
    Problem::unauthorized("the token is unknown, revoked or expired; `hopseal token create` makes a new one")
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str, Problem> {
    let parts = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
    secret.ok_or_else(|| {
        Problem::unauthorized("send a token as `Authorization: Bearer …`; `hopseal token create` makes one")
    })
}
