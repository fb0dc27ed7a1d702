//! Who is calling, and what they may do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hopseal_api::{Access, Error, ErrorKind, Grant, Role};
use hopseal_core::{Hash, Submitter, Tenant, Tenants, Timestamp};

/// Someone whose identity has been established.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The name under which what they submit or change is recorded.
    pub name: Submitter,
    /// Their roles and tenants.
    pub grant: Grant,
    /// When their token stops working.
    pub expires: Option<Timestamp>,
    pub(crate) proof: Proof,
}

/// How a caller's identity was established.
#[derive(Clone, Debug)]
pub(crate) enum Proof {
    /// They can open the data folder.
    Owner,
    /// They have the secret with this hash, of one of the instance's own tokens.
    Token { hash: Hash, is_revoked: Arc<AtomicBool> },
    /// An identity provider or a peer's key vouches for them.
    External,
}

impl Caller {
    /// The owner of the data folder, who may do everything.
    pub fn owner(name: Submitter) -> Self {
        let mut grant = Grant::new([Role::Admin], []);
        grant.tenants = Tenants::All.into();
        Self { name, grant, expires: None, proof: Proof::Owner }
    }

    /// Someone whom an identity provider or a peer's key vouches for.
    pub fn external(name: Submitter, grant: Grant, expires: Option<Timestamp>) -> Self {
        Self { name, grant, expires, proof: Proof::External }
    }

    /// Whether they are the owner of the data folder.
    pub fn is_owner(&self) -> bool {
        matches!(self.proof, Proof::Owner)
    }

    /// The hash of their secret, if they have one of the instance's own tokens.
    pub fn token(&self) -> Option<Hash> {
        match self.proof {
            Proof::Token { hash, .. } => Some(hash),
            _ => None,
        }
    }

    /// Whether their token is neither expired nor revoked. A long request asks again as it goes.
    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        !self.is_revoked() && self.expires.is_none_or(|expires| now < expires)
    }

    /// Whether their token has been revoked since their identity was established.
    pub fn is_revoked(&self) -> bool {
        matches!(&self.proof, Proof::Token { is_revoked, .. } if is_revoked.load(Ordering::Relaxed))
    }

    /// Fails unless they have this access.
    pub fn require(&self, access: Access) -> Result<(), Error> {
        let has_access = match access {
            Access::Anyone => true,
            Access::Tenant(role) => self.grant.has(role),
            Access::Instance(role) => self.grant.has(role) && self.sees_every_tenant(),
            Access::Owner => self.is_owner(),
        };
        if has_access { Ok(()) } else { Err(Error::new(ErrorKind::Forbidden, format!("this needs {access}"))) }
    }

    /// Fails unless their roles apply in this tenant. The error doesn't tell whether the tenant exists.
    pub fn require_tenant(&self, tenant: &Tenant) -> Result<(), Error> {
        if self.sees(tenant) {
            return Ok(());
        }
        Err(Error::not_found("nothing that this token may see is here; check the tenant and the id"))
    }

    /// Whether their roles apply in this tenant.
    pub fn sees(&self, tenant: &Tenant) -> bool {
        self.grant.tenants.contains(tenant)
    }

    /// Whether their roles apply in every tenant.
    pub fn sees_every_tenant(&self) -> bool {
        *self.grant.tenants == Tenants::All
    }
}
