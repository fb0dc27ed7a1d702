//! OIDC tokens and TLS.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use axum::routing::get;
use axum::{Json, Router};
use base64_simd::URL_SAFE_NO_PAD;
use hopseal_client::Client;
use hopseal_core::Timestamp;
use hopseal_server::{Oidc, Tls};
use hopseal_tests::{acme, diamond};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::rig::{Rig, eventually, mock};

struct Key(&'static str, KeyPair);

impl Key {
    fn new(kid: &'static str) -> Self {
        Self(kid, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }

    fn public(&self) -> Value {
        let [x, y] = [1..33, 33..65].map(|part| URL_SAFE_NO_PAD.encode_to_string(&self.1.public_key_raw()[part]));
        json!({"kty": "EC", "crv": "P-256", "kid": self.0, "x": x, "y": y})
    }

    fn sign(&self, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.0.to_owned());
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_ec_der(&self.1.serialize_der())).unwrap()
    }
}

#[tokio::test]
async fn only_the_issuers_tokens_for_this_audience_are_accepted() {
    let (key, next) = (Key::new("k1"), Key::new("k2"));
    let keys = Arc::new(Mutex::new(vec![json!({"kty": "unheard of"}), key.public()]));
    let fetches = Arc::new(AtomicUsize::new(0));
    let (served, counted) = (keys.clone(), fetches.clone());
    let issuer = mock(|url| {
        let discovery = Json(json!({"issuer": url, "jwks_uri": format!("{url}/keys")}));
        let keys = move || async move {
            counted.fetch_add(1, Ordering::SeqCst);
            Json(json!({"keys": *served.lock()}))
        };
        Router::new().route("/.well-known/openid-configuration", get(discovery)).route("/keys", get(keys))
    });
    let issuer = issuer.await;
    let mut oidc = Oidc::new(&issuer, "hopseal");
    oidc.roles_claim = Some("/realm/roles".to_owned());
    let rig = Rig::with(|settings| settings.oidc = Some(oidc)).await;
    let now = Timestamp::from(SystemTime::now()).seconds();
    let claims = json!({
        "iss": issuer, "aud": ["hopseal"], "sub": "instance", "exp": now.max(rig.clock.now().seconds()) + 600,
        "realm": {"roles": ["submit", "peer", "offline_access"]}, "hopseal_tenants": "acme",
    });
    let whoami = async |jwt: &str| rig.call(Some(jwt), "GET /v1/whoami", "").await;

    let caller = whoami(&key.sign(&claims)).await.json();
    assert_eq!((&caller["roles"], &caller["tenants"]), (&json!(["submit"]), &json!(["acme"])));
    let [root, ..] = diamond(&acme(), "1");
    rig.client(&key.sign(&claims)).submit(&root).await.unwrap();
    let history = rig.instance.trail(&root.hop().trail()).await.unwrap().unwrap();
    assert_eq!(history.records[0].1.submitter.as_str(), "oidc:instance");

    let changed = |claim: &str, value: Value| {
        let mut claims = claims.clone();
        claims[claim] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        key.sign(&claims)
    };
    let mut wrong = Vec::from(["iss", "aud", "sub", "exp"].map(|claim| changed(claim, Value::Null)));
    wrong.extend([
        changed("iss", json!("https://else.example")),
        changed("aud", json!("else")),
        changed("sub", json!("")),
    ]);
    wrong.extend([changed("exp", json!(now - 600)), changed("nbf", json!(now + 600))]);
    wrong.extend([Key::new("k1").sign(&claims), next.sign(&claims), "a.b.c".to_owned()]);
    wrong
        .push(jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(&[7; 64]).unwrap()).unwrap());
    wrong.push(
        [r#"{"alg":"none"}"#, &claims.to_string(), ""].map(|part| URL_SAFE_NO_PAD.encode_to_string(part)).join("."),
    );
    for (case, jwt) in wrong.iter().enumerate() {
        assert_eq!(whoami(jwt).await.status, 401, "case {case}");
    }
    // An access token may name its client in place of an audience, but not against one.
    for (audience, client, status) in [
        (None, "hopseal", 200),
        (None, "else", 401),
        (Some(json!("else")), "hopseal", 401),
        (Some(json!([])), "hopseal", 401),
        (Some(json!(7)), "hopseal", 401),
    ] {
        let mut claims = claims.as_object().unwrap().clone();
        claims.remove("aud");
        claims.extend(audience.map(|audience| ("aud".to_owned(), audience)));
        claims.insert("client_id".to_owned(), client.into());
        assert_eq!(whoami(&key.sign(&claims.clone().into())).await.status, status, "{claims:?}");
    }
    let nowhere = changed("hopseal_tenants", Value::Null);
    assert_eq!(rig.client(&nowhere).submit(&root).await.unwrap().reason().unwrap().as_str(), "forbidden_tenant");

    // The issuer rotates its key. Asking again and again doesn't flood it.
    *keys.lock() = vec![next.public()];
    eventually(async || whoami(&next.sign(&claims)).await.status == 200).await;
    assert!(fetches.load(Ordering::SeqCst) <= 3);
    assert_eq!(whoami(&key.sign(&claims)).await.status, 401);
}

#[tokio::test]
async fn without_its_issuer_a_server_still_takes_its_own_tokens() {
    let issuer = mock(|_| Router::new()).await;
    let rig = Rig::with(|settings| settings.oidc = Some(Oidc::new(&issuer, "hopseal"))).await;
    assert_eq!(rig.call(Some(&Key::new("k1").sign(&json!({}))), "GET /v1/whoami", "").await.status, 503);
    assert_eq!(rig.get("/v1/whoami").await.status, 200);
}

#[tokio::test]
async fn https_is_served_and_a_renewed_certificate_is_taken_up() {
    let folder = tempfile::tempdir().unwrap();
    let files = Tls { certificate: folder.path().join("chain.pem"), key: folder.path().join("key.pem") };
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(&files.certificate, issued.cert.pem()).unwrap();
        std::fs::write(&files.key, issued.signing_key.serialize_pem()).unwrap();
        issued.cert.pem()
    };
    let first = issue();
    let rig = Rig::with(|settings| settings.tls = Some(files.clone())).await;
    let works = async |url: &str, root: &str| {
        Client::builder(url, &rig.admin).roots(root).retries(0).build().unwrap().key().await.is_ok()
    };
    assert!(rig.url.starts_with("https://") && works(&rig.url, &first).await);
    assert!(!works(&rig.url.replace("https", "http"), &first).await);
    let second = issue();
    eventually(async || works(&rig.url, &second).await).await;
    assert!(!works(&rig.url, &first).await);
}
