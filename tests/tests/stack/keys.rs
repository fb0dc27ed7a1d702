//! Rotation and revocation, for agents and for the instance.

use hopseal::BranchStatus::{Confirmed, ProvenanceUnconfirmed};
use hopseal::evidence::{BundleCheck, Scope, VerifierKey, verify_bundle};
use hopseal::{Event, Reason, Rotation, VerifyOptions};
use hopseal_tests::{DAY, START, acme, agent, diamond, queue, trusting};

use crate::quarantine::with_key_of_b;
use crate::rig::Rig;
use crate::world::MEMBERS;

#[tokio::test]
async fn a_revocation_puts_in_doubt_only_what_was_first_seen_since() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let [before, since, after] = ["before", "since", "after"].map(|nonce| diamond(&acme(), nonce));
    rig.send_all(&before).await;
    rig.clock.advance(DAY);
    rig.send_all(&since).await;
    let stolen = rig.clock.now();
    rig.set_trust(&queue(), with_key_of_b(|key| key.revoked = Some(stolen.seconds()))).await.unwrap();

    assert_eq!((rig.status(&before[1]).await, rig.status(&since[1]).await), (Confirmed, ProvenanceUnconfirmed));
    assert_eq!(rig.send_all(&after).await[1].reason(), Some(Reason::KeyNotValid), "the hop's own early time got it in");
    assert_eq!(rig.send(&before[1]).await.reason(), Some(Reason::Duplicate));
    let provenance = rig.assert_sound().await.provenance;
    assert_eq!((provenance.confirmed, provenance.provenance_unconfirmed), (1, 2));

    let exposure = async |of, name: &str| {
        rig.history(of).await.exposure(agent(name).id(), &format!("{name}-1").parse().unwrap(), stolen)
    };
    assert_eq!((exposure(&before[0], "b").await, exposure(&after[0], "b").await), (None, None));
    for (name, hop, built_on) in [
        ("b", 1, &["main/b/d"][..]),
        ("c", 2, &["main/b/d"]),
        ("a", 0, &["main/b", "main/b/d", "main/c"]),
        ("d", 3, &[]),
    ] {
        let exposure = exposure(&since[0], name).await.unwrap();
        assert_eq!(exposure.hops.iter().map(|hop| hop.hash).collect::<Vec<_>>(), [since[hop].hop().hash()]);
        assert_eq!(exposure.built_on.iter().map(|branch| branch.as_str()).collect::<Vec<_>>(), built_on);
    }
}

#[tokio::test]
async fn old_evidence_verifies_after_the_instance_changes_its_key() {
    let mut rig = Rig::new(trusting(&MEMBERS)).await;
    let (mut keys, mut bundles, mut check) = (vec![rig.key()], Vec::new(), VerifyOptions::default());
    for (n, rotation) in [Rotation::Routine, Rotation::Routine, Rotation::Revoke].into_iter().enumerate() {
        rig.send_all(&diamond(&acme(), &n.to_string())).await;
        assert_eq!(
            rig.send(&rig.own_signer().start(&acme(), Event::new("import")).sign(START).unwrap()).await.reason(),
            None
        );
        bundles.push(rig.bundle(Scope::Tenant).await);
        check.saved.push(rig.checkpoint(Some(&acme())).unwrap());
        rig.clock.advance(DAY);
        keys.push(rig.rotate_key(&queue(), rotation).await.unwrap());
        rig.restart().await;
    }
    bundles.push(rig.bundle(Scope::Tenant).await);

    let opens = |key: &VerifierKey| {
        bundles
            .iter()
            .map(|bundle| verify_bundle(bundle.as_bytes(), &BundleCheck::new(key.clone())).unwrap().is_ok())
            .collect::<Vec<_>>()
    };
    assert_eq!(opens(&keys[0]), [true, true, true, false], "a revoked key endorses no successor");
    assert_eq!(opens(&keys[3]), [false, false, false, true]);
    assert!(rig.prove_consistency(&check.saved[0]).await.unwrap().verify(&[keys[0].clone(), keys[3].clone()]).is_ok());
    assert_eq!(rig.verify(check).await.unwrap().findings, []);
    assert_eq!(rig.assert_sound().await.provenance.confirmed, 6);

    assert_eq!(rig.keys().iter().map(|key| key.revoked.is_some()).collect::<Vec<_>>(), [false, false, true, false]);
    assert_eq!(rig.storage.keyring.names("instance/"), ["instance/3"]);
}
