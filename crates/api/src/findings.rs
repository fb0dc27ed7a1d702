//! A tenant's findings at a glance. [`ListFindings`](crate::tasks::ListFindings) lists them all.

use hopseal_a2a::findings::Finding;
use hopseal_core::Tenant;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::{Input, Limit};

/// Count a tenant's findings under the default thresholds, and give the latest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CountFindings {
    /// Which tenant.
    pub tenant: Tenant,
    /// How many findings of each group to give.
    #[serde(default)]
    pub latest: Limit,
}
operation!(
    CountFindings -> FindingCounts, Get ["/v1/tenants/{tenant}/findings/count"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// A tenant's findings, in two groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FindingCounts {
    /// Defects, and every other finding that isn't a burst.
    pub defects: FindingGroup,
    /// Bursts of new tasks, cancellations or failed authentications.
    pub bursts: FindingGroup,
}

/// One group of findings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FindingGroup {
    /// How many there are.
    pub count: usize,
    /// The latest of them, newest first.
    pub latest: Vec<Finding>,
}
