//! A principal is verified only if something checked out.

use axum::Json;
use hopseal_sidecar::{CONTEXT, Oidc, Proxy, Route, Settings, Statement, Tls};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn only_a_token_of_the_configured_issuer_names_a_principal_and_a_tenant() {
    let [ours, other] = [(); 2].map(|()| KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let [x, y] =
        [1..33, 33..65].map(|part| base64_simd::URL_SAFE_NO_PAD.encode_to_string(&ours.public_key_raw()[part]));
    let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": x, "y": y}]});
    let issuer = serve(agent(move |_| std::future::ready(Json(keys.clone())))).await;
    let world = World::new().await;
    let mut settings = Settings::default();
    let audience = "agents".to_owned();
    let tenant_claim = Some("org".to_owned());
    settings.oidc = Some(Oidc { issuer: issuer.clone(), audience, jwks_url: Some(issuer.clone()), tenant_claim });
    let a = behind(&world.sidecar("a", settings).await, completing());

    let now = world.instance.now().seconds();
    let cases = [
        (&ours, "aud", "agents", now + 60),
        (&other, "aud", "agents", now + 60),
        (&ours, "aud", "x", now + 60),
        (&ours, "aud", "agents", 9),
        (&ours, "client_id", "agents", now + 60),
    ];
    for (key, claim, audience, expires) in cases {
        let claims = json!({"iss": issuer, claim: audience, "exp": expires, "sub": "ada@example.com", "org": "acme"});
        let key = EncodingKey::from_ec_der(&key.serialize_der());
        let jwt = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).unwrap();
        let mut request = message("");
        request.headers_mut().insert("authorization", format!("Bearer {jwt}").try_into().unwrap());
        assert_eq!(ask(&a, request).await, 200);
    }
    let bases = world.members("transition", "principal_basis").await;
    assert_eq!(bases, ["verified", "verified", "fingerprint", "fingerprint", "fingerprint"]);
    assert!(world.members("transition", "principal").await[0].starts_with("pseudonym:"));
    let tenants: Vec<_> = world.trails().await.iter().map(|trail| trail.view.id.tenant.to_string()).collect();
    assert_eq!(tenants, ["acme", "acme", "default", "default", "default"]);
}

#[tokio::test]
async fn only_a_certificate_under_the_configured_authority_names_a_principal() {
    let [ours, other] = [(); 2].map(|()| {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
    });
    let issue = |name: &str, authority: &CertifiedIssuer<'_, KeyPair>| {
        let key = KeyPair::generate().unwrap();
        CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, authority).unwrap().pem()
            + &key.serialize_pem()
    };
    let folder = tempfile::tempdir().unwrap();
    let world = World::new().await;
    let mut settings = Settings::default();
    let own = folder.path().join("own.pem");
    let roots = folder.path().join("roots.pem");
    std::fs::write(&own, issue("127.0.0.1", &ours)).unwrap();
    std::fs::write(&roots, ours.pem()).unwrap();
    settings.tls = Some(Tls { certificate: own.clone(), key: own.clone() });
    settings.client_roots = Some(roots.clone());
    let url = world.proxy(completing(), settings).await;

    for (authority, is_served) in [(Some(&ours), true), (None, true), (Some(&other), false)] {
        let mut http = client().tls_certs_only([reqwest::Certificate::from_pem(ours.pem().as_bytes()).unwrap()]);
        if let Some(authority) = authority {
            http = http.identity(reqwest::Identity::from_pem(issue("billing.example", authority).as_bytes()).unwrap());
        }
        let http = http.build().unwrap();
        assert_eq!(http.post(format!("{url}/message:send")).body(MESSAGE).send().await.is_ok(), is_served);
    }

    // Another sidecar makes the TLS connection for its agent, with a certificate of its own.
    let theirs = own.with_file_name("b.pem");
    let mut settings = Settings::default();
    std::fs::write(&theirs, issue("b.example", &ours)).unwrap();
    settings.identity = Some(Tls { certificate: theirs.clone(), key: theirs });
    settings.roots = Some(roots);
    settings.listen = Some("127.0.0.1:0".into());
    settings.local = Some("127.0.0.1:0".into());
    settings.upstream = Some(serve(completing()).await);
    settings.routes = vec![Route::new(&url, "a".parse().ok())];
    let caller = Proxy::bind(world.sidecar("b", settings).await).await.unwrap();
    let call = client().build().unwrap().post(caller.local_url().unwrap()).body(MESSAGE);
    tokio::spawn(caller.run(std::future::pending()));
    assert_eq!(call.header("hopseal-target", format!("{url}/message:send")).send().await.unwrap().status(), 200);

    assert_eq!(world.members("transition", "principal").await, ["billing.example", "-", "b.example"]);
    assert_eq!(world.members("transition", "principal_basis").await, ["verified", "-", "verified"]);
}

#[tokio::test]
async fn states_that_are_reported_during_a_blocking_call_are_put_down_to_its_caller() {
    let world = World::new().await;
    let sidecar = world.sidecar("a", Settings::default()).await;
    let reporter = sidecar.clone();
    let reporting = agent(move |request| {
        let reporter = reporter.clone();
        let handle = request.headers()[CONTEXT].clone();
        async move {
            for state in ["submitted", "working"] {
                let statement = Statement::State { task_id: "t-1".into(), state: state.into(), message: None };
                reporter.report(Some(handle.as_bytes()), statement).await.unwrap();
            }
            Json(json!({"task": task("t-1", "COMPLETED")}))
        }
    });
    let mut request = message("");
    request.headers_mut().insert("x-api-key", "key-1".try_into().unwrap());
    ask(&behind(&sidecar, reporting), request).await;

    let caller = world.members("request", "principal").await.remove(0);
    assert!(caller.starts_with("credential:"));
    assert_eq!(world.members("transition", "principal").await, vec![caller; 3]);
    assert_eq!(world.members("transition", "channel").await, ["agent", "agent", "reply"]);
    let [trail] = &world.trails().await[..] else { panic!("it is one trail") };
    assert!(trail.view.branches[0].closed);
}
