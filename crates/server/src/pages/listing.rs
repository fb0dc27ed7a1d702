//! Lists of trails across tenants, with the work for one page bounded.

use hopseal_api::Limit;
use hopseal_api::search::{ProblemKind, TrailSummary};
use hopseal_core::Tenant;
use hopseal_report::Badge;

use super::frame::{hop_address, task_address, trail_address};

/// How many records are read for one list or lookup, among all tenants.
const SCAN_LIMIT: usize = 1000;

pub(super) const PROBLEM_FILTERS: [ProblemFilter; 5] = [
    ProblemFilter { name: "fork", heading: "Forks", kind: ProblemKind::Fork },
    ProblemFilter { name: "replay", heading: "Replays", kind: ProblemKind::Replay },
    ProblemFilter { name: "unconfirmed", heading: "Unconfirmed branches", kind: ProblemKind::Doubt },
    ProblemFilter { name: "revoked", heading: "Hops under a revoked key", kind: ProblemKind::RevokedKey },
    ProblemFilter { name: "rejected", heading: "Other rejections", kind: ProblemKind::Rejection },
];

/// A kind of problem that a page can be asked to show.
#[derive(Clone, Copy)]
pub(super) struct ProblemFilter {
    /// Its name in an address.
    pub(super) name: &'static str,
    pub(super) heading: &'static str,
    pub(super) kind: ProblemKind,
}

/// One trail in a list.
pub(super) struct Row {
    pub(super) trail: TrailSummary,
    pub(super) href: String,
    pub(super) status: Badge,
    /// A task's id, and the address of its page.
    pub(super) task: Option<(String, String)>,
}

impl Row {
    pub(super) fn of(trail: TrailSummary) -> Self {
        let href = match &trail.problem {
            Some(problem) => hop_address(&trail.id, problem.first.number),
            None => trail_address(&trail.id),
        };
        let status = if trail.removed.is_some() { Badge::quiet("removed") } else { Badge::status(trail.status) };
        let task = trail.task_id.as_ref().map(|task| (task.clone(), task_address(&trail.id.tenant, task)));
        Self { trail, href, status, task }
    }
}

/// Each tenant's share of `total`, rounded up.
pub(super) fn per_tenant(total: usize, tenants: &[Tenant]) -> usize {
    total.div_ceil(tenants.len().max(1))
}

/// How many records may be read in each of these tenants.
pub(super) fn scan_limit(tenants: &[Tenant]) -> Option<usize> {
    Some(per_tenant(SCAN_LIMIT, tenants))
}

/// The valid limit that is nearest to `count`.
pub(super) fn limit(count: usize) -> Limit {
    Limit::try_from(count.max(1)).unwrap_or(Limit::MAX)
}
