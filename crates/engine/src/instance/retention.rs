//! Retention policies, legal holds and removal.

use std::io::Write;
use std::time::Duration;

use hopseal_api::retention::{Expired, ExpiredTrail, Retention};
use hopseal_core::{Hash, Submitter, Tenant};

use super::Instance;
use crate::admin::retention;
use crate::error::Error;

impl Instance {
    /// A tenant's policy and holds.
    pub async fn retention(&self, tenant: &Tenant) -> Result<Retention, Error> {
        retention::get(&self.engine, tenant).await
    }

    /// Sets how long a tenant's trails are kept after their last record. Only [`Instance::remove`] acts on it.
    pub async fn set_retention(
        &self,
        submitter: &Submitter,
        tenant: &Tenant,
        keep: Option<Duration>,
    ) -> Result<(), Error> {
        retention::set(&self.engine, submitter, tenant, keep).await
    }

    /// Places a legal hold on one trail, or with `None` on the whole tenant. One name may cover several trails.
    pub async fn hold(
        &self,
        submitter: &Submitter,
        tenant: &Tenant,
        name: &str,
        trail: Option<Hash>,
    ) -> Result<(), Error> {
        retention::place_hold(&self.engine, submitter, tenant, name, trail).await
    }

    /// Releases every hold of this name.
    pub async fn release(&self, submitter: &Submitter, tenant: &Tenant, name: &str) -> Result<(), Error> {
        retention::release_hold(&self.engine, submitter, tenant, name).await
    }

    /// The dry run: which trails the tenant's policy would remove now.
    pub async fn expired(&self, tenant: &Tenant) -> Result<Expired, Error> {
        let unsent = self.export_position().await?.map_or(u64::MAX, |position| position.first_unsent(tenant));
        retention::find_expired(&self.engine, tenant, unsent).await
    }

    /// Streams a bundle of these trails to `out`. Put it on disk before calling [`Instance::remove`].
    pub async fn archive<W: Write + Send + 'static>(
        &self,
        tenant: &Tenant,
        roots: impl IntoIterator<Item = Hash>,
        out: W,
    ) -> Result<W, Error> {
        retention::archive(&self.engine, tenant, roots, out).await
    }

    /// Fails if [`Instance::remove`] would, because this process has no right to change stored records.
    pub async fn check_right_to_remove(&self) -> Result<(), Error> {
        Ok(self.shared().storage.repack.check_right().await?)
    }

    /// Removes the expired trails, and returns those that went: one that has since gained a record or a hold stays.
    /// Ingest and queries wait meanwhile. It also finishes a removal that was interrupted.
    pub async fn remove(&self, submitter: &Submitter, expired: Expired) -> Result<Vec<ExpiredTrail>, Error> {
        retention::remove(&self.engine, submitter, expired).await
    }
}
