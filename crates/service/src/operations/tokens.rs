//! Making, listing and revoking tokens.

use std::time::Duration;

use hopseal_api::tokens::{CreateToken, Identity, ListTokens, NewToken, RevokeToken, WhoAmI};
use hopseal_api::{Done, Error, Grant, Page};

use super::{Call, Execute};
use crate::Caller;

impl Execute for WhoAmI {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let Caller { name, grant, expires, .. } = call.caller;
        Ok(Identity { name, grant, expires })
    }
}

impl Execute for ListTokens {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let tokens = call.service.tokens().await?;
        tokens.reload().await?;
        Ok(Page::whole(tokens.list()))
    }
}

impl Execute for CreateToken {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let tokens = call.service.tokens().await?.acting_as(&call.caller.name);
        let grant = Grant::new(self.roles, self.tenants);
        let (token, secret) = tokens.create(self.name, grant, self.expires_in.map(Duration::from_secs)).await?;
        Ok(NewToken { token, secret })
    }
}

impl Execute for RevokeToken {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.service.tokens().await?.acting_as(&call.caller.name).revoke(&self.id).await?;
        Ok(Done)
    }
}
