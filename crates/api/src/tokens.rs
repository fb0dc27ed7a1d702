//! The service's bearer tokens.

use hopseal_core::{Submitter, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::{Done, Grant, Input, Page, Role};

/// Read the name, roles and tenants of the caller's token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WhoAmI {}
operation!(WhoAmI -> Identity, Get ["/v1/whoami"], Input::Query, Lookup, Anyone);

/// List every token, revoked ones too, oldest first and without their secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListTokens {}
operation!(ListTokens -> Page<Token>, Get ["/v1/tokens"], Input::Query, Lookup, Instance(Admin));

/// Make a token. Its secret can't be shown again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    /// The submitter that its records get. For a peer, the peer's name. Without it, the token gets a name of its own.
    pub name: Option<Submitter>,
    /// What it may do.
    pub roles: Vec<Role>,
    /// Where, or `*` for everywhere.
    pub tenants: Vec<Tenant>,
    /// How many seconds it lasts. Without it, until it is revoked.
    #[schemars(range(min = 1))]
    pub expires_in: Option<u64>,
}
operation!(CreateToken -> NewToken, Post ["/v1/tokens"], Input::SMALL_JSON, Create, Instance(Admin));

/// Revoke the token with this id, or all with this name. Their streams end too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RevokeToken {
    /// A token's id, or a name.
    #[schemars(length(min = 1))]
    pub id: String,
}
operation!(RevokeToken -> Done, Delete ["/v1/tokens/{id}", "/v1/tokens"], Input::Query, Change, Instance(Admin));

/// Who the caller is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// The token's name, or `oidc:` and the subject. Records are attributed to it.
    pub name: Submitter,
    /// What it may do.
    #[serde(flatten)]
    pub grant: Grant,
    /// When its token stops working.
    pub expires: Option<Timestamp>,
}

/// What is known of a token. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    /// Tells it from others of the same name.
    pub id: String,
    /// The submitter that its records get. For a peer, the peer's name.
    pub name: Submitter,
    /// What it may do.
    #[serde(flatten)]
    pub grant: Grant,
    /// When it was made.
    pub created: Timestamp,
    /// When it stops working.
    pub expires: Option<Timestamp>,
    /// When it was revoked.
    pub revoked: Option<Timestamp>,
}

/// A token that was just made.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    /// What is known of it from now on.
    #[serde(flatten)]
    pub token: Token,
    /// Its secret.
    #[serde(rename = "token")]
    pub secret: String,
}
