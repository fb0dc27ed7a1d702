//! Who is calling, and what they may do.

mod oidc;
mod sessions;
mod tokens;
pub(crate) mod turns;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{HeaderMap, StatusCode, header};
use hopseal_core::{Event, Hash, Submitter, Tenant, Tenants, Timestamp};
use hopseal_evidence::exchange::Credential;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

pub(crate) use self::oidc::Issuer;
pub use self::tokens::{Token, TokenError, Tokens};
pub(crate) use self::turns::Turns;
use crate::app::App;
use crate::problem::Problem;

/// What a token is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Submits deliveries.
    Submit,
    /// Reads trails and evidence.
    Read,
    /// Another instance, which the token's name names.
    Peer,
    /// Submits, reads and administers.
    Admin,
}

/// Roles, and the tenants in which they hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// What may be done.
    pub roles: BTreeSet<Role>,
    /// Where.
    pub tenants: Arc<Tenants>,
}

/// What a route demands.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Nothing. The handler gets no [`Caller`].
    Open,
    /// Any valid token.
    Anyone,
    /// This role. The handler keeps to the caller's tenants, as `InTenant` does.
    Tenant(Role),
    /// This role in every tenant, since the route tells of the whole instance.
    Instance(Role),
    /// A token that another server on the same database signed. The handler gets no [`Caller`].
    Member,
}

/// An authenticated client.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Caller {
    /// The token's name, or `oidc:` and the subject. Records are attributed to it.
    pub(crate) name: Submitter,
    #[serde(flatten)]
    pub(crate) grant: Grant,
    pub(crate) expires: Option<Timestamp>,
    /// The hash of its secret, if it is one of the server's own tokens.
    #[serde(skip)]
    pub(crate) token: Option<Hash>,
    #[serde(skip)]
    revoked: Arc<AtomicBool>,
}

impl App {
    /// The caller that holds this secret, whether a header or a cookie brought it.
    pub(crate) async fn authenticate(&self, secret: &str) -> Result<Arc<Caller>, Problem> {
        let caller = match &self.issuer {
            _ if secret.starts_with(Credential::PREFIX) => {
                let peer = self.instance.authenticate_peer(secret).await?.ok_or_else(not_valid)?;
                let grant = Grant { roles: [Role::Peer].into(), tenants: peer.audience.tenants.into() };
                Arc::new(Caller::new(peer.name.parse().map_err(|_| not_valid())?, grant, None))
            }
            Some(issuer) if !secret.starts_with(tokens::PREFIX) => Arc::new(issuer.caller(secret).await?),
            _ => self.tokens.caller(Hash::of(&[secret.as_bytes()])).await?.ok_or_else(not_valid)?,
        };
        caller.is_current(self).map(|()| caller)
    }

    /// Records what a caller did in the instance's own log, with the id of its token. A full disk doesn't stop it.
    pub(crate) async fn record_access(&self, caller: &Caller, mut event: Event) -> Result<(), Problem> {
        if let Some(id) = caller.token.and_then(|hash| self.tokens.id_of(hash)) {
            event = event.with("token", id);
        }
        Ok(self.instance.audit_or_defer(&caller.name, event).await?)
    }
}

impl Caller {
    /// One that only its expiry ends.
    pub(crate) fn new(name: Submitter, grant: Grant, expires: Option<Timestamp>) -> Self {
        Self { name, grant, expires, token: None, revoked: Arc::default() }
    }

    /// A long request asks again as it goes, so that revocation and expiry end it.
    pub(crate) fn is_current(&self, app: &App) -> Result<(), Problem> {
        let has_expired = self.expires.is_some_and(|expires| expires <= app.instance.now());
        if has_expired || self.revoked.load(Ordering::Relaxed) { Err(not_valid()) } else { Ok(()) }
    }

    pub(crate) fn may(&self, access: Access) -> Result<(), Problem> {
        let lacks = match access {
            Access::Tenant(role) if !self.grant.has(role) => format!("the role {role}"),
            Access::Instance(role) if !self.grant.has(role) || *self.grant.tenants != Tenants::All => {
                format!("the role {role} in every tenant")
            }
            Access::Member => "the instance's own key behind it".to_owned(),
            _ => return Ok(()),
        };
        Err(Problem::new(StatusCode::FORBIDDEN, format!("this needs a token with {lacks}")))
    }

    pub(crate) fn sees(&self, tenant: &Tenant) -> bool {
        self.grant.tenants.contains(tenant)
    }
}

fn not_valid() -> Problem {
    Problem::unauthorized("the token is unknown, revoked or expired; `hopseal token create` makes a new one")
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str, Problem> {
    let parts = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
    secret.ok_or_else(|| {
        Problem::unauthorized("send a token as `Authorization: Bearer …`; `hopseal token create` makes one")
    })
}

impl Grant {
    /// These roles in these tenants, where `*` is all of them.
    pub fn new(roles: impl IntoIterator<Item = Role>, tenants: impl IntoIterator<Item = Tenant>) -> Self {
        Self { roles: roles.into_iter().collect(), tenants: Arc::new(tenants.into_iter().collect()) }
    }

    /// Whether it allows what `role` does. An admin may submit and read too, but is no peer.
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role) || (role != Role::Peer && self.roles.contains(&Role::Admin))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Role {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}
