//! What is remembered to save work must never change a result.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "the stack's tests use the rest")]
#[path = "stack/world.rs"]
mod world;

use std::time::Duration;

use hopseal::a2a::Reviewer;
use hopseal::a2a::findings::{Kind, Thresholds};
use hopseal::{
    Algorithm, Delivery, Event, Instance, Receipt, Signer, SigningKey, Storage, Tenants, Trust, VerifyOptions,
};
use hopseal_federation::{Changes, Trail};
use hopseal_tests::{Clock, DAY, START, acme, agent, queue, trusting};
use rand::prelude::*;

use crate::world::{MEMBERS, World};

async fn open(clock: &Clock, cache_bytes: usize) -> Instance {
    let mut config = clock.config(trusting(&MEMBERS));
    config.cache_bytes = cache_bytes;
    Instance::open(Storage::memory(), config).await.unwrap()
}

async fn remove_everything(instance: &Instance, clock: &Clock) {
    instance.set_retention(&queue(), &acme(), Some(Duration::from_secs(1))).await.unwrap();
    clock.advance(DAY);
    assert!(!instance.remove(&queue(), instance.expired(&acme()).await.unwrap()).await.unwrap().is_empty());
}

#[test]
fn a_trail_that_is_stowed_after_each_delivery_goes_on_as_if_it_had_not_been() {
    let trust = trusting(&MEMBERS);
    for seed in 0..60 {
        let deliveries = World::new(seed).shuffled();
        let id = deliveries[0].hop().trail();
        let mut trails = [(); 2].map(|()| (Trail::new(id.clone()), Changes::default()));
        for checked in deliveries.into_iter().filter(|one| one.hop().trail() == id).flat_map(|one| trust.check(one)) {
            let [kept, stowed] =
                trails.each_mut().map(|(trail, steps)| trail.admit(checked.clone(), START, &trust, steps));
            assert_eq!(kept, stowed, "seed {seed}");
            trails[1].0 = Trail::unstow(&trails[1].0.stow().unwrap(), &trust).unwrap();
        }
        let [kept, stowed] = trails.map(|(trail, changes)| (trail.view(&trust), changes.steps));
        assert_eq!(kept, stowed, "seed {seed}");
    }
}

/// Enough trails are interleaved that loading them from the log wastes blocks, which brings the spill file into use.
#[tokio::test]
async fn an_instance_with_no_cache_answers_as_one_with_room_through_changes_of_trust_and_removals() {
    let mut deliveries = Vec::from_iter((0..40).flat_map(|seed| World::new(seed).shuffled()));
    deliveries.shuffle(&mut StdRng::seed_from_u64(1));
    let mut told = Vec::new();
    for cache_bytes in [0, 1 << 30] {
        let (clock, mut answers) = (Clock::default(), Vec::new());
        let instance = open(&clock, cache_bytes).await;
        for (round, batch) in deliveries.chunks(8).enumerate() {
            let receipts = instance.submit_all(&queue(), batch).await.unwrap();
            let outcomes = |receipt: &Receipt| (receipt.to_string(), receipt.redecided().to_vec());
            answers.extend(receipts.iter().map(outcomes));
            if round % 40 == 39 {
                let known = &MEMBERS[..3 + round / 40 % 2];
                answers.push((String::new(), instance.set_trust(&queue(), trusting(known)).await.unwrap()));
            }
            if round == deliveries.len() / 10 {
                remove_everything(&instance, &clock).await;
            }
        }
        assert_eq!(instance.verify(VerifyOptions::default()).await.unwrap().findings, []);
        told.push(answers);
    }
    assert_eq!(told[0].iter().zip(&told[1]).find(|(without, with)| without != with), None);
}

#[test]
fn a_held_es256_delivery_is_stowed_with_its_bytes_and_released() {
    let signer = Signer::new("e".parse().unwrap(), SigningKey::generate(Algorithm::Es256, "k".parse().unwrap()));
    let trust = Trust::from_iter([signer.member(Tenants::All).unwrap()]);
    let root = signer.start(&acme(), Event::new("x")).sign(START).unwrap();
    let next = signer.follow(&root, Event::new("y")).sign(START).unwrap();

    let (mut trail, mut changes) = (Trail::new(root.hop().trail()), Changes::default());
    trail.admit(trust.check(next.clone()).unwrap(), START, &trust, &mut changes);
    let mut trail = Trail::unstow(&trail.stow().unwrap(), &trust).unwrap();
    trail.admit(trust.check(root).unwrap(), START, &trust, &mut changes);
    let released = Vec::from_iter(changes.redecided.iter().map(|outcome| (outcome.hash, outcome.decision.reason)));
    assert_eq!(released, [(next.hop().hash(), None)]);
}

fn task(id: &str, states: &[&str]) -> Vec<Delivery> {
    let (a, mut hops) = (agent("a"), Vec::<Delivery>::new());
    for state in states {
        let event = Event::new("transition").with("task_id", id).with("to", *state);
        let draft = match hops.last() {
            Some(last) => a.follow(last, event),
            None => a.start(&acme(), event),
        };
        hops.push(draft.sign(START).unwrap());
    }
    hops
}

#[tokio::test]
async fn a_reviewer_follows_new_events_releases_and_removals() {
    let (clock, mut reviewer) = (Clock::default(), Reviewer::new(acme()));
    let instance = open(&clock, 1 << 20).await;
    let mut kinds_after = async |hops: &[Delivery]| {
        instance.submit_all(&queue(), hops).await.unwrap();
        let found = reviewer.findings(&instance, &Thresholds::default()).await.unwrap();
        assert_eq!(found, instance.findings(None, &Thresholds::default()).await.unwrap());
        Vec::from_iter(found.iter().map(|finding| finding.kind))
    };
    let revived = task("t", &["submitted", "completed", "working"]);
    assert_eq!(kinds_after(&[]).await, []);
    assert_eq!(kinds_after(&revived[2..]).await, [], "a held hop shows nothing");
    assert_eq!(kinds_after(&revived[..2]).await, [Kind::Defect]);

    let resumed = task("u", &["submitted", "auth-required", "working"]);
    assert!(!kinds_after(&resumed[..2]).await.contains(&Kind::ResumedWithoutAuthorization));
    assert!(kinds_after(&resumed[2..]).await.contains(&Kind::ResumedWithoutAuthorization));

    remove_everything(&instance, &clock).await;
    assert_eq!(kinds_after(&[]).await, []);
}

#[tokio::test]
async fn a_defect_across_branches_is_found_whichever_arrives_first() {
    let (a, transition) = (agent("a"), |to| Event::new("transition").with("task_id", "t").with("to", to));
    let root = a.start(&acme(), transition("submitted")).open("x", [a.id()]).open("y", [a.id()]).sign(START).unwrap();
    let [x, y] = [("x", "completed"), ("y", "working")]
        .map(|(name, to)| a.enter(&root, name, transition(to)).sign(START).unwrap());
    for hops in [[&root, &x, &y], [&root, &y, &x]] {
        let instance = open(&Clock::default(), 1 << 20).await;
        instance.submit_all(&queue(), hops).await.unwrap();
        let found = instance.findings(None, &Thresholds::default()).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|finding| finding.kind)), [Kind::Defect]);
    }
}
