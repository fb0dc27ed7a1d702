//! What a reviewer is shown: the trails that need attention, and drawings of them.

use std::collections::BTreeSet;

use hopseal::{Concern, Delivery, Hash, History, Query};
use hopseal_report::{Focus, Story};
use hopseal_tests::{DAY, Scenario, acme, diamond, queue, scenario_folder, shapes, trusting};

use crate::quarantine::with_key_of_b;
use crate::rig::Rig;
use crate::world::{MEMBERS, World};

/// Page by page, which must agree with the stream.
async fn concerning(rig: &Rig, concern: Concern) -> Vec<Hash> {
    let (query, mut after, mut roots) = (Query::default().concerning(concern).newest_first(), None, Vec::new());
    loop {
        let page = rig.list(&acme(), &query.clone().scan_limit(1), after, 2, |_| true).await.unwrap();
        roots.extend(page.trails.iter().map(|history| history.view.id.root));
        after = page.next;
        if after.is_none() {
            let streamed = rig.found(query).await.into_iter().map(|history| history.view.id.root);
            assert_eq!(BTreeSet::from_iter(streamed), roots.iter().copied().collect());
            return roots;
        }
    }
}

fn root(deliveries: &[Delivery]) -> Hash {
    deliveries[0].hop().trail().root
}

#[tokio::test]
async fn concerns_are_found_newest_first_among_sound_trails() {
    let mut rig = Rig::new(shapes::trust()).await;
    let mut incidents = Vec::from_iter((0..7).map(|nonce| shapes::incident(&acme(), &nonce.to_string())));
    // Its intruder is held at first, and rejected only later.
    let mut intruded = shapes::chain(4);
    intruded.reverse();
    for (nonce, incident) in incidents.iter().enumerate() {
        rig.send_all(incident.iter().chain(&diamond(&acme(), &format!("sound {nonce}")))).await;
    }
    rig.send_all(shapes::fork().iter().chain(&intruded)).await;
    incidents.reverse();
    for _ in 0..2 {
        assert_eq!(concerning(&rig, Concern::Replay).await, Vec::from_iter(incidents.iter().map(|one| root(one))));
        assert_eq!(concerning(&rig, Concern::Fork).await, [root(&shapes::fork())]);
        assert_eq!(concerning(&rig, Concern::Rejection).await, [root(&intruded)]);
        rig.restart().await;
        rig.reindex().await.unwrap();
    }
}

#[tokio::test]
async fn a_branch_that_is_opened_twice_is_found_as_a_fork() {
    let Scenario { trust, deliveries, .. } = Scenario::named("name-opened-twice");
    for deliveries in [deliveries.clone(), deliveries.iter().rev().cloned().collect()] {
        let (mut rig, forked) = (Rig::new(trust.clone()).await, [root(&deliveries)]);
        rig.send(&deliveries[0]).await;
        rig.restart().await;
        rig.send_all(&deliveries[1..]).await;
        assert_eq!(concerning(&rig, Concern::Fork).await, forked);
        // As after a crash: only the first delivery is in the stored index.
        let successor = Rig::on(rig.storage.clone(), trust.clone(), |_| {}).await;
        assert_eq!(concerning(&successor, Concern::Fork).await, forked);
        successor.reindex().await.unwrap();
        assert_eq!(concerning(&successor, Concern::Fork).await, forked);
    }
}

#[tokio::test]
async fn a_revocation_finds_only_the_trails_that_it_puts_in_doubt() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let [before, since, after] = ["before", "since", "after"].map(|nonce| diamond(&acme(), nonce));
    rig.send_all(&before).await;
    rig.clock.advance(DAY);
    rig.send_all(&since).await;
    assert_eq!(concerning(&rig, Concern::RevokedKey).await, []);
    let stolen = rig.clock.now();
    rig.set_trust(&queue(), with_key_of_b(|key| key.revoked = Some(stolen.seconds()))).await.unwrap();
    rig.send_all(&after).await;
    assert_eq!(concerning(&rig, Concern::RevokedKey).await, [root(&since)]);
    assert_eq!(rig.backlog(&acme()).await.unwrap().deliveries, 2);
}

/// No card lies on another, and no line passes through one. Returns how many deliveries have a card.
fn assert_untangled(history: &History, focus: Focus) -> usize {
    let svg = Story::new(&history.view, &history.records).draw(focus).svg();
    let numbers = |line: &str, start: &str| -> Vec<i64> {
        let text = line.split_once(start).unwrap().1.split('"').next().unwrap();
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    let lines = |start: &'static str| svg.lines().filter(move |line| line.starts_with(start));
    let cards = Vec::from_iter(lines("<g class=\"card").map(|line| numbers(line, "translate(")));
    assert_eq!(BTreeSet::from_iter(&cards).len(), cards.len(), "{svg}");
    for line in lines("<path class=\"edge") {
        let mut path = numbers(line, " d=\"");
        if line.contains('H') {
            path.push(path[1]);
        }
        for step in path.windows(4).step_by(2) {
            let overlaps = |from: i64, to: i64, start, size| from.max(to) > start && from.min(to) < start + size;
            let is_hit =
                |card: &Vec<i64>| overlaps(step[0], step[2], card[0], 184) && overlaps(step[1], step[3], card[1], 64);
            assert!(!cards.iter().any(is_hit), "{line} in\n{svg}");
        }
    }
    lines("<g class=\"card").filter(|line| !line.contains("missing hop") && !line.contains("card fold")).count()
}

#[tokio::test]
async fn every_delivery_is_drawn_and_no_line_crosses_a_card() {
    let scenarios = Scenario::all_in(&scenario_folder()).into_iter().map(|one| (one.trust, one.deliveries));
    let shaped = [shapes::fork(), shapes::held(&acme()), shapes::fan_out(12), shapes::chain(60)];
    // Some of each world is lost, so that much of it is held.
    let worlds = (0..24).map(|seed| World::new(seed).shuffled().split_off(seed as usize % 3));
    for (trust, deliveries) in scenarios.chain(shaped.into_iter().chain(worlds).map(|all| (trusting(&MEMBERS), all))) {
        let rig = Rig::new(trust).await;
        rig.send_all(&deliveries).await;
        for history in rig.found(Query::default()).await {
            let all = history.view.branches.iter().flat_map(|branch| branch.deliveries()).count();
            assert_eq!(assert_untangled(&history, Focus::All), all);
            for focus in [Focus::Start, Focus::Branch(3), Focus::Branch(usize::MAX), Focus::Delivery(all as u64 / 2)] {
                assert_untangled(&history, focus);
            }
        }
    }
}
