//! How long trails are kept, legal holds, and removal.

use std::collections::BTreeMap;
use std::time::Duration;

use hopseal_core::{BranchStatus, Hash, Tenant, Timestamp, TrailId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::{Download, Input};

/// Read a tenant's retention period and legal holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRetention {
    /// Which tenant.
    pub tenant: Tenant,
}
operation!(
    GetRetention -> Retention, Get ["/v1/tenants/{tenant}/retention", "/v1/retention"], Input::Query, Lookup,
    Tenant(Read) in tenant
);

/// Set how long a tenant's trails are kept after their last record. This removes nothing by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetRetention {
    /// Which tenant.
    pub tenant: Tenant,
    /// The period. Null keeps everything.
    #[serde(deserialize_with = "Option::deserialize")]
    pub keep_seconds: Option<u64>,
}
operation!(
    SetRetention -> Retention, Put ["/v1/tenants/{tenant}/retention", "/v1/retention"], Input::SMALL_JSON, Change,
    Tenant(Admin) in tenant
);

/// Place a legal hold on a tenant, or on one of its trails. One name may cover several trails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlaceHold {
    /// Which tenant.
    pub tenant: Tenant,
    /// The matter that it is for.
    pub name: String,
    /// Only this trail: its id, or the start of it.
    pub trail: Option<String>,
}
operation!(
    PlaceHold -> Retention, Post ["/v1/tenants/{tenant}/retention/holds", "/v1/retention/holds"], Input::SMALL_JSON,
    Change, Tenant(Admin) in tenant
);

/// Release every legal hold of one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseHold {
    /// Which tenant.
    pub tenant: Tenant,
    /// The name under which they were placed.
    pub name: String,
}
operation!(
    ReleaseHold -> Retention, Post ["/v1/tenants/{tenant}/retention/releases", "/v1/retention/releases"],
    Input::SMALL_JSON, Change, Tenant(Admin) in tenant
);

/// List the trails that retention would remove now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListExpired {
    /// Which tenant.
    pub tenant: Tenant,
}
operation!(
    ListExpired -> Expired, Get ["/v1/tenants/{tenant}/retention/expired", "/v1/retention/expired"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Export trails that are about to be removed, as one bundle. Put it on disk and verify it before you remove them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArchiveTrails {
    /// Which tenant.
    pub tenant: Tenant,
    /// The trails' ids.
    pub trails: Vec<Hash>,
}
operation!(
    ArchiveTrails -> Download, Post ["/v1/tenants/{tenant}/retention/archive", "/v1/retention/archive"],
    Input::LARGE_JSON, Scan, Tenant(Admin) in tenant
);

/// Remove the trails that have expired, for good. The answer lists those that were removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveExpired {
    /// Which tenant.
    pub tenant: Tenant,
    /// Only these, and each only if it still has so many records. Give what you have archived.
    pub only: Option<BTreeMap<Hash, u64>>,
}
operation!(
    RemoveExpired -> Expired, Post ["/v1/tenants/{tenant}/retention/removals", "/v1/retention/removals"],
    Input::LARGE_JSON, Job, Tenant(Admin) in tenant
);

/// A tenant's retention period and legal holds. By default everything is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retention {
    /// Which tenant.
    pub tenant: Tenant,
    /// How long a trail is kept after its last record. Null means for ever.
    pub keep_seconds: Option<u64>,
    /// The holds in force.
    pub holds: Vec<Hold>,
}

/// A legal hold. While any covers a trail, retention leaves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The matter that it is for, by which it is released.
    pub name: String,
    /// The root of the trail that it covers; `None` for the whole tenant.
    pub trail: Option<Hash>,
    /// When it was placed.
    pub since: Timestamp,
}

/// The trails of one tenant that are past its retention period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Expired {
    /// Whose trails.
    pub tenant: Tenant,
    /// The trails that no hold keeps.
    pub trails: Vec<ExpiredTrail>,
    /// How many more are old enough, and under a hold or still to be sent on.
    pub held: u64,
}

/// A trail that is past its retention period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExpiredTrail {
    /// Which trail.
    #[serde(flatten)]
    pub trail: TrailId,
    /// How it stands.
    pub status: BranchStatus,
    /// How many records it has.
    pub records: u64,
    /// When the last of them was written.
    pub last_observed: Timestamp,
}

impl Retention {
    /// How long a trail is kept after its last record; `None` for ever.
    pub fn keep(&self) -> Option<Duration> {
        self.keep_seconds.map(Duration::from_secs)
    }

    /// Whether a trail whose last record is from `last_observed` is past the period at `now`.
    pub fn has_expired(&self, last_observed: Timestamp, now: Timestamp) -> bool {
        self.keep().is_some_and(|keep| last_observed.after(keep) <= now)
    }

    /// Whether a legal hold covers this trail.
    pub fn has_hold_on(&self, trail: &TrailId) -> bool {
        self.holds.iter().any(|hold| hold.trail.is_none_or(|root| root == trail.root))
    }
}
