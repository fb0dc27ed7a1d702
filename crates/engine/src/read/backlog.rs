//! How full a quarantine list is.

use hopseal_core::{Tenant, Timestamp};

use crate::engine::Engine;
use crate::error::Error;
use crate::logs::index;

/// How full a tenant's quarantine list is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// How many deliveries are on it.
    pub deliveries: usize,
    /// When the oldest of them was first seen.
    pub oldest: Option<Timestamp>,
}

/// See `Instance::backlog`.
pub(crate) async fn backlog(engine: &Engine, tenant: &Tenant) -> Result<Backlog, Error> {
    let _guard = engine.read_guard(Some(tenant)).await?;
    let mut backlog = Backlog::default();
    let count = |held: index::HeldEntry| {
        if let Some((first_seen, _)) = held.listed.filter(|_| held.trail.tenant == *tenant) {
            backlog.deliveries += 1;
            backlog.oldest = Some(backlog.oldest.map_or(first_seen, |oldest| oldest.min(first_seen)));
        }
    };
    engine.shared().home(tenant).each_held(count).await?;
    Ok(backlog)
}
