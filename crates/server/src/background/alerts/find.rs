//! What is worth an alert.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use hopseal_core::{Branch, Hash, Reason, Timestamp};
use hopseal_engine::{Change, Decided, Error, Instance};
use hopseal_federation::{DeliveryView, TrailView};
use serde::{Deserialize, Serialize};

/// Every kind of [`Alert`].
pub(super) const KINDS: [&str; 5] = ["replay", "wrong_branch", "fork", "defect", "held"];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Alert {
    /// The same if it is sent again.
    pub(super) id: String,
    pub(super) kind: String,
    pub(super) at: Timestamp,
    pub(super) tenant: String,
    pub(super) trail: String,
    pub(super) branch: String,
    pub(super) hash: String,
    pub(super) description: String,
}

impl Alert {
    pub(super) fn id_of(parts: &[&str]) -> String {
        const_hex::encode(&Hash::of(&[parts.join("\n").as_bytes()]).0[..16])
    }

    fn about(kind: &str, view: &TrailView, branch: &Branch, delivery: &DeliveryView) -> Self {
        let (tenant, trail) = (view.id.tenant.to_string(), view.id.root.to_string());
        Self {
            id: Self::id_of(&[kind, &tenant, &trail, branch.as_str(), &delivery.number.to_string()]),
            kind: kind.to_owned(),
            at: delivery.first_seen,
            tenant,
            trail,
            branch: branch.to_string(),
            hash: delivery.hash.to_string(),
            description: delivery.explanation.clone(),
        }
    }
}

/// Replays and forks. A replay that arrives before its original is rejected as `wrong_branch`, so that counts too.
pub(super) async fn in_decisions(instance: &Instance, decided: &[Decided]) -> Result<Vec<Alert>, Error> {
    let mut suspects: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for one in decided.iter().filter(|one| matches!(one.change, Change::Delivered | Change::Redecided)) {
        let hop = one.delivery.hop();
        let may_reopen = one.decision.reason.is_none() && hop.prev().is_some() && !hop.opens().is_empty();
        if may_reopen || matches!(one.decision.reason, Some(Reason::Replay | Reason::WrongBranch | Reason::Fork)) {
            suspects.entry(&one.trail).or_default().push(one);
        }
    }
    let mut alerts = Vec::new();
    for (id, suspects) in suspects {
        let Some(parts) = instance.trail_parts(id).await? else { continue };
        let numbers: BTreeSet<_> = suspects.iter().filter_map(|one| parts.containing(one.number)).collect();
        for number in numbers {
            alerts.extend(in_view(&parts.read(number).await?.view, &suspects));
        }
    }
    Ok(alerts)
}

fn in_view(view: &TrailView, suspects: &[&Decided]) -> Vec<Alert> {
    let deliveries: HashMap<_, _> =
        view.branches.iter().flat_map(|branch| branch.deliveries()).map(|one| (one.number, one)).collect();
    let later_openers = view.branches.iter().flat_map(|on| on.opened_by.iter().skip(1).map(|hash| (hash, &on.branch)));
    let reopened: HashMap<_, _> = later_openers.collect();
    let alert = |one: &&Decided| {
        let delivery = deliveries.get(&one.number)?;
        match one.decision.reason {
            Some(reason) => Some(Alert::about(reason.as_str(), view, &one.branch, delivery)),
            None => reopened.get(&one.hash).map(|child| Alert {
                description: format!("{}; it forks {child}, which another hop opens too", delivery.explanation),
                ..Alert::about(Reason::Fork.as_str(), view, child, delivery)
            }),
        }
    };
    suspects.iter().filter_map(alert).collect()
}

pub(super) fn held_since(view: &TrailView, first_seen: &Range<Timestamp>) -> Vec<Alert> {
    let held = view.branches.iter().flat_map(|on| on.held.iter().map(|held| (&on.branch, held)));
    let due = held.filter(|(_, held)| first_seen.contains(&held.first_seen));
    due.map(|(branch, held)| Alert::about("held", view, branch, held)).collect()
}
