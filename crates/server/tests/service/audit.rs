//! What the instance's log says of tokens, sign-ins and exports.

use hopseal_tests::{acme, diamond};
use serde_json::json;

use crate::rig::Rig;

#[tokio::test]
async fn the_log_says_who_made_and_revoked_a_token_signed_in_and_exported() {
    let rig = Rig::new().await;
    let [root, ..] = diamond(&acme(), "n");
    rig.submit([&root]).await;
    let admin = Some(rig.admin.as_str());
    let new = json!({"name": "auditor", "roles": ["read"], "tenants": ["acme"]});
    let made = rig.call(admin, "POST /v1/tokens", new.to_string()).await.json();
    let (id, secret) = (made["id"].as_str().unwrap(), made["token"].as_str().unwrap());
    let trail = root.hop().hash();

    rig.call(None, "POST /ui/sign-in", "token=wrong").await;
    rig.call(None, "POST /ui/sign-in", format!("token={secret}")).await;
    for path in ["/v1/tenants/acme/bundle?since=2027-01-01", &format!("/ui/tenants/acme/trails/{trail}/bundle")] {
        assert_eq!(rig.call(Some(secret), &format!("GET {path}"), "").await.status, 200);
    }
    assert_eq!(rig.call(admin, &format!("DELETE /v1/tokens/{id}"), "").await.status, 204);

    let entries = rig.all("/v1/audit?limit=2").await;
    let acts: Vec<_> = entries[1..].iter().map(|entry| json!([entry["submitter"], entry["event"]])).collect();
    assert_eq!(
        acts,
        [
            json!(["admin in *", {"type": "token.create", "id": id, "name": "auditor", "roles": "read", "tenants": "acme"}]),
            json!(["auditor", {"type": "sign_in", "token": id}]),
            json!(["auditor", {"type": "export", "token": id, "tenant": "acme", "since": "2027-01-01T00:00:00.000Z"}]),
            json!(["auditor", {"type": "export", "token": id, "tenant": "acme", "trail": trail}]),
            json!(["admin in *", {"type": "token.revoke", "id": id, "name": "auditor"}]),
        ]
    );
}

#[tokio::test]
async fn a_token_cannot_take_the_name_of_an_internal_submitter() {
    let rig = Rig::new().await;
    for name in ["peer:partner", "nats:HOPSEAL", "oidc:someone", "sidecar", "instance", "local", " Peer:partner"] {
        let new = json!({"name": name, "roles": ["submit"], "tenants": ["acme"]});
        assert_eq!(rig.call(Some(&rig.admin), "POST /v1/tokens", new.to_string()).await.status, 400, "{name}");
    }
    assert_eq!(rig.tokens.list().len(), 1);
}
