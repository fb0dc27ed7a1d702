//! Removing expired trails without harming the evidence that stays.

use hopseal::evidence::{BundleHeader, Scope};
use hopseal::{Delivery, Event, Field, Query, Reason, VerifyOptions};
use hopseal_tests::{DAY, Forger, START, acme, agent, diamond, on, queue, trusting};

use crate::rig::Rig;
use crate::world::MEMBERS;

/// Three trails of 40 days ago, one of 10, and a period of 30.
async fn aged() -> (Rig, [[Delivery; 4]; 4]) {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let trails = ["gone", "held", "revived", "young"].map(|nonce| diamond(&acme(), nonce));
    rig.send_all((0..4).flat_map(|hop| trails[..3].iter().map(move |trail| &trail[hop]))).await;
    rig.send_all(&diamond(&"globex".parse().unwrap(), "other")).await;
    rig.clock.advance(30 * DAY);
    rig.send_all(&trails[3]).await;
    rig.clock.advance(10 * DAY);
    assert_eq!(rig.expired(&acme()).await.unwrap().trails, [], "retention is off by default");
    rig.set_retention(&queue(), &acme(), Some(30 * DAY)).await.unwrap();
    (rig, trails)
}

#[tokio::test]
async fn expired_trails_go_and_old_proofs_hold() {
    let (mut rig, [gone, held, revived, _]) = aged().await;
    let (saved, index) = (rig.checkpoint(Some(&acme())).unwrap(), rig.history(&gone[0]).await.records[1].0);
    let before = rig.leaves().await;
    let expired = rig.expired(&acme()).await.unwrap();
    assert_eq!(expired.trails.len(), 3);
    let archive = String::from_utf8(
        rig.archive(&expired.tenant, expired.trails.iter().map(|one| one.trail.root), Vec::new()).await.unwrap(),
    )
    .unwrap();
    assert!(rig.leaves().await == before, "a dry run changed something");

    // Both come between the dry run and the removal.
    rig.hold(&queue(), &acme(), "matter-17", Some(held[0].hop().hash())).await.unwrap();
    rig.send(&agent("a").follow(&revived[0], Event::new("late")).sign(START).unwrap()).await;
    let removed = rig.remove(&queue(), expired).await.unwrap();
    assert_eq!(removed.iter().map(|removed| &removed.trail).collect::<Vec<_>>(), [&gone[0].hop().trail()]);

    for _ in 0..2 {
        assert!(!rig.stores("-gone").await && rig.stores("-held").await && rig.stores("-other").await);
        assert_eq!(rig.history(&gone[0]).await.removed, Some(rig.clock.now()));
        assert!(rig.found(Query::default().with(Field::Task, "a-gone")).await.is_empty());
        assert_eq!(rig.found(Query::default()).await.len(), 4);
        assert!(rig.send_all(&gone).await.iter().all(|receipt| receipt.reason() == Some(Reason::TrailRemoved)));
        rig.restart().await;
    }
    assert_eq!(rig.assert_sound().await.removed, 4);
    let mut check = VerifyOptions::default();
    check.saved = vec![saved.clone()];
    assert_eq!(rig.verify(check).await.unwrap().findings, []);
    assert!(rig.prove_consistency(&saved).await.unwrap().verify(&[rig.key()]).is_ok());
    assert_eq!(rig.prove_inclusion(Some(&acme()), index).await.unwrap().verify(&[rig.key()]).unwrap().1, None);

    let (archived, tombstone) = (rig.audit(&archive), rig.audit(&rig.bundle(Scope::Trail(gone[0].hop().hash())).await));
    assert_eq!((archived.findings, archived.provenance.confirmed), (vec![], 3));
    assert_eq!((tombstone.findings, tombstone.removed), (vec![], 4));
}

#[tokio::test]
async fn a_removal_is_news_only_of_a_trail_that_a_bundle_had() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let bundled = diamond(&acme(), "bundled");
    rig.send_all(&bundled).await;
    let header = BundleHeader::claimed_by(rig.bundle(Scope::Tenant).await.as_bytes()).unwrap().unwrap();
    rig.send_all(&diamond(&acme(), "later")).await;
    rig.set_retention(&queue(), &acme(), Some(DAY)).await.unwrap();
    rig.clock.advance(2 * DAY);
    assert_eq!(rig.remove(&queue(), rig.expired(&acme()).await.unwrap()).await.unwrap().len(), 2);
    let changes = rig.changes_since(&header).await.unwrap();
    assert_eq!(Vec::from_iter(changes.into_iter().map(|change| change.trail)), [bundled[0].hop().trail()]);
}

#[tokio::test]
async fn a_hold_on_the_tenant_keeps_everything_until_it_is_released() {
    let (mut rig, _) = aged().await;
    for name in ["audit", "dispute"] {
        rig.hold(&queue(), &acme(), name, None).await.unwrap();
    }
    assert!(rig.hold(&queue(), &acme(), "typo", Some(hopseal::Hash([1; 32]))).await.is_err());
    assert!(rig.release(&queue(), &acme(), "typo").await.is_err());
    rig.release(&queue(), &acme(), "audit").await.unwrap();
    rig.restart().await;
    let expired = rig.expired(&acme()).await.unwrap();
    assert_eq!((expired.trails.len(), expired.held), (0, 3));

    rig.release(&queue(), &acme(), "dispute").await.unwrap();
    let expired = rig.expired(&acme()).await.unwrap();
    assert_eq!(expired.trails.len(), 3);
    rig.set_retention(&queue(), &acme(), None).await.unwrap();
    assert_eq!(rig.remove(&queue(), expired).await.unwrap(), []);
    assert_eq!(rig.notes(&acme()).await.unwrap().len(), 6);
}

#[tokio::test]
async fn removing_a_strangers_copy_does_not_shut_out_the_real_trail() {
    let (mut rig, _) = aged().await;
    let real = diamond(&acme(), "slow");
    rig.send(&on("main", &Forger("thief-1").resign(real[0].hop()))).await;
    rig.clock.advance(8 * DAY);
    rig.restart().await;
    rig.clock.advance(30 * DAY);
    assert_eq!(rig.remove(&queue(), rig.expired(&acme()).await.unwrap()).await.unwrap().len(), 5);

    assert!(rig.send_all(&real).await.iter().all(|receipt| receipt.reason().is_none()));
    rig.restart().await;
    assert_eq!(rig.found(Query::default().with(Field::Task, "a-slow")).await.len(), 1);
    assert!(rig.audit(&rig.bundle(Scope::Trail(real[0].hop().hash())).await).is_ok());
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_trail_with_more_records_than_one_tombstone_lists_is_removed_whole() {
    let (rig, a) = (Rig::new(trusting(&["a"])).await, agent("a"));
    let root = a.start(&acme(), Event::new("t")).sign(START).unwrap();
    let chain: Vec<_> =
        std::iter::successors(Some(root), |last| a.follow(last, Event::new("t")).sign(START).ok()).take(2100).collect();
    rig.send_all(chain.iter().rev()).await;
    rig.set_retention(&queue(), &acme(), Some(DAY)).await.unwrap();
    rig.clock.advance(DAY);
    rig.remove(&queue(), rig.expired(&acme()).await.unwrap()).await.unwrap();
    assert_eq!(rig.assert_sound().await.removed, 4199);
}
