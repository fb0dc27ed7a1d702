//! Finding a trail by the first digits of its id.

use anyhow::{Result, bail};
use hopseal::{Instance, Tenant, TrailId};

/// The trails whose id starts with `digits`: one, or the same root under several tenants.
pub(crate) async fn find_trails(instance: &Instance, digits: &str, tenant: Option<&Tenant>) -> Result<Vec<TrailId>> {
    let mut found = instance.trails_starting_with(digits).await?;
    found.retain(|id| tenant.is_none_or(|tenant| id.tenant == *tenant));
    let Some(first) = found.first() else {
        let within = tenant.map(|tenant| format!(" of tenant {tenant}")).unwrap_or_default();
        bail!("no trail{within} has an id that starts with {digits:?}; `hopseal show --all` lists them");
    };
    if found.iter().any(|id| id.root != first.root) {
        bail!("{} trails have an id that starts with {digits:?}; give more of its digits", found.len());
    }
    Ok(found)
}

pub(crate) async fn find_trail(instance: &Instance, digits: &str, tenant: Option<&Tenant>) -> Result<TrailId> {
    match <[_; 1]>::try_from(find_trails(instance, digits, tenant).await?) {
        Ok([id]) => Ok(id),
        Err(found) => bail!("{} tenants have a trail {digits}; choose one with --tenant", found.len()),
    }
}
