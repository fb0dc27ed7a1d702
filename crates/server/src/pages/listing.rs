//! Lists of trails across tenants, with the work for one page bounded.

use std::cmp::Reverse;

use hopseal_core::{Tenant, Timestamp, TrailId, Trust};
use hopseal_engine::{Concern, Field, History, Query};
use hopseal_federation::DeliveryView;
use hopseal_report::Badge;

use super::frame::{hop_address, task_address, trail_address};

/// What a page can be asked to show: its name in an address, its heading, and the concern behind it.
pub(super) const TROUBLES: [Trouble; 5] = [
    Trouble { name: "fork", heading: "Forks", concern: Some(Concern::Fork) },
    Trouble { name: "replay", heading: "Replays", concern: Some(Concern::Replay) },
    Trouble { name: "unconfirmed", heading: "Unconfirmed branches", concern: None },
    Trouble { name: "revoked", heading: "Hops under a revoked key", concern: Some(Concern::RevokedKey) },
    Trouble { name: "rejected", heading: "Other rejections", concern: Some(Concern::Rejection) },
];

#[derive(Clone, Copy)]
pub(super) struct Trouble {
    pub(super) name: &'static str,
    pub(super) heading: &'static str,
    /// `None` for held deliveries that raise a doubt.
    concern: Option<Concern>,
}

/// One trail in a list.
pub(super) struct Row {
    pub(super) id: TrailId,
    pub(super) href: String,
    pub(super) status: Badge,
    pub(super) at: Timestamp,
    pub(super) deliveries: usize,
    pub(super) rejected: usize,
    pub(super) held: usize,
    /// Whether its time, task and trouble come from only one part of a very large trail.
    pub(super) is_part: bool,
    pub(super) started_by: Option<String>,
    /// A task that it tells of, with the address of its page.
    pub(super) task: Option<(String, String)>,
    /// The first delivery with the trouble that was asked for, and how many more have it.
    pub(super) trouble: Option<(DeliveryView, usize)>,
}

impl Trouble {
    /// Narrows a query by the index.
    pub(super) fn narrow(self, query: Query) -> Query {
        match self.concern {
            Some(concern) => query.concerning(concern),
            None => query.held(),
        }
    }

    pub(super) fn deliveries<'h>(self, history: &'h History, trust: &Trust) -> Vec<&'h DeliveryView> {
        if let Some(concern) = self.concern {
            return concern.deliveries(history, trust);
        }
        let mut doubtful = Vec::new();
        for branch in &history.view.branches {
            let doubts: foldhash::HashSet<_> = branch.doubts.iter().collect();
            let held = branch.held.iter().chain(&branch.dismissed);
            doubtful.extend(held.filter(|held| doubts.contains(&held.explanation)));
        }
        doubtful
    }
}

impl Row {
    /// `sought` picks the task that is named, if the trail has it.
    pub(super) fn of(history: &History, troubled: &[&DeliveryView], sought: Option<&str>) -> Self {
        let (id, branches) = (history.view.id.clone(), &history.view.branches);
        let accepted = || branches.iter().flat_map(|on| &on.hops).filter_map(|hop| history.delivery(hop.number));
        let is_told = |task: &&str| accepted().any(|delivery| Field::Task.matches(delivery.hop(), task));
        let task = sought.filter(is_told).or_else(|| accepted().find_map(|delivery| delivery.hop().searchable()[1]));
        let latest = history.records.last().map(|(_, record)| record.observed).or(history.removed).unwrap_or_default();
        let first = troubled.first();
        let totals = history.view.totals();
        Self {
            href: first.map_or_else(|| trail_address(&id), |delivery| hop_address(&id, delivery.number)),
            status: history.removed.map_or(Badge::status(history.view.status), |_| Badge::quiet("removed")),
            at: troubled.iter().map(|delivery| delivery.first_seen).max().unwrap_or(latest),
            deliveries: totals.deliveries(),
            rejected: totals.rejected,
            held: totals.held,
            is_part: history.view.part.is_some(),
            started_by: accepted()
                .find(|first| first.hop().prev().is_none())
                .map(|root| root.hop().author().to_string()),
            task: task.map(|task| (task.to_owned(), task_address(&id.tenant, task))),
            trouble: first.map(|delivery| ((*delivery).clone(), troubled.len() - 1)),
            id,
        }
    }
}

pub(super) fn newest_first(rows: &mut Vec<Row>) {
    rows.sort_by_key(|row| (Reverse(row.at), row.id.root));
    rows.dedup_by(|a, b| a.id == b.id);
}

/// Each tenant's share of an amount, and at least `least`.
pub(super) fn share(amount: usize, tenants: &[Tenant], least: usize) -> usize {
    amount.div_ceil(tenants.len().max(1)).max(least)
}
