//! Listings, evidence and the live stream.

use std::collections::BTreeSet;
use std::time::Duration;

use hopseal_api::deliveries::Change;
use hopseal_api::trails::{ListTrails, ListedTrail};
use hopseal_core::{Reason, Tenant};
use hopseal_evidence::{BundleCheck, Scope, verify_bundle};
use hopseal_tests::{acme, diamond, queue};
use serde_json::Value;

use crate::rig::{Rig, read_until, soon, transition};

fn ids(items: &[Value]) -> Vec<String> {
    items.iter().map(|item| item["trail"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn pages_have_every_trail_once_however_their_records_interleave() {
    let rig = Rig::new().await;
    let trails = Vec::from_iter((0..300).map(|n| diamond(&acme(), &n.to_string())));
    let roots = Vec::from_iter(trails.iter().map(|hops| hops[0].hop().hash().to_string()));
    rig.submit(trails.iter().map(|hops| &hops[0])).await;
    rig.clock.advance(Duration::from_secs(7200));
    // Every third trail lacks B's hop, so D's is held.
    let later = trails.iter().enumerate().rev().flat_map(|(n, hops)| &hops[if n % 3 == 0 { 2 } else { 1 }..]);
    rig.submit(later).await;
    let (reversed, thirds) =
        (Vec::from_iter(roots.iter().rev().cloned()), Vec::from_iter(roots.iter().step_by(3).cloned()));

    for (query, expected) in [
        ("limit=7".to_owned(), &roots[..]),
        ("limit=1000".to_owned(), &roots),
        ("limit=41&order=newest".to_owned(), &reversed),
        ("limit=41&type=transition".to_owned(), &roots),
        ("limit=41&type=transition&order=newest".to_owned(), &reversed),
        ("limit=41&agent=https://c.example".to_owned(), &reversed),
        (format!("limit=41&since={}", rig.clock.now().millis()), &reversed),
        ("limit=41&until=2027-01-01T01:00:00Z".to_owned(), &roots),
        ("limit=9&status=provenance_unconfirmed".to_owned(), &thirds),
        ("task_id=c-17&state=TASK_STATE_WORKING".to_owned(), &roots[17..18]),
        ("task_id=c-17&principal=nobody".to_owned(), &[]),
    ] {
        assert_eq!(ids(&rig.all(&format!("/v1/tenants/acme/trails?{query}")).await), expected, "{query}");
    }
    let held = ids(&rig.all("/v1/tenants/acme/quarantine?limit=7").await);
    assert_eq!((held.len(), BTreeSet::from_iter(held)), (100, BTreeSet::from_iter(thirds)));
    for wrong in ["limit=0", "limit=1001", "after=x", "task=1", "since=yesterday", &format!("after={}", roots[0])] {
        assert_eq!(rig.get(&format!("/v1/tenants/acme/trails?{wrong}")).await.status, 400, "{wrong}");
    }
}

#[tokio::test]
async fn evidence_from_the_service_verifies_offline() {
    let (rig, tenant) = (Rig::new().await, "a/b ü?#%".parse::<Tenant>().unwrap());
    let (client, hops) = (rig.client(&rig.admin), diamond(&tenant, "1"));
    rig.submit(&hops).await;
    let (key, saved) = (client.key().await.unwrap(), client.checkpoint(&tenant).await.unwrap());
    rig.submit(diamond(&tenant, "2")).await;
    let keys = [key.clone()];

    let trail = client.trail(&hops[0].hop().trail()).await.unwrap().unwrap();
    assert_eq!(trail.view.status.as_str(), "confirmed");
    assert_eq!(client.trail(&diamond(&tenant, "3")[0].hop().trail()).await.unwrap(), None);
    let search = ListTrails { task_id: Some("b-1".into()), ..ListTrails::new(tenant.clone()) };
    assert_eq!(client.call(search).await.unwrap().items, [ListedTrail::Whole(trail)]);
    let (old, new) = client.prove_consistency(&tenant, &saved).await.unwrap().verify(&keys).unwrap();
    let (_, record) = client.prove_inclusion(&tenant, old.size - 1).await.unwrap().verify(&keys).unwrap();
    assert!(old.size < new.size && record.unwrap().delivery() == Some(&hops[3]));
    let period = Scope::Period { since: Some(rig.clock.now()), until: None };
    for scope in [Scope::Tenant, Scope::Trail(hops[0].hop().hash()), period] {
        let bundle = client.export(&tenant, scope.clone(), Vec::new()).await.unwrap();
        assert!(verify_bundle(&bundle[..], &BundleCheck::new(key.clone())).unwrap().is_ok());
        assert_eq!(hopseal_evidence::BundleHeader::claimed_by(&bundle[..]).unwrap().unwrap().scope, scope);
    }
}

#[tokio::test]
async fn a_follower_gets_each_decision_once_across_a_restart() {
    let rig = Rig::new().await;
    rig.submit(diamond(&acme(), "before")).await;
    let client = hopseal_client::Client::new(&rig.url, &rig.admin).unwrap();
    let mut follow = client.follow(&acme(), None).await.unwrap();
    let ([root, from_b, ..], [_, lost, ..]) = (diamond(&acme(), "1"), diamond(&acme(), "2"));
    rig.submit([&from_b, &lost]).await;
    let mut seen = vec![soon(follow.next()).await.unwrap()];

    let address = rig.url.replace("http://", "");
    let (instance, clock) = rig.stop().await;
    instance.submit(&queue(), &root).await.unwrap();
    instance.discard(&queue(), &lost.hop().trail(), 0, "lost").await.unwrap();
    let rig = Rig::serving(instance, clock, |settings| settings.listen = address).await;
    while seen.len() < 5 {
        seen.push(soon(follow.next()).await.unwrap());
    }
    let told = Vec::from_iter(seen.iter().map(|one| (one.change, one.receipt.hash.unwrap(), one.receipt.reason())));
    let ([root, from_b, lost], waits) =
        ([root, from_b, lost].map(|one| one.hop().hash()), Some(Reason::MissingPredecessor));
    let expected = [
        (Change::Delivered, from_b, waits),
        (Change::Delivered, lost, waits),
        (Change::Delivered, root, None),
        (Change::Redecided, from_b, None),
        (Change::Discarded, lost, waits),
    ];
    assert_eq!(told, expected);

    let headers = format!("Host: x\r\nAuthorization: Bearer {}\r\nLast-Event-ID: {}", rig.admin, seen[3].index + 1);
    let mut resumed = rig.raw(&format!("GET /v1/tenants/acme/decisions?from=0 HTTP/1.1\r\n{headers}\r\n\r\n")).await;
    assert_eq!(read_until(&mut resumed, "discarded").await.matches("verdict").count(), 1);
}

#[tokio::test]
async fn tasks_are_replayed_and_findings_are_paged() {
    let rig = Rig::new().await;
    let course =
        |task: String| [("SUBMITTED", 1), ("COMPLETED", 2), ("WORKING", 3)].map(|(to, at)| transition(&task, to, at));
    rig.submit((0..7).flat_map(|n| course(format!("t/{n}")))).await;
    let task = &rig.get("/v1/tenants/acme/tasks/t%2F3").await.json()["items"][0];
    assert_eq!(task["states"], serde_json::json!(["TASK_STATE_SUBMITTED", "TASK_STATE_COMPLETED"]));
    assert_eq!(task["defects"][0]["to"], "TASK_STATE_WORKING");
    assert_eq!(rig.get("/v1/tenants/acme/tasks/none").await.status, 404);

    let findings = async |query| rig.all(&format!("/v1/tenants/acme/findings?{query}")).await;
    let defects = findings("limit=2").await;
    assert_eq!((defects.len(), BTreeSet::from_iter(defects.iter().map(|one| one["task_id"].as_str())).len()), (7, 7));
    assert_eq!(findings("creations=7/1s&kind=creation_burst").await.len(), 1);
    assert_eq!(findings("since=2027-01-01T00:00:04Z").await.len(), 0);
}
