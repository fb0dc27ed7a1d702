//! A very large trail is summarised in listings and given in parts, and each such answer says so.

use hopseal_api::trails::{GetTrail, ListRecords, WriteReport};
use hopseal_core::Event;
use hopseal_tests::large::{DESCENT, deep_and_wide, padded};
use hopseal_tests::{DAY, START, acme, agent, diamond, on};

use crate::rig::{Rig, transition};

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

/// Submits a trail in two parts. The first has `early` and a replay. The second has `late`, recorded a day later.
async fn trail_in_two_parts(rig: &Rig, early: Event, late: Event) -> String {
    let a = agent("a");
    let mut hops = deep_and_wide("1", 32);
    let early = a.follow(&hops[0], early).sign(START).unwrap();
    let late = a.follow(hops.last().unwrap(), late).sign(START.after(DAY)).unwrap();
    let replay = on(hops[1].branch().as_str(), early.hop());
    hops.splice(2..2, [early, replay]);
    rig.submit(&hops).await;
    rig.clock.advance(DAY);
    rig.submit([late]).await;
    hops[0].hop().hash().to_string()
}

#[tokio::test]
async fn a_search_finds_a_very_large_trail_only_if_each_filter_holds_in_some_part() {
    let rig = Rig::new().await;
    let move_to = |to| Event::new("transition").with("task_id", "t-1").with("to", to);
    let id = trail_in_two_parts(&rig, move_to("working"), move_to("completed")).await;
    for (query, is_found) in [
        ("with=replay&state=completed".to_owned(), true),
        ("with=replay&state=failed".to_owned(), false),
        ("q=t-1&with=replay&state=failed".to_owned(), false),
        (format!("q={id}&with=replay&state=completed&since=2027-01-01T12:00"), true),
        (format!("q={id}&with=replay&state=failed"), false),
        (format!("q={id}&state=working&since=2027-02-01"), false),
        (format!("q={id}&with=replay&until=2026-12-01"), false),
    ] {
        let page = rig.get(&format!("/ui/search?{query}")).await;
        assert_eq!(page.status, 200, "{query}");
        assert_eq!(page.body.contains(&format!("/trails/{id}")), is_found, "{query}");
        assert_eq!(page.body.contains("This very large trail may have more"), is_found, "{query}");
    }
}

#[tokio::test]
async fn the_task_page_finds_a_card_check_in_a_later_part() {
    let rig = Rig::new().await;
    let check = |outcome| Event::new("card").with("outcome", outcome).with("extended", false).with("digest", "d");
    trail_in_two_parts(&rig, check("valid"), check("invalid")).await;
    rig.submit([transition("before", "WORKING", 1), transition("after", "WORKING", DAY.as_secs() + 1)]).await;
    for (task, badge) in [("before", ">valid<"), ("after", ">invalid<")] {
        let page = rig.get(&format!("/ui/tenants/acme/task?id={task}")).await.body;
        assert!(page.contains(badge), "{page}");
    }
}
