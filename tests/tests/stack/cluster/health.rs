//! What members say of themselves while the database or another member fails them.

use std::time::Duration;

use hopseal::{Event, Instance, Offer, Reason};
use hopseal_tests::{START, acme, agent, diamond, queue, trusting};

use super::site::{Condition, Site, again};
use crate::health::eventually;
use crate::link::{introduce, pull};
use crate::rig::Rig;
use crate::world::MEMBERS;

fn site() -> Site {
    let mut site = Site::new(trusting(&MEMBERS));
    site.config.lease = Duration::from_secs(1);
    site
}

fn fails(instance: &Instance, name: &str) -> bool {
    instance.checks().iter().any(|check| check.name == name && check.result.is_err())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_database_needs_no_restart() {
    let mut site = site();
    let one = site.server("one", false).await;
    one.set(Condition::Frozen);
    eventually(async || fails(&one, "store")).await;
    assert!(one.health().unwrap_err().is_transient());
    one.set(Condition::Up);
    eventually(async || one.health().is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_cannot_reach_a_writer_is_not_ready_until_it_can() {
    let mut site = site();
    let one = site.server("one", false).await;
    one.send(&[diamond(&acme(), "n")[0].to_string()]).await;
    let two = site.server("two", false).await;
    one.await_shares(&[1, 1]).await;

    for (address, cause) in [("nowhere", "at nowhere"), ("one", "another server answers")] {
        two.offer(Some(Offer { address: address.to_owned(), standby: false }));
        eventually(async || one.health().is_err_and(|error| error.is_transient() && error.to_string().contains(cause)))
            .await;
        assert!(!fails(&two, "forwarding"));
    }
    two.offer(Some(Offer { address: "two".to_owned(), standby: false }));
    eventually(async || one.health().is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_whose_caller_hangs_up_is_still_recorded() {
    let mut site = site();
    let one = site.server("one", false).await;
    let (a, kid, by) = (agent("a"), "a-1".parse().unwrap(), queue());
    one.set(Condition::Frozen);
    let _ = tokio::time::timeout(Duration::from_millis(50), one.revoke_key(&by, a.id(), &kid, START)).await;
    one.set(Condition::Up);
    assert_eq!(one.send(&[diamond(&acme(), "n")[0].to_string()]).await[0].reason(), Some(Reason::KeyNotValid));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_during_an_outage_holds_before_any_delivery_is_taken() {
    let mut site = site();
    let one = site.server("one", false).await;
    one.set(Condition::Down);
    eventually(async || fails(&one, "store")).await;
    let refused = one.revoke_key(&queue(), agent("a").id(), &"a-1".parse().unwrap(), START).await.unwrap_err();
    assert!(refused.is_transient() && fails(&one, "trust"), "{refused}");
    one.audit_or_defer(&queue(), Event::new("export")).await.unwrap();

    // It is queued during the outage, so it races the retry.
    let stolen = one.enqueue(&queue(), [&diamond(&acme(), "stolen")[0]]).await.unwrap();
    one.set(Condition::Up);
    if let Ok(receipts) = stolen.receipts().await {
        assert_eq!(receipts[0].reason(), Some(Reason::KeyNotValid));
    }
    assert_eq!(one.send(&[diamond(&acme(), "later")[0].to_string()]).await[0].reason(), Some(Reason::KeyNotValid));
    let is_recorded = async || {
        let entries = one.audit_entries(0, 10).await.unwrap_or_default();
        entries.iter().any(|entry| entry.event.kind() == "export" && entry.event.get("at").is_some())
    };
    eventually(is_recorded).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_note_is_recorded_by_the_leader_without_moving_its_log() {
    let mut site = Site::new(trusting(&MEMBERS));
    site.config.lease = Duration::from_secs(20);
    let one = site.server("one", false).await;
    one.await_shares(&[1]).await;
    let guest = site.guest().await;
    let seats = async || site.storage.state.get(b"cluster/seats").await.unwrap();
    let before = seats().await;
    guest.audit(&queue(), Event::new("sign_in").with("name", "Bearer abcdefghijklmno1")).await.unwrap();

    let entries = again(async || guest.audit_entries(0, 10).await).await;
    assert!(entries[0].event.text("name").unwrap().starts_with("sha256:"));
    assert_eq!(seats().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_witness_whose_database_forgot_a_checkpoint_goes_no_further() {
    let mut site = site();
    let witness = site.server("one", false).await;
    let partner = Rig::new(trusting(&MEMBERS)).await;
    introduce(&witness, "partner", &partner, &[]).await;
    introduce(&partner, "witness", &witness, &[]).await;
    partner.send_all(&diamond(&acme(), "n")).await;
    eventually(async || pull(&partner, &witness).await.is_ok_and(|pulled| pulled.cosigned > 0)).await;

    let state = &site.storage.state;
    for (key, value) in state.scan(b"peers/witnessed/").await.unwrap() {
        assert!(state.compare_and_swap(&key, Some(&value), None).await.unwrap());
    }
    eventually(async || fails(&witness, "instance")).await;
    let error = witness.health().unwrap_err();
    assert!(!error.is_transient() && error.to_string().contains("has lost the checkpoint of size"), "{error}");
    assert!(witness.submit(&queue(), &diamond(&acme(), "n")[0]).await.is_err());
    assert_eq!(state.scan(b"peers/witnessed/").await.unwrap().len(), 1, "a restart would forget it");
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_gives_up_on_a_frozen_database() {
    for is_noticed in [false, true] {
        let mut site = site();
        let one = site.server("one", false).await;
        one.send(&[diamond(&acme(), "n")[0].to_string()]).await;
        one.set(Condition::Frozen);
        let pending = one.enqueue(&queue(), &diamond(&acme(), "stuck")).await.unwrap();
        if is_noticed {
            eventually(async || fails(&one, "store")).await;
        }
        // This database has no timeout of its own, so closing would never end if it waited.
        tokio::time::timeout(Duration::from_secs(15), (*one).clone().close()).await.unwrap().unwrap();
        assert!(pending.receipts().await.is_err());
    }
}
