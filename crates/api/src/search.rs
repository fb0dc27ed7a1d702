//! Searching for trails by any id, with a short summary of each.

use hopseal_a2a::TaskState;
use hopseal_core::{AgentId, BranchStatus, Tenant, Timestamp, TrailId};
use hopseal_federation::{DeliveryView, Part, Totals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::values::AnyTime;
use crate::{Input, Limit, Page};

/// Search for trails and summarise each, the most recently active first.
///
/// A trail must meet every filter that is given. A very large trail may meet them in different parts.
/// A trail that grows while you page moves to the front, so later pages miss it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchTrails {
    /// Which tenant. With `trail` it may be left out, to search every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// With this task id, context id, trace id, `traceparent`, principal or agent. Give it in clear.
    ///
    /// Each of these is a separate index lookup with its own `limit` and `scan_limit`, so a trail that matches in two
    /// ways may be on two pages.
    pub id: Option<String>,
    /// Whose id starts with these hex digits: at least 4. All of them come on one page, and over 1,000 are refused.
    pub trail: Option<String>,
    /// With an accepted hop that moves a task to this state.
    pub state: Option<TaskState>,
    /// With a delivery that has this problem.
    pub problem: Option<ProblemKind>,
    /// With a record that was observed at this time or later.
    #[serde(default, with = "AnyTime")]
    pub since: Option<Timestamp>,
    /// With a record that was observed before this time.
    #[serde(default, with = "AnyTime")]
    pub until: Option<Timestamp>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many trails one lookup may find.
    pub limit: Limit,
    /// End a lookup, however little it found, after reading about this many records. It is capped at 131,072, the default.
    pub scan_limit: Option<usize>,
}
operation!(SearchTrails -> Page<TrailSummary>, Get ["/v1/trail-summaries"], Input::Query, Scan, Tenant(Read) in tenant);

/// Why a delivery needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// It is the second arm of a fork, or opens a branch a second time.
    Fork,
    /// It was rejected as a replay.
    Replay,
    /// It was rejected for another reason.
    Rejection,
    /// It is placed, but was first seen at or after the time since which its key is revoked.
    RevokedKey,
    /// It is undecided, and leaves its branch `provenance_unconfirmed`. Without `id`, these trails are paged by trail id.
    Doubt,
}

/// A trail in one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrailSummary {
    /// Which trail.
    #[serde(flatten)]
    pub id: TrailId,
    /// The status of its worst branch.
    pub status: BranchStatus,
    /// The counts for the whole trail.
    pub total: Totals,
    /// When retention removed it, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<Timestamp>,
    /// Set for a very large trail. `last_seen`, `started_by`, `task_id` and `problem` then describe only this part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// When its latest record was observed. If a `problem` was asked for, when the latest such delivery was first seen.
    pub last_seen: Timestamp,
    /// Who signed its root, if that is accepted.
    pub started_by: Option<AgentId>,
    /// The task that was searched for, or else the first one in its accepted hops.
    pub task_id: Option<String>,
    /// The deliveries with the `problem` that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<ProblemSummary>,
}

/// A trail's deliveries that have one kind of problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProblemSummary {
    /// How many there are.
    pub count: usize,
    /// The first of them.
    pub first: DeliveryView,
}

impl SearchTrails {
    /// The shortest `trail`. Fewer digits match too many trails.
    pub const MIN_TRAIL_DIGITS: usize = 4;
}

impl TrailSummary {
    /// Sorts by `last_seen`, latest first, and drops repeats. Use it to merge the results of several searches.
    pub fn sort_and_dedup(summaries: &mut Vec<Self>) {
        summaries.sort_by_key(|summary| (std::cmp::Reverse(summary.last_seen), summary.id.root));
        let mut seen = std::collections::BTreeSet::new();
        summaries.retain(|summary| seen.insert(summary.id.clone()));
    }
}
