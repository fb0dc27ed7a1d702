//! A clock that is set, backwards or forwards.

use std::time::Duration;

use hopseal::{Query, Timestamp};
use hopseal_tests::{DAY, acme, agent, diamond, queue, trusting};

use crate::rig::Rig;
use crate::world::MEMBERS;

async fn first_seen(rig: &Rig, nonce: &str) -> Timestamp {
    let [root, ..] = diamond(&acme(), nonce);
    rig.send(&root).await;
    rig.history(&root).await.records[0].1.observed
}

/// How many deliveries are on the quarantine list.
async fn listed(rig: &Rig) -> usize {
    let trails = rig.found(Query::default()).await;
    trails.iter().flat_map(|trail| &trail.view.branches).map(|branch| branch.held.len()).sum()
}

#[tokio::test]
async fn a_clock_that_is_set_back_hides_no_hop_and_ages_no_trail() {
    for restarts in [false, true] {
        let mut rig = Rig::new(trusting(&MEMBERS)).await;
        rig.clock.advance(400 * DAY);
        let before = first_seen(&rig, "before").await;
        rig.clock.set_back(400 * DAY);
        if restarts {
            rig.restart().await;
        }
        // Another tenant's log has no record yet, and mustn't start in the past either.
        let globex = "globex".parse().unwrap();
        let [stolen, ..] = diamond(&globex, "stolen");
        rig.send(&stolen).await;
        assert!(rig.history(&stolen).await.exposure(agent("a").id(), &"a-1".parse().unwrap(), before).is_some());

        let first = first_seen(&rig, "first").await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert!(first_seen(&rig, "second").await > first, "time stands still");

        rig.clock.advance(401 * DAY);
        assert_eq!(first_seen(&rig, "after").await, rig.clock.now());
        rig.set_retention(&queue(), &globex, Some(30 * DAY)).await.unwrap();
        assert_eq!(rig.expired(&globex).await.unwrap().trails.len(), 0);
        rig.assert_sound().await;
    }
}

#[tokio::test]
async fn a_jump_forwards_leaves_the_quarantine_list_as_it_is() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    rig.send(&diamond(&acme(), "held")[1]).await;
    rig.clock.advance(3650 * DAY);
    assert_eq!(first_seen(&rig, "later").await, rig.clock.now());
    assert_eq!(listed(&rig).await, 1);
}

#[tokio::test]
async fn a_jump_that_is_undone_before_any_record_leaves_no_trace() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    rig.clock.advance(3650 * DAY);
    rig.set_trust(&queue(), trusting(&MEMBERS)).await.unwrap();
    rig.clock.set_back(3649 * DAY);
    assert_eq!(first_seen(&rig, "n").await, rig.clock.now());
}

#[tokio::test]
async fn a_delivery_expires_once_the_window_has_really_passed() {
    let window = Duration::from_millis(50);
    let rig = Rig::with(trusting(&MEMBERS), |config| {
        config.observation_window = window;
        config.clock = hopseal::Config::default().clock;
    })
    .await;
    rig.send(&diamond(&acme(), "held")[1]).await;
    tokio::time::sleep(4 * window).await;
    rig.send(&diamond(&acme(), "later")[0]).await;
    assert_eq!(listed(&rig).await, 0);
}
