//! Held deliveries. Nothing here can force an accept.

use hopseal_core::{Branch, BranchStatus, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_federation::DeliveryView;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::{Done, Input, Items, Limit, Page};

/// List a tenant's held deliveries, trail by trail. `limit` counts trails, and a very large trail has a page for each part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuarantine {
    /// Which tenant.
    pub tenant: Tenant,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many items the page may have.
    #[serde(default)]
    pub limit: Limit,
}
operation!(
    ListQuarantine -> Page<HeldDelivery>, Get ["/v1/tenants/{tenant}/quarantine"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Count a tenant's held deliveries. It reads only the index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CountHeld {
    /// Which tenant.
    pub tenant: Tenant,
}
operation!(CountHeld -> HeldCount, Get ["/v1/tenants/{tenant}/quarantine/count"], Input::Query, Scan, Tenant(Read) in tenant);

/// List a tenant's trails that have held deliveries, in order of trail id, with the oldest few of each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListHeldTrails {
    /// Which tenant.
    pub tenant: Tenant,
    /// How many deliveries of each trail to give.
    #[serde(default)]
    pub per_trail: Limit,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many items the page may have.
    #[serde(default)]
    pub limit: Limit,
    /// End the page, however short, after reading about this many records. It is capped at 131,072, the default.
    pub scan_limit: Option<usize>,
}
operation!(
    ListHeldTrails -> Page<HeldTrail>, Get ["/v1/tenants/{tenant}/quarantine/trails"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Read every held delivery, even those of tenants that have no log yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FindHeld {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// Only those that were delivered on this branch.
    pub branch: Option<Branch>,
    /// Only those whose hop's hash starts with these hex digits.
    pub hash: Option<String>,
}
operation!(FindHeld -> Items<HeldDelivery>, Get ["/v1/quarantine"], Input::Query, Scan, Tenant(Read) in tenant);

/// Take a held delivery off the quarantine list. If its signature was checked, its doubt stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    /// Which tenant.
    pub tenant: Tenant,
    /// The trail's id.
    pub trail: Hash,
    /// The delivery's number in the trail.
    pub number: u64,
    /// Why, for the record.
    #[schemars(length(min = 1, max = 512))]
    pub reason: String,
}
operation!(
    Discard -> Done, Post ["/v1/tenants/{tenant}/trails/{trail}/discard", "/v1/quarantine/discards"],
    Input::SMALL_JSON, Change, Tenant(Admin) in tenant
);

/// A delivery on the quarantine list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldDelivery {
    /// Its trail.
    #[serde(flatten)]
    pub trail: TrailId,
    /// Where it was delivered.
    pub branch: Branch,
    /// The delivery, and why it is held.
    #[serde(flatten)]
    pub delivery: DeliveryView,
    /// Who submitted it.
    pub submitter: Option<Submitter>,
    /// When it leaves the list, unless something releases it first.
    pub expires: Timestamp,
    /// What would release it, in words.
    pub released_by: String,
}

/// How full a tenant's quarantine list is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldCount {
    /// How many deliveries are on it.
    pub deliveries: usize,
    /// When the oldest of them was first seen.
    pub oldest: Option<Timestamp>,
}

/// A trail that has deliveries on the quarantine list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldTrail {
    /// Which trail.
    #[serde(flatten)]
    pub id: TrailId,
    /// The status of its worst branch.
    pub status: BranchStatus,
    /// How many of its deliveries are held.
    pub held: usize,
    /// The oldest of them, oldest first. Of a very large trail, they come from the first part that has any.
    pub deliveries: Vec<HeldDelivery>,
}
