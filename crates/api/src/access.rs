//! Roles, and what each operation demands of its caller.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use hopseal_core::{Tenant, Tenants};
use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

/// What a token is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

/// Roles, and the tenants in which they apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Grant {
    /// What may be done.
    pub roles: BTreeSet<Role>,
    /// Where.
    pub tenants: Arc<Tenants>,
}

/// Who may call an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Any valid token.
    Anyone,
    /// This role. The operation keeps to the caller's tenants.
    Tenant(Role),
    /// This role in every tenant, since the operation concerns the whole instance.
    Instance(Role),
    /// Only the owner of the data folder, on its machine. No token will do.
    Owner,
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

impl fmt::Display for Access {
    /// What the caller needs, to follow the word "needs".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("a token"),
            Self::Tenant(role) => write!(f, "a token with the role {role}"),
            Self::Instance(role) => write!(f, "a token with the role {role} in every tenant"),
            Self::Owner => f.write_str("the data folder itself; run the command on its machine, without --server"),
        }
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
