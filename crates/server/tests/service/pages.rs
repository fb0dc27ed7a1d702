//! What a browser wouldn't show of the pages. `tests/browser` uses them as a person does.

use std::collections::BTreeSet;

use hopseal_core::Event;
use hopseal_engine::{Audience, Config, Instance, Peer, Sight};
use hopseal_server::Role;
use hopseal_tests::{DAY, START, acme, agent, diamond, queue};

use crate::rig::{Rig, read_rest};

/// The whole answer, as text.
async fn send(rig: &Rig, line: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    let request = format!(
        "{line} HTTP/1.1\r\nHost: here\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
    );
    read_rest(&mut rig.raw(&request).await).await
}

fn between<'t>(text: &'t str, start: &str, end: char) -> &'t str {
    text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}")).1.split(end).next().unwrap()
}

/// The header that carries a new session.
async fn sign_in(rig: &Rig, token: &str) -> String {
    let answer = send(rig, "POST /ui/sign-in", "", &format!("token={token}")).await;
    format!("Cookie: other=1; {}\r\n", between(&answer, "set-cookie: ", ';'))
}

async fn status(rig: &Rig, line: &str, headers: &str, body: &str) -> u16 {
    between(&send(rig, line, headers, body).await, "HTTP/1.1 ", ' ').parse().unwrap()
}

fn trails_in(page: &str) -> Vec<String> {
    page.split("/trails/").skip(1).map(|rest| rest[..64].to_owned()).collect()
}

#[tokio::test]
async fn a_cookie_opens_only_pages_and_ends_with_its_token_or_in_time() {
    let rig = Rig::new().await;
    let (admin, reader) = (sign_in(&rig, &rig.admin).await, sign_in(&rig, &rig.token(Role::Read, "acme").await).await);
    assert_eq!(status(&rig, "GET /v1/tenants", &admin, "").await, 401);
    assert_eq!(status(&rig, "GET /ui", &reader, "").await, 200);
    rig.call(Some(&rig.admin), "DELETE /v1/tokens/read%20in%20acme", "").await;
    assert_eq!((status(&rig, "GET /ui", &reader, "").await, status(&rig, "GET /ui", &admin, "").await), (401, 200));
    rig.clock.advance(DAY / 2);
    assert_eq!(status(&rig, "GET /ui", &admin, "").await, 401);
}

#[tokio::test]
async fn a_form_needs_its_own_origin_and_its_own_sessions_key() {
    let rig = Rig::new().await;
    let [root, _, _, held] = diamond(&acme(), "1");
    rig.submit([&root, &held]).await;
    let mut sessions = Vec::new();
    for _ in 0..2 {
        let cookie = sign_in(&rig, &rig.admin).await;
        let page = send(&rig, "GET /ui/quarantine", &cookie, "").await;
        sessions.push((between(&page, "name=\"form_key\" value=\"", '"').to_owned(), cookie));
    }
    let (line, (key, cookie)) = (format!("POST /ui/tenants/acme/trails/{}/discard", root.hop().hash()), &sessions[0]);
    for (header, key, reason, expected) in [
        ("Sec-Fetch-Site: same-site", &key[..], "x", 403),
        ("Origin: http://elsewhere", key, "x", 403),
        ("Origin: null", key, "x", 403),
        ("Origin: http://here", "", "x", 403),
        ("Origin: http://here", &sessions[1].0, "x", 403),
        ("Origin: http://here", key, "+", 400),
        ("Origin: http://here", key, "x", 303),
    ] {
        let body = format!("number=1&reason={reason}&form_key={key}");
        assert_eq!(status(&rig, &line, &format!("{cookie}{header}\r\n"), &body).await, expected, "{header} {body}");
    }
}

#[tokio::test]
async fn signing_in_leads_only_to_our_pages_and_is_secure_behind_https() {
    let rig = Rig::new().await;
    for (next, to) in [("/ui/search?q=x", "/ui/search?q=x"), ("//elsewhere.example", "/ui"), ("/ui/%0d%0aX:y", "/ui")] {
        let form = format!("token={}&next={next}", rig.admin);
        let answer = send(&rig, "POST /ui/sign-in", "Origin: https://here\r\n", &form).await;
        assert_eq!(between(&answer, "location: ", '\r'), to);
        assert!(between(&answer, "set-cookie: __Host-hopseal=", '\r').contains("; Secure"));
    }
}

#[tokio::test]
async fn one_box_finds_every_kind_of_id_and_filters_narrow_it() {
    let (rig, trace) = (Rig::new().await, "4bf92f3577b34da6a3ce929d0e0e4736");
    rig.submit(&diamond(&acme(), "other")[..1]).await;
    rig.clock.advance(DAY);
    let event = Event::new("transition").with("task_id", "t 1").with("context_id", "ctx").with("principal", "shop");
    let event = event.with("to", "canceled").with("traceparent", format!("00-{trace}-00f067aa0ba902b7-01"));
    let root = agent("d").start(&acme(), event).sign(START).unwrap();
    rig.submit([&root]).await;
    let id = root.hop().hash().to_string();

    let found = async |query: &str| trails_in(&rig.get(&format!("/ui/search?{query}")).await.body);
    let another_span = format!("00-{}-1111111111111111-00", trace.to_uppercase());
    for text in ["+t+1+", "ctx", "shop", trace, &another_span, "https://d.example", &id[..7].to_uppercase()] {
        assert_eq!(found(&format!("q={text}")).await, [&id[..]], "{text}");
    }
    for filter in ["state=canceled", "since=2027-01-01T12:00", "q=shop&tenant=acme&until=2027-01-03"] {
        assert_eq!(found(filter).await, [&id[..]], "{filter}");
    }
    for filter in ["state=working", "until=2027-01-01T12:00", "with=replay", "tenant=other"] {
        assert_eq!(found(&format!("q=shop&{filter}")).await, [""; 0], "{filter}");
    }
    for wrong in ["state=paused", "since=soon", "with=luck", "after=x"] {
        assert_eq!(rig.get(&format!("/ui/search?{wrong}")).await.status, 400, "{wrong}");
    }
}

#[tokio::test]
async fn paging_reaches_every_trail() {
    let rig = Rig::new().await;
    let trails = Vec::from_iter((0..70).map(|nonce| diamond(&acme(), &nonce.to_string())));
    rig.submit(trails.iter().flat_map(|[root, _, _, held]| [root, held])).await;
    for start in ["/ui/search", "/ui/search?q=https://a.example", "/ui/search?with=unconfirmed", "/ui/quarantine"] {
        let (mut next, mut seen) = (Some(start.to_owned()), BTreeSet::new());
        while let Some(address) = next {
            let page = rig.get(&address).await.body;
            seen.extend(trails_in(&page));
            next = page
                .split_once("class=\"further\"")
                .map(|(_, rest)| between(rest, "href=\"", '"').replace("&#38;", "&"));
        }
        assert_eq!(seen.len(), trails.len(), "{start}");
    }
}

#[tokio::test]
async fn the_latest_trails_are_shown_however_long_ago_they_began() {
    let rig = Rig::new().await;
    let trails = Vec::from_iter((0..600).map(|nonce| diamond(&acme(), &nonce.to_string())));
    rig.submit((0..3).flat_map(|position| trails.iter().map(move |hops| &hops[position]))).await;
    for page in ["/ui", "/ui/search"] {
        assert!(trails_in(&rig.get(page).await.body).contains(&trails[599][0].hop().hash().to_string()), "{page}");
    }
}

#[tokio::test]
async fn a_reader_is_told_only_of_the_peers_of_its_tenants() {
    let rig = Rig::new().await;
    rig.submit(diamond(&acme(), "1")).await;
    for (name, tenant) in [("our-partner", "acme"), ("their-partner", "other")] {
        let key = Instance::open(hopseal_store::Storage::memory(), Config::default()).await.unwrap().key();
        let audience = Audience { tenants: tenant.parse().into_iter().collect(), sight: Sight::Replica };
        // An address that refuses everything, and is ours.
        let url = crate::rig::mock(|_| axum::Router::new()).await;
        rig.instance.add_peer(&queue(), Peer { name: name.to_owned(), key, url, audience }).await.unwrap();
    }
    let page = rig.call(Some(&rig.token(Role::Read, "acme").await), "GET /ui", "").await.body;
    assert!(page.contains("<b>1</b> Peers that lag") && page.contains("our-partner"), "{page}");
    assert!(!page.contains("their-partner"));
}
