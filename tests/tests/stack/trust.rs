//! No accident loosens the trust: not a file that lacks a revocation, and not an old copy at a restart.

use std::time::Duration;

use hopseal::BranchStatus::{Confirmed, ProvenanceUnconfirmed};
use hopseal::{Agent, Error, KeyId, Reason, Tenants, Trust, TrustedKey, Verdict};
use hopseal_tests::{START, acme, agent, agent_with_key, diamond, queue, trusting};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::quarantine::with_key_of_b;
use crate::rig::Rig;
use crate::world::MEMBERS;

fn kid(text: &str) -> KeyId {
    text.parse().unwrap()
}

fn key(name: &str, kid: &str) -> TrustedKey {
    agent_with_key(name, kid).member(Tenants::All).unwrap().keys()[0].clone()
}

fn entry(name: &str, tenants: &[&str], keys: impl Into<Vec<TrustedKey>>) -> Agent {
    let tenants = tenants.iter().map(|tenant| tenant.parse().unwrap()).collect();
    Agent::new(agent(name).id().clone(), tenants, keys.into()).unwrap()
}

fn with(mut trust: Trust, agent: Agent) -> Trust {
    trust.insert(agent);
    trust
}

/// The trust in force, without the instance's own entry.
fn in_force(rig: &Rig) -> Trust {
    let mut trust = Trust::clone(&rig.trust());
    trust.remove(rig.own_signer().id());
    trust
}

fn revocation_of_b(rig: &Rig) -> Option<u64> {
    rig.trust().agent(agent("b").id()).and_then(|entry| entry.key(&kid("b-1"))?.revoked)
}

#[tokio::test]
async fn only_a_reinstatement_withdraws_a_revocation() {
    let mut rig = Rig::new(trusting(&MEMBERS)).await;
    let [early, stolen] = ["early", "stolen"].map(|nonce| diamond(&acme(), nonce));
    rig.send_all(&early).await;
    rig.revoke_key(&queue(), agent("b").id(), &kid("b-1"), START).await.unwrap();
    assert_eq!(rig.send_all(&stolen[..2]).await[1].reason(), Some(Reason::KeyNotValid));

    let later = with_key_of_b(|key| key.revoked = Some(START.seconds() + 60));
    let without_the_key = with(trusting(&MEMBERS), entry("b", &["*"], [key("b", "b-2")]));
    for file in [later, without_the_key, trusting(&["a", "c", "d"]), trusting(&MEMBERS)] {
        assert_eq!(
            rig.set_trust(&queue(), file.clone())
                .await
                .unwrap()
                .iter()
                .filter(|new| new.decision.verdict() == Verdict::Accept)
                .count(),
            0
        );
        rig.restart_trusting(file).await;
        assert_eq!(revocation_of_b(&rig), Some(START.seconds()));
        assert_eq!(rig.status(&early[1]).await, ProvenanceUnconfirmed);
    }

    let operator = "operator".parse().unwrap();
    let released = rig.reinstate_key(&operator, agent("b").id(), &kid("b-1"), Some("it was found")).await.unwrap();
    assert_eq!(released[0].decision.verdict(), Verdict::Accept);
    assert_eq!(rig.status(&early[1]).await, Confirmed);
    let last = rig.audit_entries(0, 10).await.unwrap().pop().unwrap();
    assert_eq!((last.submitter, last.event.kind()), (operator, "key.reinstate"));
    assert_eq!(last.event.text("reason"), Some("it was found"));
    assert!(matches!(rig.reinstate_key(&queue(), agent("b").id(), &kid("b-1"), None).await, Err(Error::Invalid(_))));
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_revoked_key_gains_nothing_by_another_name_and_keeps_its_id() {
    let rig = Rig::new(with_key_of_b(|key| key.revoked = Some(1))).await;
    let renamed = TrustedKey { kid: kid("fresh"), ..key("b", "b-1") };
    let file = with(with(trusting(&["a"]), entry("b", &["*"], [renamed.clone()])), entry("x", &["*"], [renamed]));
    rig.set_trust(&queue(), file).await.unwrap();
    for name in ["b", "x"] {
        assert_eq!(rig.trust().agent(agent(name).id()).unwrap().key(&kid("fresh")).unwrap().revoked, Some(1));
    }

    let impostor = TrustedKey { kid: kid("b-1"), ..key("b", "b-2") };
    let refused = rig.set_trust(&queue(), with(trusting(&["a"]), entry("b", &["*"], [impostor]))).await.unwrap_err();
    assert!(refused.to_string().contains("give that one a new id"), "{refused}");
    rig.health().unwrap();
}

#[tokio::test]
async fn a_key_that_has_left_the_trust_can_still_be_revoked() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let hops = diamond(&acme(), "n");
    rig.send_all(&hops).await;
    rig.set_trust(&queue(), trusting(&["a", "c", "d"])).await.unwrap();
    assert_eq!(rig.status(&hops[1]).await, Confirmed);

    rig.revoke_key(&queue(), agent("b").id(), &kid("b-1"), START).await.unwrap();
    assert_eq!(rig.status(&hops[1]).await, ProvenanceUnconfirmed);
    for (id, name) in [(agent("b").id(), "b-9"), (rig.own_signer().id(), "0")] {
        assert!(matches!(rig.revoke_key(&queue(), id, &kid(name), START).await, Err(Error::Invalid(_))));
    }
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_restart_with_a_superseded_file_brings_nothing_back() {
    let old = with(trusting(&["a", "b", "d"]), entry("c", &["acme", "globex"], [key("c", "c-1")]));
    let expired = TrustedKey { expires: Some(START.seconds()), ..key("b", "b-1") };
    let current: Trust = [
        entry("a", &["acme"], [key("a", "a-1")]),
        entry("b", &["*"], [expired.clone(), key("b", "b-2")]),
        entry("c", &["acme"], [key("c", "c-1")]),
        entry("e", &["*"], [key("e", "e-1")]),
    ]
    .into_iter()
    .collect();
    let mut rig = Rig::new(old.clone()).await;
    rig.set_trust(&queue(), current.clone()).await.unwrap();

    rig.restart_trusting(old.clone()).await;
    assert_eq!(in_force(&rig), current, "a plain copy changes nothing");

    // An old copy that was edited gives what is new in it, and takes away what it lacks.
    let newcomer = entry("f", &["*"], [key("f", "f-1")]);
    rig.restart_trusting(with(old.clone(), newcomer.clone())).await;
    let mut expected = with(with(current, newcomer), entry("b", &["*"], [expired]));
    expected.remove(agent("e").id());
    assert_eq!(in_force(&rig), expected);

    rig.set_trust(&queue(), old.clone()).await.unwrap();
    assert_eq!(in_force(&rig), old, "recording it on purpose does bring them back");
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_restart_takes_what_an_edit_adds_renews_or_removes() {
    let until =
        |days: u64| with_key_of_b(|key| key.expires = Some(START.after(Duration::from_secs(days * 86_400)).seconds()));
    let new_key = with(trusting(&["a"]), entry("b", &["*"], [key("b", "b-2")]));
    let mut rig = Rig::new(trusting(&["a"])).await;
    for file in [until(1), until(2), trusting(&["a"]), new_key] {
        rig.restart_trusting(file.clone()).await;
        assert_eq!(in_force(&rig), file);
    }
}

#[tokio::test]
async fn an_edit_that_is_watched_brings_back_only_what_it_adds() {
    let rig = Rig::new(trusting(&["a", "b", "c"])).await;
    rig.set_trust(&queue(), trusting(&["a"])).await.unwrap();
    rig.load_trust(&queue(), trusting(&["a", "b", "c"]), Some(trusting(&["a", "b"]))).await.unwrap();
    assert_eq!(in_force(&rig), trusting(&["a", "c"]));
}

#[tokio::test]
async fn no_earlier_version_gives_a_right_back() {
    for seed in 0..24 {
        let random = &mut StdRng::seed_from_u64(seed);
        let versions: Vec<_> = (0..5).map(|_| random_trust(random)).collect();
        let rig = Rig::new(Trust::default()).await;
        for version in &versions {
            rig.set_trust(&queue(), version.clone()).await.unwrap();
        }
        for version in versions {
            let before = rights(&rig.trust());
            rig.load_trust(&queue(), version, None).await.unwrap();
            let gained: Vec<_> = rights(&rig.trust()).into_iter().filter(|right| !before.contains(right)).collect();
            assert_eq!(gained, [], "seed {seed}");
        }
    }
}

fn random_trust(random: &mut StdRng) -> Trust {
    let mut trust = Trust::default();
    for name in ["a", "b", "c"] {
        let mut keys = Vec::new();
        for number in 1..=2 {
            let mut key = key(name, &format!("{name}-{number}"));
            key.expires = random.random_bool(0.4).then(|| random.random_range(1..4));
            key.revoked = random.random_bool(0.05).then_some(1);
            if random.random_bool(0.7) {
                keys.push(key);
            }
        }
        if random.random_bool(0.8) {
            let tenants: [&[&str]; 4] = [&["*"], &["acme"], &["globex"], &["acme", "globex"]];
            trust.insert(entry(name, tenants[random.random_range(0..4)], keys));
        }
    }
    trust
}

/// Each key, tenant and second for which a hop would pass.
fn rights(trust: &Trust) -> Vec<(KeyId, &'static str, u64)> {
    let mut rights = Vec::new();
    for agent in trust.agents() {
        for key in agent.keys().iter().filter(|key| key.revoked.is_none()) {
            for tenant in ["acme", "globex", "other"] {
                let seconds = (0..5).filter(|second| key.expires.is_none_or(|expires| *second < expires));
                if agent.tenants().contains(&tenant.parse().unwrap()) {
                    rights.extend(seconds.map(|second| (key.kid.clone(), tenant, second)));
                }
            }
        }
    }
    rights
}
