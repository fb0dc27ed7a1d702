//! Pulling, what a partner sees, and witnessing.

use hopseal::evidence::exchange::{Cursor, PageRequest};
use hopseal::evidence::witness::{AddCheckpoint, Answer, cosigned_at};
use hopseal::evidence::{BundleCheck, Checkpoint, Scope, verify_bundle};
use hopseal::{BranchStatus, Delivery, Error, Event, ExportOptions, Query, Rotation, Timestamp, Trust, VerifyOptions};
use hopseal_tests::{DAY, Forger, START, acme, agent, diamond, on, queue, trusting};

use crate::link::{entry_of, introduce, pull};
use crate::rig::Rig;
use crate::tampering::{Culprit, rewritten};
use crate::world::MEMBERS;

/// Our instance and a peer that we know as `theirs`, with these agents.
async fn pair(agents: &[&str]) -> (Rig, Rig) {
    let (ours, theirs) = (Rig::new(trusting(&MEMBERS)).await, Rig::new(trusting(&MEMBERS)).await);
    introduce(&ours, "theirs", &theirs, agents).await;
    introduce(&theirs, "ours", &ours, &[]).await;
    (ours, theirs)
}

fn chain(length: usize, event: &Event) -> Vec<Delivery> {
    let (a, root) = (agent("a"), agent("a").start(&acme(), event.clone()).sign(START).unwrap());
    std::iter::successors(Some(root), |last| a.follow(last, event.clone()).sign(START).ok()).take(length).collect()
}

#[tokio::test]
async fn a_replica_resumes_and_the_echo_dies_out() {
    let (ours, mut theirs) = pair(&[]).await;
    let stranger = agent("stranger").start(&acme(), Event::new("t")).sign(START).unwrap();
    ours.send_all(
        diamond(&acme(), "one").iter().chain(&diamond(&"globex".parse().unwrap(), "private")).chain([&stranger]),
    )
    .await;
    assert_eq!(pull(&theirs, &ours).await.unwrap().deliveries, 5);
    ours.send_all(&diamond(&acme(), "two")).await;
    theirs.restart().await;
    assert_eq!(pull(&theirs, &ours).await.unwrap().deliveries, 4);
    assert_eq!(theirs.tenants(), [acme()]);
    assert_eq!(theirs.history(&stranger).await.records[0].1.submitter.as_str(), "peer:ours");

    ours.discard(&queue(), &stranger.hop().trail(), 0, "noise").await.unwrap();
    let size = ours.size(Some(&acme()));
    assert_eq!(pull(&ours, &theirs).await.unwrap().deliveries, 9);
    assert_eq!((ours.size(Some(&acme())), pull(&ours, &theirs).await.unwrap()), (size, hopseal::Pulled::default()));
    let status = ours.peers().await.unwrap().remove(0);
    assert_eq!((status.last_heard, status.behind(), status.error), (Some(START), 0, None));
    theirs.assert_sound().await;
}

#[tokio::test]
async fn a_partner_sees_the_whole_of_its_own_trails_and_nothing_of_others() {
    let (ours, theirs) = pair(&["d"]).await;
    let ([root, from_b, from_c, from_d], private) = (diamond(&acme(), "shared"), chain(2, &Event::new("private")));
    // The partner knows the private trail's id, and tries to be named in it.
    let payload = serde_json::json!({"v": 1, "iss": agent("d").id(), "tenant": "acme", "ts": 1, "trail": private[0].hop().hash(), "branch": "main", "event": {"type": "t"}});
    let intrusions = [private[0].hop().hash(), hopseal::Hash([1; 32])]
        .map(|prev| on("main", &Forger("d-1").hop(Some(prev), payload.to_string())));
    ours.send_all(private.iter().chain(&intrusions).chain([&from_b, &from_c, &on("main/c", from_b.hop())])).await;
    assert_eq!(pull(&theirs, &ours).await.unwrap().deliveries, 0, "B's hop names D, but isn't placed yet");

    ours.send(&root).await;
    assert_eq!(pull(&theirs, &ours).await.unwrap().deliveries, 4);
    ours.send(&from_d).await;
    assert_eq!(pull(&theirs, &ours).await.unwrap().deliveries, 1);
    let seen = theirs.found(Query::default()).await;
    assert_eq!(
        (seen.len(), seen[0].view.status, seen[0].view.branch("main/c").unwrap().rejected.len()),
        (1, BranchStatus::Confirmed, 1)
    );

    introduce(&ours, "theirs", &theirs, &["a", "d"]).await;
    pull(&theirs, &ours).await.unwrap();
    assert_eq!(theirs.standing().await, ours.standing().await);
}

#[tokio::test]
async fn a_large_trail_that_comes_into_sight_late_arrives_over_several_pages() {
    let (ours, theirs) = pair(&["d"]).await;
    let heavy = (0..31).fold(Event::new("t"), |event, key| event.with(&format!("k{key}"), "x".repeat(512)));
    let mut hops = chain(1600, &heavy);
    hops.push(agent("a").follow(&hops[1599], Event::new("call")).open("d", [agent("d").id()]).sign(START).unwrap());
    ours.send_all(&hops).await;
    let request = PageRequest { tenant: acme(), cursor: Cursor::default(), known_size: 0 };
    assert!(ours.page(&entry_of(&ours, &theirs).await.audience, request).await.unwrap().cursor.within.is_some());
    assert_eq!(pull(&theirs, &ours).await.unwrap().deliveries, 1601);
}

#[tokio::test]
async fn only_a_fresh_credential_of_a_known_peer_for_us_is_taken() {
    let ((ours, theirs), third) = (pair(&[]).await, Rig::new(Trust::default()).await);
    introduce(&theirs, "third", &third, &[]).await;
    introduce(&third, "ours", &ours, &[]).await;
    let token = async |from: &Rig, to: &Rig| from.credential_for(&entry_of(from, to).await);
    let is_taken = async |token: &str| ours.authenticate_peer(token).await.unwrap().is_some();
    let good = token(&theirs, &ours).await;
    assert!(is_taken(&good).await);
    for bad in
        [token(&theirs, &third).await, token(&third, &ours).await, good[..good.len() - 4].to_owned(), String::new()]
    {
        assert!(!is_taken(&bad).await);
    }
    theirs.rotate_key(&queue(), Rotation::Routine).await.unwrap();
    let rotated = token(&theirs, &ours).await;
    assert!(is_taken(&rotated).await && !is_taken(&good).await);
    ours.clock.advance(DAY / 24);
    assert!(!is_taken(&rotated).await);

    ours.send_all(&diamond(&"globex".parse().unwrap(), "private")).await;
    let audience = entry_of(&ours, &theirs).await.audience;
    let request = PageRequest { tenant: "globex".parse().unwrap(), cursor: Cursor::default(), known_size: 0 };
    assert!(
        matches!(ours.page(&audience, request).await, Err(Error::NoSuchTenant(_)))
            && ours.heads(&audience).logs.is_empty()
    );
}

#[tokio::test]
async fn a_peer_that_rewrites_forks_or_cuts_its_log_is_caught_with_both_checkpoints() {
    for (keep, grows) in [(9, false), (9, true), (5, false), (5, true)] {
        let (ours, mut theirs) = pair(&[]).await;
        theirs.send_all(&diamond(&acme(), "one")).await;
        pull(&ours, &theirs).await.unwrap();
        let earlier = theirs.checkpoint(Some(&acme())).unwrap();
        let edit = |records: &mut Vec<hopseal::evidence::Record>| {
            records.truncate(keep);
            records[0].observed = Timestamp::from_millis(if keep == 9 { 1 } else { START.millis() });
        };
        theirs.replace_storage(rewritten(&theirs, Culprit::Operator, edit).await).await;
        if grows {
            theirs.send_all(&[diamond(&acme(), "two"), diamond(&acme(), "three")].concat()).await;
        }
        for _ in 0..2 {
            assert!(pull(&ours, &theirs).await.unwrap_err().to_string().contains("rewrote"));
        }
        let caught = ours.peers().await.unwrap().remove(0).caught;
        assert_eq!(
            (caught.len(), &caught[0].earlier, &caught[0].later),
            (1, &earlier, &theirs.checkpoint(Some(&acme())).unwrap())
        );

        ours.reset_peer(&queue(), "theirs").await.unwrap();
        pull(&ours, &theirs).await.unwrap();
        assert!(ours.stores(earlier.lines().nth(2).unwrap()).await, "the proof was lost with the reset");
    }
}

#[tokio::test]
async fn a_witness_answers_as_the_protocol_says() {
    let (ours, theirs) = pair(&[]).await;
    let peer = entry_of(&theirs, &ours).await;
    let ask = async |old_size, proof: &[_], checkpoint: &str| {
        theirs
            .witness(&peer, &AddCheckpoint { old_size, proof: proof.to_vec(), checkpoint: checkpoint.to_owned() })
            .await
            .unwrap()
    };
    ours.send_all(&diamond(&acme(), "one")).await;
    let old = ours.checkpoint(Some(&acme())).unwrap();
    ours.send_all(&diamond(&acme(), "two")).await;
    let proof = ours.prove_consistency(&old).await.unwrap();

    assert_eq!(ask(0, &[], &ours.checkpoint(None).unwrap()).await, Answer::UnknownLog);
    assert_eq!(ask(0, &[], &old.replace("\n9\n", "\n8\n")).await, Answer::Unsigned);
    assert_eq!(ask(10, &[], &old).await, Answer::Malformed);
    assert_eq!(ask(3, &[], &old).await, Answer::Conflict(0));
    assert_eq!(ask(0, &proof.path, &old).await, Answer::Inconsistent);
    let Answer::Cosigned(line) = ask(0, &[], &old).await else { panic!() };
    assert_eq!(cosigned_at(&format!("{old}{line}"), &theirs.key().as_witness().parse().unwrap()), Some(START));
    assert_eq!(cosigned_at(&format!("{}{line}", proof.checkpoint), &theirs.key()), None);
    assert!(
        Checkpoint::open(&format!("{old}{line}"), &[theirs.key()]).is_err(),
        "a cosignature passed for a log's signature"
    );
    assert_eq!(ask(0, &[], &proof.checkpoint).await, Answer::Conflict(9));
    assert_eq!(ask(9, &proof.path[1..], &proof.checkpoint).await, Answer::Inconsistent);
    assert!(matches!(ask(9, &proof.path, &proof.checkpoint).await, Answer::Cosigned(_)));
}

#[tokio::test]
async fn an_operator_cannot_rewrite_a_witnessed_log_unnoticed() {
    let (mut ours, theirs) = pair(&[]).await;
    let passes = async |ours: &Rig, witnesses: &[&str]| {
        let (mut demands, mut bundle_check, mut folder_check) =
            (ExportOptions::default(), BundleCheck::new(ours.key()), VerifyOptions::default());
        demands.witnesses = witnesses.iter().map(|name| (*name).to_owned()).collect();
        (bundle_check.witnesses, folder_check.witnesses) = (vec![theirs.key()], vec![theirs.key()]);
        let bundle = ours.export_with(&acme(), Scope::Tenant, demands, Vec::new()).await.ok();
        let report = bundle.map(|(bundle, _)| verify_bundle(&bundle[..], &bundle_check).unwrap());
        (
            report.map(|report| (report.is_ok(), report.provenance.confirmed)),
            ours.verify(folder_check).await.unwrap().is_ok(),
        )
    };
    ours.send_all(&diamond(&acme(), "one")).await;
    assert_eq!(
        (passes(&ours, &[]).await, passes(&ours, &["theirs"]).await),
        ((Some((false, 1)), false), (None, false))
    );
    assert_eq!(pull(&ours, &theirs).await.unwrap().cosigned, 1);
    assert_eq!(passes(&ours, &[]).await, (Some((true, 1)), true));
    ours.send_all(&diamond(&acme(), "two")).await;
    assert_eq!(
        (passes(&ours, &[]).await, passes(&ours, &["theirs"]).await),
        ((Some((false, 2)), false), (Some((true, 1)), false))
    );

    ours.replace_storage(
        rewritten(&ours, Culprit::Operator, |records| records[0].observed = Timestamp::from_millis(1)).await,
    )
    .await;
    ours.assert_sound().await;
    assert!(pull(&ours, &theirs).await.unwrap_err().to_string().contains("won't cosign"));
    assert_eq!(
        (passes(&ours, &[]).await, passes(&ours, &["theirs"]).await),
        ((Some((false, 2)), false), (Some((false, 1)), false))
    );
    assert_eq!(theirs.peers().await.unwrap()[0].caught.len(), 1);
}
