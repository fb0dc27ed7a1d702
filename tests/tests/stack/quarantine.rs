//! Held deliveries: promotion, expiry, discards and changes of trust.

use std::time::Duration;

use hopseal::BranchStatus::{Confirmed, Empty, ProvenanceUnconfirmed};
use hopseal::{Agent, Dismissal, Error, Query, Reason, Tenants, Trust, TrustedKey, Verdict};
use hopseal_tests::{DAY, START, acme, agent, agent_with_key, diamond, queue, trusting};

use crate::rig::Rig;
use crate::world::MEMBERS;

/// The members, with B's one key changed.
pub(crate) fn with_key_of_b(change: impl FnOnce(&mut TrustedKey)) -> Trust {
    let (mut trust, mut keys) = (trusting(&MEMBERS), agent("b").member(Tenants::All).unwrap().keys().to_vec());
    change(&mut keys[0]);
    trust.insert(Agent::new(agent("b").id().clone(), Tenants::All, keys).unwrap());
    trust
}

#[tokio::test]
async fn an_expired_delivery_that_was_checked_keeps_its_doubt_and_can_still_be_accepted() {
    let mut rig = Rig::new(trusting(&MEMBERS)).await;
    let [root, from_b, from_c, from_d] = diamond(&acme(), "n");
    rig.send_all([&root, &from_b, &from_d]).await;
    rig.clock.advance(7 * DAY);
    rig.restart().await;
    assert_eq!(rig.history(&root).await.view.branch("main/b/d").unwrap().held.len(), 1, "it expired within the window");

    rig.clock.advance(Duration::from_secs(61));
    rig.restart().await;
    assert_eq!(rig.send(&from_d).await.reason(), Some(Reason::MissingJoin));
    let branch = rig.history(&root).await.view.branch("main/b/d").unwrap().clone();
    assert_eq!(
        (branch.status, branch.held.len(), branch.dismissed[0].dismissed),
        (ProvenanceUnconfirmed, 0, Some(Dismissal::Expired))
    );

    rig.restart().await;
    assert_eq!(rig.send(&from_c).await.redecided()[0].decision.verdict(), Verdict::Accept);
    assert_eq!(rig.status(&from_d).await, Confirmed);
    assert!(rig.found(Query::default().held()).await.is_empty());
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_discarded_delivery_that_was_never_checked_stops_counting_until_it_comes_again() {
    let rig = Rig::new(trusting(&["a"])).await;
    let [root, from_b, ..] = diamond(&acme(), "n");
    let number = rig.send_all([&root, &from_b]).await[1].outcome().unwrap().number;
    assert_eq!(rig.status(&from_b).await, ProvenanceUnconfirmed);

    let trail = root.hop().trail();
    for (number, reason) in [(0, "accepted"), (9, "absent"), (number, " "), (number, "Bearer abcdefghijklmno1")] {
        assert!(matches!(rig.discard(&queue(), &trail, number, reason).await, Err(Error::Invalid(_))));
    }
    rig.discard(&queue(), &trail, number, "nobody knows this key").await.unwrap();
    assert!(rig.stores("nobody knows this key").await);
    assert_eq!(rig.status(&from_b).await, Empty);
    assert_eq!(rig.set_trust(&queue(), trusting(&MEMBERS)).await.unwrap(), []);
    assert_eq!(rig.send(&from_b).await.reason(), None);
    rig.assert_sound().await;
}

#[tokio::test]
async fn withdrawing_a_key_for_a_moment_does_not_let_an_operator_shed_a_doubt() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let [root, from_b, from_c, from_d] = diamond(&acme(), "n");
    let number = rig.send_all([&root, &from_b, &from_d]).await[2].outcome().unwrap().number;
    rig.set_trust(&queue(), trusting(&MEMBERS[..3])).await.unwrap();
    rig.discard(&queue(), &root.hop().trail(), number, "inconvenient").await.unwrap();
    rig.set_trust(&queue(), trusting(&MEMBERS)).await.unwrap();
    assert_eq!(rig.status(&from_d).await, ProvenanceUnconfirmed);
    assert_eq!(rig.send(&from_c).await.redecided().len(), 1);
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_key_that_arrives_and_does_not_fit_rejects_what_was_held() {
    let rig = Rig::new(trusting(&["a"])).await;
    let [root, from_b, ..] = diamond(&acme(), "n");
    rig.send_all([&root, &from_b]).await;
    let other = agent_with_key("b", "other").member(Tenants::All).unwrap().keys()[0].key.clone();
    let redecided = rig.set_trust(&queue(), with_key_of_b(|key| key.key = other)).await.unwrap();
    assert_eq!(redecided[0].decision.reason, Some(Reason::BadSignature));

    rig.set_trust(&queue(), trusting(&MEMBERS)).await.unwrap();
    assert_eq!(rig.send(&from_b).await.reason(), None, "a mistake in the trust file shut the hop out for good");
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_keys_validity_is_judged_by_the_hops_time() {
    let [root, from_b, ..] = diamond(&acme(), "n");
    let second = START.seconds();
    for (not_before, expires, passes) in
        [(second, second + 1, true), (second + 1, second + 9, false), (0, second, false)]
    {
        let rig =
            Rig::new(with_key_of_b(|key| (key.not_before, key.expires) = (Some(not_before), Some(expires)))).await;
        rig.clock.advance(30 * DAY);
        assert_eq!(rig.send_all([&root, &from_b]).await[1].reason(), (!passes).then_some(Reason::KeyNotValid));
    }
}

#[tokio::test]
async fn trails_that_waited_for_a_tenant_move_to_its_log_with_their_first_times() {
    for vouched_by_a_hop in [true, false] {
        let mut rig = Rig::new(trusting(if vouched_by_a_hop { &["a"] } else { &[] })).await;
        let [root, from_b, ..] = diamond(&acme(), "n");
        rig.submit(&"first".parse().unwrap(), &from_b).await.unwrap();
        assert_eq!((rig.tenants(), rig.history(&root).await.records.len()), (vec![], 1));

        rig.clock.advance(DAY);
        rig.send(&root).await;
        rig.set_trust(&queue(), trusting(&MEMBERS)).await.unwrap();
        rig.restart().await;
        let history = rig.history(&root).await;
        assert_eq!((rig.tenants(), history.view.status), (vec![acme()], Confirmed));
        assert_eq!(history.view.branch("main/b").unwrap().hops[0].first_seen, START);
        assert_eq!(history.records[0].1.submitter.as_str(), "first");
        assert_eq!(rig.found(Query::default()).await.len(), 1);
        rig.assert_sound().await;
    }
}

#[tokio::test]
async fn a_cursor_tells_nothing_of_another_tenant_that_has_no_log() {
    let rig = Rig::new(trusting(&[])).await;
    for nonce in ["1", "2", "3", "4"] {
        rig.send_all(&diamond(&"theirs".parse().unwrap(), nonce)).await;
    }
    for query in [Query::default(), Query::default().held()] {
        let query = query.scan_limit(1);
        assert!(rig.list(&"theirs".parse().unwrap(), &query, None, 1, |_| true).await.unwrap().next.is_some());
        let page = rig.list(&acme(), &query, None, 1, |_| true).await.unwrap();
        assert!(page.trails.is_empty() && page.next.is_none());
    }
}
