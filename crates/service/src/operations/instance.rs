//! The instance's keys, tenants, audit records and cluster.

use hopseal_api::instance::{
    CurrentKey, GetInstance, GetKey, InstanceInfo, ListAudit, ListKeys, ListMembers, ListTenants, Reindex, RotateKey,
};
use hopseal_api::{Done, Error, Page};
use hopseal_engine::Rotation;

use super::{Call, Execute, position_after};

impl Execute for GetInstance {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(InstanceInfo {
            key: call.instance.key(),
            signer: call.instance.own_signer().id().clone(),
            now: call.instance.now(),
            window_millis: call.service.window().as_millis().try_into().unwrap_or(u64::MAX),
            quota: call.instance.config().quota,
            is_shared: call.instance.is_shared(),
            sidecar: call.service.0.options.sidecar.clone(),
        })
    }
}

impl Execute for GetKey {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(CurrentKey { key: call.instance.key() })
    }
}

impl Execute for ListKeys {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(Page::whole(call.instance.keys()))
    }
}

impl Execute for RotateKey {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let rotation = if self.revoke { Rotation::Revoke } else { Rotation::Routine };
        call.instance.rotate_key(&call.caller.name, rotation).await?;
        Ok(CurrentKey { key: call.instance.key() })
    }
}

impl Execute for ListTenants {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(Page::whole(call.tenants_with_logs(None).await?))
    }
}

impl Execute for ListAudit {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let items = call.instance.audit_entries(position_after(self.after.as_deref())?, self.limit.get()).await?;
        let next = items.last().filter(|_| items.len() == self.limit.get()).map(|last| last.index.to_string());
        Ok(Page { items, next })
    }
}

impl Execute for ListMembers {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(Page::whole(call.instance.members().await?))
    }
}

impl Execute for Reindex {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance.reindex().await?;
        Ok(Done)
    }
}
