//! How far the hops in this store have been sent on to somewhere else.

use std::collections::BTreeMap;

use hopseal_core::Tenant;
use serde::{Deserialize, Serialize};

use super::Instance;
use crate::error::Error;

/// Part of the stored format.
const KEY: &str = "sidecar/spool";

/// How far a program that sends an instance's hops on has come. Retention spares the trails that it has yet to send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportPosition {
    /// Where it sends them.
    #[serde(rename = "url")]
    pub destination: String,
    /// For each tenant, the index of the first record that it hasn't sent.
    pub sent: BTreeMap<Tenant, u64>,
}

impl ExportPosition {
    /// The index of the first record of a tenant's log that hasn't been sent.
    pub fn first_unsent(&self, tenant: &Tenant) -> u64 {
        self.sent.get(tenant).copied().unwrap_or(0)
    }

    /// How many records of these tenants' logs haven't been sent.
    pub fn backlog(&self, instance: &Instance, tenants: &[Tenant]) -> u64 {
        let unsent = |tenant| instance.follow(tenant, None).position().saturating_sub(self.first_unsent(tenant));
        tenants.iter().map(unsent).sum()
    }
}

impl Instance {
    /// The saved position, if anything sends this instance's hops on.
    pub async fn export_position(&self) -> Result<Option<ExportPosition>, Error> {
        Ok(self.shared().cell(KEY.to_owned()).await?.value)
    }

    /// Saves the position. `None` says that hops are no longer sent on.
    pub async fn set_export_position(&self, position: Option<ExportPosition>) -> Result<(), Error> {
        self.shared().cell::<ExportPosition>(KEY.to_owned()).await?.set(position).await
    }
}
