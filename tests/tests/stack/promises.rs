//! The six promises at the end of `docs/format.md`, on seeded random trails.

use std::collections::{BTreeMap, BTreeSet};

use hopseal::evidence::{Body, Record};
use hopseal::{BranchStatus, Delivery, Event, Hash, Query, Reason, Trust, Verdict};
use hopseal_federation::{Changes, Trail};
use hopseal_log::Stored;
use hopseal_tests::{DAY, Forger, START, acme, agent, on, queue, trusting, with_broken_signature};
use rand::prelude::*;

use crate::rig::{Rig, Standing};
use crate::world::{MEMBERS, World};

/// `HOPSEAL_SEEDS=5000` tries more. A failure names its seed.
fn worlds() -> impl Iterator<Item = (u64, World)> {
    let seeds = std::env::var("HOPSEAL_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    (0..seeds).map(|seed| (seed, World::new(seed)))
}

fn placed(standing: &Standing) -> BTreeSet<(Hash, String)> {
    standing.iter().flat_map(|((_, branch), (_, hops, _))| hops.iter().map(|hash| (*hash, branch.clone()))).collect()
}

async fn fed(deliveries: &[Delivery]) -> Rig {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    rig.send_all(deliveries).await;
    rig
}

#[tokio::test]
async fn the_random_trails_meet_every_row() {
    let mut reasons = BTreeSet::new();
    for (_, mut world) in worlds() {
        let receipts = Rig::new(trusting(&MEMBERS)).await.send_all(&world.shuffled()).await;
        reasons.extend(
            receipts.iter().flat_map(|receipt| receipt.redecided()).filter_map(|outcome| outcome.decision.reason),
        );
        reasons.extend(receipts.iter().filter_map(|receipt| receipt.reason()));
    }
    let unmet: Vec<_> =
        Reason::ALL.iter().filter(|reason| !reasons.contains(reason)).map(|reason| reason.as_str()).collect();
    // These depend on the line, the trust file or the instance, and have tests of their own.
    assert_eq!(
        unmet,
        [
            "malformed",
            "sensitive_content",
            "key_not_valid",
            "outside_tenant",
            "trail_removed",
            "quota_exceeded",
            "forbidden_tenant"
        ]
    );
}

#[tokio::test]
async fn only_evidence_accepts() {
    for (seed, mut world) in worlds() {
        let mut rig = fed(&world.shuffled()).await;
        let before = placed(&rig.standing().await);
        for history in rig.found(Query::default().held()).await {
            for held in history.view.branches.iter().flat_map(|branch| &branch.held).filter(|_| world.rng.random()) {
                rig.discard(&queue(), &history.view.id, held.number, "tidying").await.unwrap();
            }
        }
        rig.clock.advance(8 * DAY);
        rig.restart().await;
        let after = rig.standing().await;
        assert_eq!(placed(&after), before, "seed {seed}");
        assert!(after.values().all(|(_, _, held)| held.is_empty()), "seed {seed}");
        rig.assert_sound().await;
    }
}

#[tokio::test]
async fn noise_that_comes_first_blocks_nothing() {
    for (seed, world) in worlds() {
        let quiet = placed(&fed(&world.genuine).await.standing().await);
        let noisy = placed(&fed(&[&world.noise[..], &world.genuine].concat()).await.standing().await);
        assert!(noisy.is_superset(&quiet), "seed {seed}");
        assert!(noisy.iter().all(|(hash, branch)| world.homes.get(hash) == Some(branch)), "seed {seed}");
    }
}

#[tokio::test]
async fn a_stranger_cannot_change_the_status_of_a_closed_branch() {
    for (seed, mut world) in worlds() {
        let rig = fed(&world.genuine).await;
        for history in rig.found(Query::default()).await {
            let hashes: Vec<_> =
                history.accepted().map(|(_, delivery)| delivery.hop().hash()).chain([Hash([7; 32])]).collect();
            for branch in history.view.branches.iter().filter(|branch| branch.closed) {
                for prev in hashes.sample(&mut world.rng, 4) {
                    // The stranger even knows whose name to use.
                    let payload = serde_json::json!({"v": 1, "iss": branch.entitled[0], "tenant": "acme", "ts": 1,
                        "trail": history.view.id.root, "branch": branch.branch, "event": {"type": "intrusion"}});
                    let intrusion =
                        on(branch.branch.as_str(), &Forger("thief-1").hop(Some(*prev), payload.to_string()));
                    rig.send(&intrusion).await;
                    assert_eq!(rig.status(&intrusion).await, branch.status, "seed {seed}");
                }
            }
        }
    }
}

#[tokio::test]
async fn order_batching_repetition_and_restarts_do_not_matter() {
    for (seed, mut world) in worlds() {
        let expected = fed(&[&world.genuine[..], &world.noise].concat()).await.standing().await;
        for cache_bytes in [0, 1 << 20] {
            let mut rig = Rig::with(trusting(&MEMBERS), |config| config.cache_bytes = cache_bytes).await;
            for batch in world.shuffled().chunks(world.rng.random_range(1..9)) {
                rig.send_all(batch).await;
                if world.rng.random_bool(0.2) {
                    rig.restart().await;
                }
            }
            assert_eq!(rig.standing().await, expected, "seed {seed}");
            rig.assert_sound().await;
        }
    }
}

#[tokio::test]
async fn keys_that_come_late_end_the_same_as_keys_that_came_first() {
    for (seed, mut world) in worlds() {
        let expected = fed(&world.shuffled()).await.standing().await;
        let mut rig = Rig::with(Trust::default(), |config| config.cache_bytes = seed as usize % 2 * (1 << 20)).await;
        let deliveries = world.shuffled();
        for batch in deliveries.chunks(deliveries.len().div_ceil(5)) {
            rig.send_all(batch).await;
            let known: Vec<_> = MEMBERS.into_iter().filter(|_| world.rng.random()).collect();
            rig.set_trust(&queue(), trusting(&known)).await.unwrap();
            if world.rng.random() {
                rig.restart().await;
            }
        }
        rig.set_trust(&queue(), trusting(&MEMBERS)).await.unwrap();
        // A forgery that was judged without its key may have left a branch listed, with nothing on it.
        let telling = |standing: Standing| {
            standing
                .into_iter()
                .filter(|(_, (status, _, held))| *status != BranchStatus::Empty || !held.is_empty())
                .collect::<Standing>()
        };
        assert_eq!(telling(rig.standing().await), telling(expected), "seed {seed}");
        rig.assert_sound().await;
    }
}

/// Only the deliveries that a change could move are woken. Waking all of them must find nothing more.
#[test]
fn no_held_delivery_is_overlooked() {
    let trust = trusting(&MEMBERS);
    for (seed, mut world) in worlds() {
        let mut trails = BTreeMap::new();
        // Beyond the promises too: any hop may turn up on any branch of its trail.
        let mut deliveries = world.shuffled();
        for (one, other) in world.genuine.iter().zip(&world.genuine[1..]) {
            deliveries.insert(world.rng.random_range(0..deliveries.len()), on(other.branch().as_str(), one.hop()));
        }
        for checked in deliveries.into_iter().filter_map(|delivery| trust.check(delivery).ok()) {
            let id = checked.delivery().hop().trail();
            let (live, restored) = trails.entry(id.clone()).or_insert_with(|| (Trail::new(id.clone()), Trail::new(id)));
            let mut changes = Changes::default();
            live.admit(checked, START, &trust, &mut changes);
            changes.steps.drain(..).for_each(|(number, step)| restored.restore(number, &step).unwrap());
            assert_eq!(restored.view(&trust), live.view(&trust), "seed {seed}");
            assert_eq!(live.status(&trust), live.view(&trust).status, "seed {seed}");
            restored.clone().reconsider(&trust, &mut changes);
            assert_eq!(changes.steps, [], "seed {seed}");
        }
    }
}

#[tokio::test]
async fn repeats_are_free() {
    for (seed, mut world) in worlds() {
        let mut deliveries = world.shuffled();
        deliveries.retain(|delivery| trusting(&MEMBERS).check(delivery.clone()).is_ok());
        let mut rig = fed(&deliveries).await;
        let before = rig.leaves().await;
        rig.restart().await;
        deliveries.shuffle(&mut world.rng);
        assert!(rig.send_all(&deliveries).await.iter().all(|receipt| receipt.reason().is_some()), "seed {seed}");
        assert!(rig.leaves().await == before, "seed {seed}");
    }
}

#[tokio::test]
async fn no_hop_is_ever_accepted_on_the_wrong_branch() {
    for (seed, mut world) in worlds() {
        for receipt in Rig::new(trusting(&MEMBERS)).await.send_all(&world.shuffled()).await {
            for outcome in receipt.outcome().into_iter().chain(receipt.redecided()) {
                if outcome.decision.verdict() == Verdict::Accept {
                    assert_eq!(outcome.branch.as_str(), world.homes[&outcome.hash], "seed {seed}");
                }
            }
        }
    }
}

#[tokio::test]
async fn refusals_store_no_content() {
    for (seed, mut world) in worlds().take(10) {
        let rig = Rig::new(trusting(&MEMBERS)).await;
        let (before, secret) = (rig.size(None) as usize, format!("secret{:016}", world.rng.random::<u32>()));
        let hop = agent("a").start(&acme(), Event::new("note").with("text", secret.as_str())).sign(START).unwrap();
        let [header, payload, _] = hop.hop().parts().map(String::from_utf8_lossy);
        let lines = [
            with_broken_signature(&hop).to_string(),
            Forger("a-1").jws(&header, payload.replace(&secret, &format!("Bearer {secret}"))),
            Forger("a-1").jws(&header, payload.replace("\"v\":1", "\"v\":2")),
            format!("{{\"hop\": \"{secret}\"}}"),
        ];
        let receipts = rig.submit_all(&queue(), lines.iter().map(String::as_str)).await.unwrap();
        assert!(receipts.iter().all(|receipt| !receipt.to_string().contains(&secret)), "seed {seed}");
        assert!(!rig.stores(&secret).await && !rig.stores("acme").await, "seed {seed}");

        let stored = rig.leaves().await["instance"][before..]
            .iter()
            .map(|stored| match stored {
                Stored::Leaf(leaf) => Record::from_leaf(leaf).unwrap(),
                Stored::Removed(_) => unreachable!(),
            })
            .collect::<Vec<_>>();
        let bytes =
            [with_broken_signature(&hop).hop().to_string(), lines[1].clone(), lines[2].clone(), lines[3].clone()];
        let reasons = [Reason::BadSignature, Reason::SensitiveContent, Reason::Malformed, Reason::Malformed];
        let expected = bytes.iter().zip(reasons).map(|(bytes, reason)| Record {
            observed: START,
            submitter: queue(),
            body: Body::Refusal { digest: Hash::of(&[bytes.as_bytes()]), reason },
        });
        assert_eq!(stored, expected.collect::<Vec<_>>(), "seed {seed}");
    }
}
