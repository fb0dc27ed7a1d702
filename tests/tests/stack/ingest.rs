//! Submitting: many callers, long trails, and floods.

use futures_util::future::join_all;
use hopseal::{BranchStatus, Delivery, Error, Event, Reason, Submitter, Verdict};
use hopseal_tests::{DAY, START, acme, agent, diamond, on, queue, trusting, with_broken_signature};

use crate::rig::Rig;
use crate::world::MEMBERS;

fn stranger(n: i64) -> Delivery {
    agent("stranger").start(&format!("tenant-{n}").parse().unwrap(), Event::new("t")).sign(START).unwrap()
}

#[tokio::test]
async fn many_tasks_each_get_their_own_decisions() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let tasks = (0..100).map(|n| {
        let instance = rig.clone();
        tokio::spawn(async move {
            let submitter: Submitter = format!("queue-{n}").parse().unwrap();
            let [root, from_b, from_c, from_d] = diamond(&format!("tenant-{}", n % 3).parse().unwrap(), &n.to_string());
            let (splice, forged) = (on("main/c", from_b.hop()), with_broken_signature(&from_c));
            let story = [(root, None), (from_b, None), (splice, Some(Reason::Replay)), (from_c, None), (from_d, None)];
            for (delivery, reason) in
                (n % 10 == 0).then_some((forged, Some(Reason::BadSignature))).into_iter().chain(story)
            {
                let receipt = instance.submit(&submitter, &delivery).await.unwrap();
                assert_eq!(receipt.reason(), reason);
                assert_eq!(serde_json::json!(receipt)["hash"], delivery.hop().hash().to_string());
                // What was acknowledged can be read.
                if let Some(outcome) = receipt.outcome() {
                    let history = instance.trail(&outcome.trail).await.unwrap().unwrap();
                    assert_eq!(history.records[outcome.number as usize].1.submitter, submitter);
                }
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(rig.assert_sound().await.provenance.confirmed, 100);
}

#[tokio::test]
async fn a_trust_change_between_queued_batches_leaves_every_decision_verifiable() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let submit = async {
        for n in 0..60 {
            drop(rig.enqueue(&queue(), &diamond(&acme(), &n.to_string())).await.unwrap());
            tokio::task::yield_now().await;
        }
    };
    let change = async {
        for known in [2, 4, 1, 3, 4] {
            rig.set_trust(&queue(), trusting(&MEMBERS[..known])).await.unwrap();
        }
    };
    tokio::join!(submit, change);
    assert_eq!(rig.assert_sound().await.provenance.confirmed, 60);
}

#[tokio::test]
async fn a_long_trail_delivered_backwards_is_all_accepted_in_order() {
    let a = agent("a");
    let root = a.start(&acme(), Event::new("t")).sign(START).unwrap();
    let chain: Vec<_> =
        std::iter::successors(Some(root), |last| a.follow(last, Event::new("t")).sign(START).ok()).take(3000).collect();
    let mut rig = Rig::new(trusting(&["a"])).await;
    rig.send_all(chain[1..].iter().rev()).await;
    rig.restart().await;
    assert_eq!(rig.send(&chain[0]).await.redecided().len(), chain.len() - 1);
    let view = rig.history(&chain[0]).await.view;
    assert_eq!(view.status, BranchStatus::Confirmed);
    assert!(view.branches[0].hops.iter().map(|hop| hop.hash).eq(chain.iter().map(|delivery| delivery.hop().hash())));
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_flood_meets_its_submitters_quota_and_crowds_out_nobody() {
    let mut rig = Rig::with(trusting(&MEMBERS), |config| config.quota = 10).await;
    let flood: Vec<_> = (0..30).map(stranger).collect();
    let [root, from_b, ..] = diamond(&acme(), "n");
    assert_eq!(rig.submit(&queue(), "garbage").await.unwrap().reason(), Some(Reason::Malformed));
    assert_eq!(rig.send(&with_broken_signature(&root)).await.reason(), Some(Reason::BadSignature));
    rig.send_all(&flood[..4]).await;
    rig.restart().await;
    let reasons: Vec<_> = rig.send_all(&flood).await.iter().map(|receipt| receipt.reason().unwrap()).collect();
    assert_eq!(reasons, [&[Reason::UnknownSigner; 8][..], &[Reason::QuotaExceeded; 22]].concat());
    assert_eq!(rig.tenants(), [], "a stranger created a log");

    let size = rig.size(None);
    assert_eq!(rig.submit(&queue(), "more garbage").await.unwrap().reason(), Some(Reason::QuotaExceeded));
    assert_eq!(rig.submit(&queue(), "garbage").await.unwrap().reason(), Some(Reason::Malformed), "a repeat is free");
    assert_eq!(rig.send(&flood[0]).await.reason(), Some(Reason::UnknownSigner), "a repeat is free");
    assert_eq!(rig.size(None), size);
    assert_eq!(rig.send(&from_b).await.reason(), Some(Reason::MissingPredecessor));
    assert_eq!(rig.send(&root).await.verdict(), Verdict::Accept);
    assert_eq!(rig.submit(&"other".parse().unwrap(), &flood[20]).await.unwrap().reason(), Some(Reason::UnknownSigner));
    rig.clock.advance(DAY);
    assert_eq!(rig.send(&flood[21]).await.reason(), Some(Reason::UnknownSigner));
    rig.assert_sound().await;
}

#[tokio::test]
async fn the_largest_hop_on_the_longest_path_fits_in_a_record() {
    let rig = Rig::new(trusting(&["a"])).await;
    let root = agent("a").start(&acme(), Event::new("t")).sign(START).unwrap();
    let [header, payload, _] = root.hop().parts().map(String::from_utf8_lossy);
    let padded = |pad| hopseal_tests::Forger("a-1").jws(&header, format!("{payload}{}", " ".repeat(pad)));
    let hop = (44_000..45_000).rev().find_map(|pad| padded(pad).parse().ok()).unwrap();
    let delivery = on(&format!("main{}", format!("/{}", "x".repeat(64)).repeat(63)), &hop);
    assert_eq!(
        rig.submit(&"s".repeat(256).parse().unwrap(), &delivery).await.unwrap().reason(),
        Some(Reason::WrongBranch)
    );
    rig.assert_sound().await;
}

#[tokio::test]
async fn closing_finishes_what_is_queued_and_then_refuses() {
    let mut rig = Rig::new(trusting(&MEMBERS)).await;
    let hops = diamond(&acme(), "n");
    let pending = rig.enqueue(&queue(), &hops).await.unwrap();
    rig.clone().close().await.unwrap();
    assert_eq!(pending.receipts().await.unwrap().len(), 4);
    assert!(matches!(rig.submit(&queue(), &hops[0]).await, Err(Error::Closed)));
    rig.restart().await;
    assert_eq!(rig.history(&hops[0]).await.accepted().count(), 4);
}
