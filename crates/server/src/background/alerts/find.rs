//! What is worth an alert.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use hopseal_core::{Branch, Hash, Reason, Timestamp};
use hopseal_engine::{Change, Decided, Error, Instance, Query};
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

    pub(super) fn cursor(&self) -> HeldCursor {
        (self.at, self.id.clone())
    }

    fn about(kind: &str, view: &TrailView, branch: &Branch, delivery: &DeliveryView) -> Self {
        let tenant = view.id.tenant.to_string();
        let trail = view.id.root.to_string();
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

/// Orders the alerts about held deliveries: by when the delivery was first seen, and then by the alert's id.
pub(super) type HeldCursor = (Timestamp, String);

/// Alerts for the oldest `limit` held deliveries that were first seen in this range, starting after the cursor `after`.
///
/// It returns them all at once, because an open scan may keep a very large trail open, and only one or two can be open
/// in a process. Waiting for the webhook during the scan would block everyone else who reads such a trail.
pub(super) async fn held(
    instance: &Instance,
    first_seen: &Range<Timestamp>,
    after: Option<&HeldCursor>,
    limit: usize,
) -> Result<Vec<Alert>, Error> {
    let mut oldest = BTreeMap::new();
    let mut trails = instance.trails(Query::default().held().in_parts());
    while let Some(history) = trails.next().await? {
        for branch in &history.view.branches {
            for delivery in branch.held.iter().filter(|delivery| first_seen.contains(&delivery.first_seen)) {
                let alert = Alert::about("held", &history.view, &branch.branch, delivery);
                let cursor = alert.cursor();
                if after.is_none_or(|after| cursor > *after) {
                    oldest.insert(cursor, alert);
                }
                if oldest.len() > limit {
                    oldest.pop_last();
                }
            }
        }
    }
    Ok(oldest.into_values().collect())
}

#[cfg(test)]
mod tests {
    use hopseal_core::{Algorithm, Event, Signer, SigningKey};
    use hopseal_engine::Config;

    use super::*;

    #[tokio::test]
    async fn pages_of_held_deliveries_have_each_one_once() {
        let instance = Instance::open(hopseal_store::Storage::memory(), Config::default()).await.unwrap();
        let key = SigningKey::generate(Algorithm::Ed25519, "k".parse().unwrap());
        let stranger = Signer::new("stranger".parse().unwrap(), key);
        let sign = |_| stranger.start(&"acme".parse().unwrap(), Event::new("test")).sign(instance.now()).unwrap();
        let pending = instance.enqueue(&"test".parse().unwrap(), Vec::from_iter((0..5).map(sign))).await.unwrap();
        pending.receipts().await.unwrap();

        let range = Timestamp::default()..instance.now().after(std::time::Duration::from_secs(60));
        let mut cursor = None;
        let mut ids = BTreeSet::new();
        for expected in [2, 2, 1, 0] {
            let page = held(&instance, &range, cursor.as_ref(), 2).await.unwrap();
            assert_eq!(page.len(), expected);
            cursor = page.last().map(Alert::cursor);
            ids.extend(page.into_iter().map(|alert| alert.id));
        }
        assert_eq!(ids.len(), 5);
    }
}
