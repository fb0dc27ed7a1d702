//! Remembers what an instance has said, to hold it to that after a crash.

use std::collections::{BTreeMap, BTreeSet};

use hopseal::evidence::{Body, Checkpoint};
use hopseal::{DeliveryView, Hash, History, Instance, Query, Tenant, TrailId, VerifyOptions};
use serde_json::{Value, json};

use crate::{diamond, on, with_broken_signature};

/// The decisions that were acknowledged, and the checkpoints that were handed out.
#[derive(Default)]
pub struct Witness {
    /// Receipts and later decisions, as `reconcile --json` prints them.
    pub decisions: Vec<Value>,
    /// The tenant whose trails retention has been asked to remove.
    pub removable: Option<Tenant>,
    checkpoints: BTreeSet<String>,
}

impl Witness {
    /// Saves every log's checkpoint.
    pub fn watch(&mut self, instance: &Instance) {
        let tenants = instance.tenants();
        let notes = tenants.iter().map(Some).chain([None]).map(|tenant| instance.checkpoint(tenant).unwrap());
        // A log whose first commit failed has none.
        self.checkpoints.extend(notes.filter(|note| !note.is_empty()));
    }

    /// Panics unless the logs verify, extend every saved checkpoint, and hold every decision.
    pub async fn check(&mut self, instance: &Instance, context: &str) {
        self.watch(instance);
        let mut check = VerifyOptions::default();
        check.saved = self.checkpoints.iter().cloned().collect();
        let report = instance.verify(check).await.unwrap();
        assert!(report.is_ok(), "{context}: {:?}", report.findings);

        let (mut trails, refused) = (histories(instance).await, refusals(instance).await);
        for decision in &self.decisions {
            // A removed trail isn't listed, but answers to its id.
            if let (Some(tenant), Some(root)) = (decision["tenant"].as_str(), decision["trail"].as_str())
                && !trails.contains_key(root)
            {
                let id = TrailId { tenant: tenant.parse().unwrap(), root: root.parse().unwrap() };
                trails.extend(instance.trail(&id).await.unwrap().map(|history| (root.to_owned(), history)));
            }
            let is_kept = match decision["digest"].as_str() {
                Some(digest) => refused.contains(digest),
                None => {
                    trails.get(decision["trail"].as_str().unwrap()).is_some_and(|trail| self.keeps(trail, decision))
                }
            };
            assert!(is_kept, "{context}: acknowledged and lost: {decision}");
        }
    }

    fn keeps(&self, trail: &History, decision: &Value) -> bool {
        if trail.removed.is_some() {
            return self.removable.as_ref() == Some(&trail.view.id.tenant);
        }
        let is_it = |view: &DeliveryView| decision["hash"] == view.hash.to_string();
        trail.view.branch(decision["branch"].as_str().unwrap()).is_some_and(|branch| {
            match (decision["verdict"].as_str().unwrap(), decision["reason"].as_str()) {
                ("accept", _) | (_, Some("duplicate")) => branch.hops.iter().any(is_it),
                ("reject", _) => branch.rejected.iter().any(is_it),
                _ => branch.deliveries().any(is_it),
            }
        })
    }
}

/// How every trail stands, without the times and numbers that depend on when its deliveries came.
pub async fn standing(instance: &Instance) -> BTreeMap<String, Value> {
    let fates = |views: &[DeliveryView]| {
        BTreeSet::from_iter(views.iter().map(|view| format!("{} {}", view.hash, view.decision)))
    };
    let trail = |History { view, .. }| {
        let branches = view.branches.iter().map(|branch| {
            let deliveries =
                [&branch.hops, &branch.held, &branch.rejected, &branch.dismissed].map(|views| fates(views));
            json!([branch.branch, branch.status, branch.closed, deliveries])
        });
        json!({"status": view.status, "branches": Vec::from_iter(branches)})
    };
    histories(instance).await.into_iter().map(|(root, history)| (root, trail(history))).collect()
}

/// The lines of `trails` diamonds out of order, among them misplaced, forged, repeated, malformed and orphaned ones.
pub fn troubled_lines(tenants: &[Tenant], trails: usize, seed: u64) -> Vec<String> {
    let mut lines = Vec::new();
    for trail in 0..trails {
        let hops = diamond(&tenants[trail % tenants.len()], &format!("{seed}-{trail}"));
        let mut own = Vec::from_iter(hops.iter().map(ToString::to_string));
        match trail % 5 {
            0 => own.push(on("main/c", hops[1].hop()).to_string()),
            1 => own.push(with_broken_signature(&hops[2]).to_string()),
            2 => drop(own.remove(1)),
            3 => own.push(own[1].clone()),
            _ => own.push(format!("not a delivery {seed}-{trail}")),
        }
        lines.append(&mut own);
    }
    lines.sort_by_cached_key(|line| Hash::of(&[line.as_bytes()]));
    lines
}

async fn histories(instance: &Instance) -> BTreeMap<String, History> {
    let (mut trails, mut all) = (instance.trails(Query::default()), BTreeMap::new());
    while let Some(history) = trails.next().await.unwrap() {
        all.insert(history.view.id.root.to_string(), history);
    }
    all
}

/// The digests of what was refused on sight.
async fn refusals(instance: &Instance) -> BTreeSet<String> {
    let (keys, mut digests) = (Vec::from_iter(instance.keys().into_iter().map(|key| key.key)), BTreeSet::new());
    for index in 0..Checkpoint::claimed_by(&instance.checkpoint(None).unwrap()).unwrap().size {
        let (_, record) = instance.prove_inclusion(None, index).await.unwrap().verify(&keys).unwrap();
        if let Some(Body::Refusal { digest, .. }) = record.map(|record| record.body) {
            digests.insert(digest.to_string());
        }
    }
    digests
}
