//! Finding a trail by the first digits of its id, among the tenants that the caller may see.

use hopseal_api::Error;
use hopseal_core::{Tenant, TrailId};

use crate::Call;

/// The trails whose id starts with `digits`: one, or the same root under several tenants.
pub(crate) async fn find_trails(call: &Call, digits: &str, tenant: Option<&Tenant>) -> Result<Vec<TrailId>, Error> {
    // A whole id in a known tenant needs no look at the other tenants' logs.
    if let (Some(tenant), Ok(root)) = (tenant, digits.parse()) {
        let id = TrailId { tenant: tenant.clone(), root };
        if call.instance.trail_records(&id, 0, 1).await?.is_some() {
            return Ok(vec![id]);
        }
    }
    let mut found = call.instance.trails_starting_with(digits).await?;
    found.retain(|id| call.caller.sees(&id.tenant) && tenant.is_none_or(|tenant| id.tenant == *tenant));
    let Some(first) = found.first() else {
        let within = tenant.map(|tenant| format!(" of tenant {tenant}")).unwrap_or_default();
        let detail = format!("no trail{within} has an id that starts with {digits:?}; `hopseal show --all` lists them");
        let is_hex = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        return Err(if is_hex { Error::not_found(detail) } else { Error::invalid(detail) });
    };
    if found.iter().any(|id| id.root != first.root) {
        let count = found.len();
        return Err(Error::invalid(format!(
            "{count} trails have an id that starts with {digits:?}; give more of its digits"
        )));
    }
    Ok(found)
}

/// As [`find_trails`], where there must be only one.
pub(crate) async fn find_trail(call: &Call, digits: &str, tenant: Option<&Tenant>) -> Result<TrailId, Error> {
    if digits.is_empty() {
        return Err(Error::invalid("the trail's id is empty; give the id, or the start of it"));
    }
    match <[_; 1]>::try_from(find_trails(call, digits, tenant).await?) {
        Ok([id]) => Ok(id),
        Err(found) => Err(Error::invalid(format!("{} tenants have a trail {digits}; name the tenant", found.len()))),
    }
}
