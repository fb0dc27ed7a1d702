//! A server that takes its trust from a file.

use std::path::Path;

use hopseal_core::{Reason, Trust};
use hopseal_tests::{acme, agent, diamond, trusting};
use serde_json::{Value, json};

use crate::rig::{Rig, eventually};

fn save(path: &Path, trust: &Trust) {
    let new = path.with_extension("new");
    std::fs::write(&new, serde_json::to_string(trust).unwrap()).unwrap();
    std::fs::rename(new, path).unwrap();
}

async fn serving(names: &[&str], path: &Path) -> Rig {
    save(path, &trusting(names));
    Rig::with(|settings| settings.trust = Some(path.to_owned())).await
}

async fn reason(rig: &Rig, nonce: &str) -> Option<Reason> {
    rig.client(&rig.admin).submit(&diamond(&acme(), nonce)[0]).await.unwrap().reason()
}

#[tokio::test]
async fn it_takes_a_revocation_and_no_edit_of_the_file_withdraws_that() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trust.json");
    let rig = serving(&["a", "b"], &path).await;
    let call = async |line, body: Value| rig.call(Some(&rig.admin), line, body.to_string()).await.status;
    let key = |more: Value| {
        let mut key = json!({"agent": "https://a.example", "kid": "a-1"});
        key.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        key
    };
    assert_eq!(call("POST /v1/trust/revocations", key(json!({"since": 1_798_761_600}))).await, 400);
    assert_eq!(call("POST /v1/trust/revocations", key(json!({"since": "2027-01-01"}))).await, 200);
    assert_eq!(reason(&rig, "revoked").await, Some(Reason::KeyNotValid));

    save(&path, &trusting(&["a", "b", "c"]));
    eventually(async || rig.instance.trust().agent(agent("c").id()).is_some()).await;
    assert_eq!(reason(&rig, "edited").await, Some(Reason::KeyNotValid));
    assert_eq!(call("POST /v1/trust/reinstatements", key(json!({}))).await, 200);
    assert_eq!(reason(&rig, "reinstated").await, None);

    let mut asked = rig.get("/v1/trust").await.json();
    asked["agents"][1]["keys"][0]["revoked"] = 1.into();
    assert_eq!(call("PUT /v1/trust", asked.clone()).await, 200);
    asked["agents"][0]["keys"][0]["revoked"] = 1.into();
    asked["agents"].as_array_mut().unwrap().remove(2);
    assert_eq!(call("PUT /v1/trust", asked).await, 409);
    assert_eq!(reason(&rig, "put").await, Some(Reason::KeyNotValid));
    assert!(rig.instance.trust().agent(agent("c").id()).is_some());
}

#[tokio::test]
async fn it_is_not_ready_while_its_file_cannot_be_applied() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trust.json");
    let rig = serving(&["a"], &path).await;
    std::fs::write(&path, "{").unwrap();
    eventually(async || rig.get("/readyz").await.body.contains("Failing: trust")).await;
    assert_eq!((rig.get("/healthz").await.status, reason(&rig, "meanwhile").await), (200, None));

    save(&path, &trusting(&["b"]));
    eventually(async || rig.get("/readyz").await.status == 200).await;
    assert_eq!(reason(&rig, "after").await, Some(Reason::UnknownSigner));
}
