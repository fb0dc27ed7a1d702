//! Digests, pseudonyms and erasure.

use hopseal_a2a::{MemoryKeys, Opening, Redactor, TenantKeys};
use serde_json::json;

use crate::support::*;

const PERSON: &str = "zoe@example.com";

fn by_person(at: u64, name: &str) -> Entry {
    let token = jwt(&json!({"sub": name, "iat": at}));
    send(at).header("authorization", &format!("Bearer {token}")).result(task_with_id(&at.to_string(), "working"))
}

#[test]
fn no_place_in_an_exchange_lets_a_secret_through() {
    let token = jwt(&json!({"sub": "SECRET"}));
    for odd in ["SECRET@example.com", "Zoe SECRET", &token, "https://x.example/?key=SECRET", &"SECRET".repeat(100)] {
        let params = json!({
            "tenant": odd, "metadata": {"k": "SECRET"},
            "message": {"messageId": "SECRET", "contextId": odd, "referenceTaskIds": [odd], "parts": [{"text": "SECRET"}]},
            "configuration": {"taskPushNotificationConfig": {"url": "https://c.example/SECRET", "token": "SECRET"}},
        });
        let status = |state| json!({"state": state, "timestamp": "2027-01-01T00:00:00Z[u-ca=SECRET]", "message": {"parts": [{"text": "SECRET"}]}});
        let artifact = json!({"artifactId": odd, "name": odd, "description": "SECRET", "parts": [{"url": "SECRET", "filename": "SECRET"}]});
        let task = |state| json!({"id": odd, "contextId": odd, "status": status(state), "artifacts": [artifact], "metadata": {"SECRET": 1}});
        let log = Log::of([
            rpc(0, "SendMessage", params)
                .at_url("https://user:SECRET@agent.example/SECRET/rpc?token=SECRET#SECRET")
                .header("traceparent", "00-SECRET")
                .header("tracestate", "SECRET")
                .header("Cookie", "SECRET")
                .result(task("working")),
            poll(10).header("Authorization", "Basic U0VDUkVUOlNFQ1JFVA==").result(task(odd)),
            send(20).header("X-API-Key", "SECRET").error(-32603, "SECRET"),
            request(30, "POST", "https://c.example/SECRET", Some(json!({"task": task("failed")}))),
        ]);
        assert_eq!(log.show("transition", &["agent"]), [AGENT; 2]);
        assert!(!log.text().to_uppercase().contains("SECRET") && !log.text().contains("eyJ"), "{}", log.text());
    }
}

#[test]
fn a_person_has_one_pseudonym_that_the_operator_can_look_up() {
    let log = Log::of([by_person(0, PERSON), by_person(10, "Zoe@Example.com"), by_person(20, "user-7")]);
    let keys = TenantKeys::new(&log.keys, "acme");
    let expected = [PERSON, PERSON, "user-7"].map(|name| format!("{} claimed", keys.pseudonym(name).unwrap()));
    assert_eq!(log.show("transition", &["principal", "principal_basis"]), expected);
    assert_ne!(expected[0], expected[2]);
    assert_eq!(TenantKeys::new(&log.keys, "globex").pseudonym(PERSON), None);
    assert!(log.keys.names().iter().all(|name| !name.contains("zoe") && !name.contains("user-7")));
}

#[test]
fn after_erasure_not_even_the_same_request_leads_to_the_old_records() {
    let capture = har([by_person(0, PERSON), by_person(10, "user-7")]);
    let mut log = Log::default();
    log.import(&capture);
    let key_name = TenantKeys::new(&log.keys, "acme").principal_key_name(PERSON).unwrap();
    assert!(!log.text().contains(key_name.rsplit('/').next().unwrap()));
    assert!(log.keys.erase(&key_name));
    assert_eq!(TenantKeys::new(&log.keys, "acme").pseudonym(PERSON), None);

    log.import(&capture);
    for member in ["principal", "credential"] {
        let values = log.show("transition", &[member]);
        assert_ne!(values[0], values[2], "{member}");
        assert_eq!(values[1], values[3], "{member}");
    }
}

#[test]
fn every_digest_can_be_proved_by_someone_who_holds_the_body_and_its_opening() {
    let mut log = Log::default();
    let har = read_json(data("traffic/js-to-js-jsonrpc-auth-required.har"));
    log.import(har.to_string().as_bytes());
    let entries = har["log"]["entries"].as_array().unwrap();
    let bodies =
        entries.iter().flat_map(|entry| [&entry["request"]["postData"]["text"], &entry["response"]["content"]["text"]]);
    let keys = TenantKeys::new(&log.keys, "acme");
    let prove =
        |part: Vec<u8>| keys.opening(&part).unwrap().to_string().parse::<Opening>().unwrap().digest(&part).to_string();
    let proved: Vec<_> =
        bodies.filter_map(|body| body.as_str()).flat_map(|body| digested_parts(body.as_bytes())).map(prove).collect();
    let values = log.records.iter().flat_map(|record| record.raw.members()).map(|(_, value)| value.to_string());
    let digests: Vec<_> = values.filter(|value| value.starts_with("digest:")).collect();
    assert!(digests.len() >= 8);
    assert!(digests.iter().all(|digest| proved.contains(digest)));
}

#[test]
fn digests_depend_on_the_key_and_an_opening_fits_one_body() {
    let keys = MemoryKeys::default();
    let digest = |tenant, body| Redactor::new(&keys, tenant).digest(body);
    assert_ne!(digest("acme", b"yes"), digest("globex", b"yes"));
    let acme = TenantKeys::new(&keys, "acme");
    assert_ne!(acme.opening(b"yes").unwrap().digest(b"no"), digest("acme", b"no"));
    keys.erase(&acme.digest_key_name());
    assert_eq!(acme.opening(b"yes"), None);
}

#[test]
fn a_files_name_and_a_token_in_an_agents_path_are_digested() {
    let names = ["result", "zoe-passport.txt", "home/zoe/notes"];
    let artifacts = names.map(|name| json!({"artifactId": name.len(), "name": name, "parts": [{"text": "x"}]}));
    let card = |base| {
        request(0, "GET", &format!("{base}/.well-known/agent-card.json"), None)
            .reply(200, json!({"name": "a", "skills": []}))
    };
    let log = Log::of([
        send(0).result(Entry(task("working", None)).set("/artifacts", json!(artifacts)).0),
        card("/agents/billing-agent-v2"),
        card("/s/zoeXq7LmPzRtVbNcKw"),
        card("/s/5b1f0c52-7e0d-4c1b-9a53-1d2e8f6a7b90"),
    ]);
    let digest = |text: &str| Redactor::new(&log.keys, "acme").digest(text.as_bytes()).to_string();
    assert_eq!(log.show("artifact", &["name"]), ["result".into(), digest(names[1]), digest(names[2])]);
    let hidden = ["zoeXq7LmPzRtVbNcKw", "5b1f0c52-7e0d-4c1b-9a53-1d2e8f6a7b90"]
        .map(|token| format!("{AGENT}/s/{}", digest(token)));
    assert_eq!(log.show("card", &["agent"]), [&[format!("{AGENT}/agents/billing-agent-v2")], &hidden[..]].concat());
}

#[test]
fn data_that_parsers_read_differently_shares_no_digest_with_other_data() {
    let essence = |data: &str| digested_parts(format!(r#"{{"parts": [{{"data": {data}}}]}}"#).as_bytes()).remove(1);
    assert_eq!(essence(r#"{ "pay": 1.0 }"#), essence(r#"{"pay":1}"#));
    for other in [r#"{"pay":900,"pay":1}"#, r#"{"pay":{"$serde_json::private::RawValue":"1"}}"#] {
        assert_ne!(essence(other), essence(r#"{"pay":1}"#));
    }
}
