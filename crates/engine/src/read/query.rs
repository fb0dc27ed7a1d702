//! Which trails to find.

use hopseal_core::{BranchStatus, Tenant, Timestamp, Trust};

use crate::logs::concerns::Concern;
use crate::logs::history::History;
use crate::logs::index::Field;
use crate::logs::load::LoadedTrail;

/// Which trails to list. The default is all of them, log by log, oldest first.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    pub(super) tenant: Option<Tenant>,
    pub(super) terms: Vec<(Field, Vec<String>)>,
    pub(super) since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    pub(super) only_held: bool,
    pub(super) concern: Option<Concern>,
    pub(super) status: Option<BranchStatus>,
    pub(super) in_parts: bool,
    pub(super) scan_limit: Option<usize>,
    pub(super) newest_first: bool,
    pub(super) by_latest: bool,
    /// Whether the scan leaves out the records after the hour of `until`.
    pub(super) stops_at_until: bool,
    pub(super) limit: Option<usize>,
}

impl Query {
    /// Only this tenant's, if one is given.
    pub fn tenant(mut self, tenant: impl Into<Option<Tenant>>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// Only trails with a delivery that has this value, whatever became of it. Several such must all be met.
    pub fn with(self, field: Field, value: &str) -> Self {
        self.with_any(field, vec![value.to_owned()])
    }

    /// As [`Query::with`], where any one of these values will do.
    ///
    /// Of several such conditions, the one that fewest trails meet is looked up in the index, and sets the order.
    pub fn with_any(mut self, field: Field, values: Vec<String>) -> Self {
        self.terms.push((field, values));
        self
    }

    /// Only trails with a record that the instance observed from `since` on and before `until`.
    pub fn observed(mut self, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        self.since = since;
        self.until = until;
        self
    }

    /// Only trails with a delivery that counts as held. They come in the order of their ids, and not by age.
    pub fn held(mut self) -> Self {
        self.only_held = true;
        self
    }

    /// Only trails with this concern.
    pub fn concerning(mut self, concern: Concern) -> Self {
        self.concern = Some(concern);
        self
    }

    /// Only trails with this status, if one is given.
    pub fn status(mut self, status: impl Into<Option<BranchStatus>>) -> Self {
        self.status = status.into();
        self
    }

    /// Has [`Instance::trails`](crate::Instance::trails) give a very large trail as [several parts](crate::TrailParts)
    /// in turn, which bounds its memory. With [`Query::held`] or [`Query::concerning`], it gives only the parts that
    /// have such a delivery.
    pub fn in_parts(mut self) -> Self {
        self.in_parts = true;
        self
    }

    /// Bounds the records that are read in one go. [`Instance::list`](crate::Instance::list) then ends its page,
    /// however short. [`Instance::trails`](crate::Instance::trails) lets retention and reindexing take a turn, and goes
    /// on.
    pub fn scan_limit(mut self, records: usize) -> Self {
        self.scan_limit = Some(records);
        self
    }

    /// Within each log, the newest first. [`Instance::trails`](crate::Instance::trails) goes by each trail's latest
    /// record. [`Instance::list`](crate::Instance::list) goes by its first, so that a trail that grows keeps its
    /// position between pages.
    pub fn newest_first(mut self) -> Self {
        self.newest_first = true;
        self
    }

    /// As [`Query::newest_first`], but [`Instance::list`](crate::Instance::list) goes by each trail's latest record and
    /// not its first. That reads far less of a busy log. A trail that grows meanwhile moves to the front, so later
    /// pages miss it. With an end to the time, what is sought must be in a record from before the end of that hour.
    pub fn latest_first(mut self) -> Self {
        self.by_latest = true;
        self.stops_at_until = true;
        self.newest_first()
    }

    /// No more than this many from each log, over all pages of a listing.
    pub fn at_most_per_log(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) fn is_in_time(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    /// The index only narrows the search; the records decide.
    pub(super) fn is_met_by(&self, loaded: &LoadedTrail, trust: &Trust) -> bool {
        loaded.steps.iter().any(|step| self.is_in_time(step.observed))
            && loaded.matches.iter().all(Option::is_some)
            && self.status.is_none_or(|status| loaded.trail.status(trust) == status)
    }

    /// A concern is raised by single deliveries, so each part of a trail is checked separately.
    pub(super) fn is_raised_in(&self, history: &History, trust: &Trust) -> bool {
        self.concern.is_none_or(|concern| !concern.deliveries(history, trust).is_empty())
    }
}
