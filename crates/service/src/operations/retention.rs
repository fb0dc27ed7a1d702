//! Retention periods, legal holds, and removing what has expired.

use std::time::Duration;

use hopseal_api::retention::{
    ArchiveTrails, Expired, GetRetention, ListExpired, PlaceHold, ReleaseHold, RemoveExpired, SetRetention,
};
use hopseal_api::wire::JSON_LINES;
use hopseal_api::{Download, Error};
use hopseal_core::{Event, Tenant};

use super::{Call, Execute};
use crate::lookup::find_trail;

impl Execute for GetRetention {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(call.instance.retention(&self.tenant).await?)
    }
}

impl Execute for SetRetention {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance
            .set_retention(&call.caller.name, &self.tenant, self.keep_seconds.map(Duration::from_secs))
            .await?;
        Ok(call.instance.retention(&self.tenant).await?)
    }
}

impl Execute for PlaceHold {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let root = match &self.trail {
            Some(digits) => Some(find_trail(&call, digits, Some(&self.tenant)).await?.root),
            None => None,
        };
        call.instance.hold(&call.caller.name, &self.tenant, &self.name, root).await?;
        Ok(call.instance.retention(&self.tenant).await?)
    }
}

impl Execute for ReleaseHold {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance.release(&call.caller.name, &self.tenant, &self.name).await?;
        Ok(call.instance.retention(&self.tenant).await?)
    }
}

impl Execute for ListExpired {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        expired(&call, &self.tenant).await
    }
}

impl Execute for ArchiveTrails {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance.checkpoint(Some(&self.tenant))?;
        // Otherwise the caller would learn only after writing the archive that nothing can be removed.
        call.instance.check_right_to_remove().await?;
        let access = Event::new("export").with("tenant", self.tenant.as_str()).with("format", "archive");
        call.service.record_access(&call.caller, access).await?;
        Ok(Download::new(JSON_LINES, async move |out| {
            call.instance.archive(&self.tenant, self.trails, out).await?;
            Ok(())
        }))
    }
}

impl Execute for RemoveExpired {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.instance.check_right_to_remove().await?;
        let mut expired = expired(&call, &self.tenant).await?;
        if let Some(only) = &self.only {
            expired.trails.retain(|one| only.get(&one.trail.root) == Some(&one.records));
        }
        let held = expired.held;
        let trails = call.instance.remove(&call.caller.name, expired).await?;
        Ok(Expired { tenant: self.tenant, trails, held })
    }
}

async fn expired(call: &Call, tenant: &Tenant) -> Result<Expired, Error> {
    if call.instance.retention(tenant).await?.keep_seconds.is_none() {
        let detail = format!("tenant {tenant} keeps everything; `hopseal retention set` gives it a period");
        return Err(Error::conflict(detail));
    }
    Ok(call.instance.expired(tenant).await?)
}
