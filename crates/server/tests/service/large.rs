//! A very large trail is summarised in listings and given in parts, and each such answer says so.

use hopseal_api::trails::{GetTrail, ListRecords, WriteReport};
use hopseal_core::Event;
use hopseal_tests::large::{DESCENT, deep_and_wide, padded};
use hopseal_tests::{START, acme, agent, diamond};

use crate::rig::Rig;

#[tokio::test]
async fn a_very_large_trail_is_summarised_and_read_in_parts() {
    let rig = Rig::new().await;
    let hops = deep_and_wide("1", 32);
    rig.submit(&hops).await;
    rig.submit(diamond(&acme(), "1")).await;
    let id = hops[0].hop().trail();

    let listed = rig.all("/v1/tenants/acme/trails?limit=10").await;
    assert!(listed[0].to_string().len() < 1000 && listed[0].get("branches").is_none());
    assert_eq!(listed[0]["summary"]["parts"], 2);
    assert_eq!(listed[0]["summary"]["total"]["branches"], DESCENT + 32 * 256);
    assert!(listed[1]["branches"].is_array() && listed[1].get("summary").or(listed[1].get("part")).is_none());

    let client = rig.client(&rig.admin);
    let part = |number| client.call(GetTrail { tenant: acme(), trail: id.root, part: Some(number), events: false });
    let last = part(2).await.unwrap().view.part.unwrap();
    assert_eq!((last.number, last.of), (2, 2));
    let beyond = part(3).await.unwrap_err().to_string();
    assert!(beyond.contains("from 1 to 2"), "{beyond}");
    let whole = WriteReport { tenant: None, trail: id.root.to_string(), all: true, part: None };
    assert!(client.call(whole).await.unwrap_err().to_string().contains("name a part"));
    let records = ListRecords { tenant: acme(), trail: id.root, after: Some("90".into()), limit: Default::default() };
    assert_eq!(client.call(records).await.unwrap().items.len(), hops.len() - 91);

    let page = rig.get(&format!("/ui/tenants/acme/trails/{}?hop={}", id.root, hops.len() - 1)).await.body;
    assert!(page.contains("This is part 2 of 2") && page.contains("The chosen hop"), "{page:.2000}");
    assert!(page.contains("?part=2&") && page.contains("?part=1\""));
}

#[tokio::test]
async fn the_quarantine_list_pages_within_a_very_large_trail() {
    let rig = Rig::new().await;
    let unsent = agent("a").start(&acme(), Event::new("request")).sign(START).unwrap();
    rig.submit(padded(&unsent, 400)).await;
    for nonce in 0..8 {
        rig.submit(&diamond(&acme(), &nonce.to_string())[1..2]).await;
    }

    let first = rig.get("/v1/tenants/acme/quarantine").await.json();
    assert!(first["items"].as_array().unwrap().len() < 400 && first["next"].is_string());
    let mut hashes = Vec::from_iter(
        rig.all("/v1/tenants/acme/quarantine?limit=100").await.iter().map(|held| held["hash"].to_string()),
    );
    assert_eq!(hashes.len(), 408);
    hashes.sort();
    hashes.dedup();
    assert_eq!(hashes.len(), 408);
}
