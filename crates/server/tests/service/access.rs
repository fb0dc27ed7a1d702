//! Routes and pages against every role and a second tenant. `parity` does the same for every operation.

use std::collections::BTreeSet;
use std::time::Duration;

use hopseal_core::{Reason, Tenant};
use hopseal_server::{Grant, Role};
use hopseal_tests::{acme, diamond, trusting, with_broken_signature};

use crate::rig::{Rig, soon};

/// The callers, in the order of the columns below. Before them come no token and a wrong one.
const CALLERS: [(Role, &str); 12] = [
    (Role::Submit, "acme"),
    (Role::Read, "acme"),
    (Role::Peer, "acme"),
    (Role::Admin, "acme"),
    (Role::Submit, "other"),
    (Role::Read, "other"),
    (Role::Peer, "other"),
    (Role::Admin, "other"),
    (Role::Submit, "*"),
    (Role::Read, "*"),
    (Role::Peer, "*"),
    (Role::Admin, "*"),
];

/// Each route is called about tenant `acme`.
const TABLE: &str = "
                                                       none    | in acme         | in other        | in all
                                                       -   bad | sub rd  pr  adm | sub rd  pr  adm | sub rd  pr  adm
GET    /healthz                                        200 200 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /readyz                                         200 200 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /metrics                                        401 401 | 403 403 403 403 | 403 403 403 403 | 403 200 403 200
GET    /openapi.json                                   401 401 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /v1/whoami                                      401 401 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /v1/key                                         401 401 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
POST   /v1/deliveries                                  401 401 | 200 403 403 200 | 200 403 403 200 | 200 403 403 200
GET    /v1/tenants                                     401 401 | 403 200 403 200 | 403 200 403 200 | 403 200 403 200
GET    /v1/tenants/{tenant}/trails                     401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/trails/{trail}             401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/trails/{trail}/records     401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
POST   /v1/tenants/{tenant}/trails/{trail}/discard     401 401 | 403 403 403 204 | 403 403 403 404 | 403 403 403 204
GET    /v1/tenants/{tenant}/quarantine                 401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/tasks/{task_id}            401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/findings                   401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/decisions                  401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/checkpoint                 401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/proofs/inclusion/{index}   401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
POST   /v1/tenants/{tenant}/proofs/consistency         401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/tenants/{tenant}/bundle                     401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /v1/peering/heads                               401 401 | 403 403 200 403 | 403 403 200 403 | 403 403 200 403
POST   /v1/peering/pages                               401 401 | 403 403 200 403 | 403 403 404 403 | 403 403 200 403
POST   /v1/peering/add-checkpoint                      401 401 | 403 403 404 403 | 403 403 404 403 | 403 403 404 403
GET    /v1/peers                                       401 401 | 403 403 403 403 | 403 403 403 403 | 403 200 403 200
GET    /v1/cluster                                     401 401 | 403 403 403 403 | 403 403 403 403 | 403 200 403 200
POST   /v1/cluster/deliveries                          401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 403
GET    /v1/checkpoint                                  401 401 | 403 403 403 403 | 403 403 403 403 | 403 200 403 200
GET    /v1/trust                                       401 401 | 403 403 403 403 | 403 403 403 403 | 403 200 403 200
PUT    /v1/trust                                       401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 200
POST   /v1/trust/revocations                           401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 200
POST   /v1/trust/reinstatements                        401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 200
GET    /v1/audit                                       401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 200
GET    /v1/tokens                                      401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 200
POST   /v1/tokens                                      401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 201
DELETE /v1/tokens/{id}                                 401 401 | 403 403 403 403 | 403 403 403 403 | 403 403 403 204
";

/// The pages, in the same columns.
const PAGES: &str = "
                                                       none    | in acme         | in other        | in all
                                                       -   bad | sub rd  pr  adm | sub rd  pr  adm | sub rd  pr  adm
GET    /ui/style.css                                   200 200 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /ui/icon.svg                                    200 200 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /ui/sign-in                                     200 200 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
POST   /ui/sign-in                                     401 401 | 401 401 401 401 | 401 401 401 401 | 401 401 401 401
POST   /ui/sign-out                                    200 200 | 200 200 200 200 | 200 200 200 200 | 200 200 200 200
GET    /                                               401 401 | 403 200 403 200 | 403 200 403 200 | 403 200 403 200
GET    /ui                                             401 401 | 403 200 403 200 | 403 200 403 200 | 403 200 403 200
GET    /ui?tenant={tenant}                             401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /ui/search?q={trail}                            401 401 | 403 200 403 200 | 403 200 403 200 | 403 200 403 200
GET    /ui/search?tenant={tenant}                      401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /ui/quarantine                                  401 401 | 403 200 403 200 | 403 200 403 200 | 403 200 403 200
GET    /ui/quarantine?tenant={tenant}                  401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /ui/tenants/{tenant}/task?id={task_id}          401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /ui/tenants/{tenant}/trails/{trail}             401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
GET    /ui/tenants/{tenant}/trails/{trail}/bundle      401 401 | 403 200 403 200 | 403 404 403 404 | 403 200 403 200
POST   /ui/tenants/{tenant}/trails/{trail}/discard     401 401 | 403 403 403 200 | 403 403 403 404 | 403 403 403 200
";

/// Each row's route, such as `GET /healthz`, and its statuses.
fn rows(table: &str) -> impl Iterator<Item = (String, Vec<u16>)> {
    table.lines().skip(3).map(|row| {
        let cells = Vec::from_iter(row.split_whitespace().filter(|cell| *cell != "|"));
        (cells[..2].join(" "), cells[2..].iter().map(|status| status.parse().unwrap()).collect())
    })
}

fn other() -> Tenant {
    "other".parse().unwrap()
}

/// A request that would succeed, about a new trail of acme's in which delivery 1 is held.
async fn request(rig: &Rig, route: &str, nonce: &str) -> (String, String) {
    let [root, _, _, held] = diamond(&acme(), nonce);
    rig.submit([&root, &held]).await;
    let body = match route {
        "POST /v1/deliveries" => root.to_string(),
        "PUT /v1/trust" => serde_json::to_string(&trusting(&["a", "b", "c", "d"])).unwrap(),
        "POST /v1/trust/revocations" => {
            r#"{"agent": "https://c.example", "kid": "c-1", "since": "2027-01-01"}"#.to_owned()
        }
        "POST /v1/trust/reinstatements" => r#"{"agent": "https://c.example", "kid": "c-1"}"#.to_owned(),
        "POST /v1/tokens" => r#"{"name": "spare", "roles": ["read"], "tenants": ["acme"]}"#.to_owned(),
        "POST /v1/peering/pages" => r#"{"tenant": "acme", "cursor": {"next": 0}, "known_size": 0}"#.to_owned(),
        "POST /v1/peering/add-checkpoint" => format!("old 0\n\n{}", rig.instance.checkpoint(Some(&acme())).unwrap()),
        _ if route.starts_with("POST /ui") => "number=1&reason=a+test&token=wrong".to_owned(),
        _ if route.ends_with("/discard") => r#"{"number": 1, "reason": "a test"}"#.to_owned(),
        _ if route.ends_with("/consistency") => rig.instance.checkpoint(Some(&acme())).unwrap(),
        _ => String::new(),
    };
    let (trail, task) = (root.hop().hash().to_string(), format!("a-{nonce}"));
    let values = [("{tenant}", "acme"), ("{trail}", &trail), ("{task_id}", &task), ("{index}", "0"), ("{id}", "spare")];
    (values.iter().fold(route.to_owned(), |line, (name, value)| line.replace(name, value)), body)
}

#[tokio::test]
async fn every_route_answers_every_caller_as_the_table_says() {
    let rig = Rig::new().await;
    rig.submit(diamond(&other(), "theirs")).await;
    let mut tokens = vec![None, Some(format!("hopseal_{}", "0".repeat(64)))];
    for (role, tenant) in CALLERS {
        tokens.push(Some(rig.token(role, tenant).await));
    }
    // A tenant that the token may not see reads the same whether or not it exists.
    let absent = rig.call(tokens[3].as_deref(), "GET /v1/tenants/nobody/trails", "").await;
    assert_eq!(absent.status, 404);

    for (row, (route, expected)) in rows(TABLE).chain(rows(PAGES)).enumerate() {
        let mut found = Vec::new();
        for (column, token) in tokens.iter().enumerate() {
            let (line, body) = request(&rig, &route, &format!("{row}-{column}")).await;
            let reply = rig.call(token.as_deref(), &line, body).await;
            if let Some(policy) = reply.headers.get("content-security-policy") {
                assert!(policy.to_str().unwrap().starts_with("default-src 'none';"));
                assert!(reply.status < 400 || reply.body.starts_with("<!doctype html>"), "{reply:?}");
                assert!(reply.status != 404 || reply.body.contains(absent.json()["detail"].as_str().unwrap()));
            } else {
                assert!(!route.contains(" /ui"), "{route} has no content security policy");
                assert!(reply.status < 400 || reply.headers["content-type"] == "application/problem+json", "{reply:?}");
                assert!(reply.status != 404 || reply.body == absent.body, "{route}: {reply:?}");
                assert!(reply.status != 401 || reply.headers["www-authenticate"] == "Bearer");
            }
            // A receipt repeats the tenant that the caller's own line named.
            if column.checked_sub(2).is_some_and(|at| CALLERS[at].1 == "other") && route != "POST /v1/deliveries" {
                assert!(!reply.body.contains("acme"), "{route}: {reply:?}");
            }
            found.push(reply.status);
        }
        assert_eq!(found, expected, "{route}");
    }
}

#[tokio::test]
async fn each_route_that_is_no_operation_is_in_the_table_and_in_the_description() {
    let rig = Rig::new().await;
    let description = rig.get("/openapi.json").await.json();
    let mut described = BTreeSet::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        described.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(described.is_superset(&rows(TABLE).map(|(route, _)| route).collect()));
    let routed =
        include_str!("../../src/routes/mod.rs").split("(\"/").skip(1).filter_map(|rest| rest.split('"').next());
    for path in routed.filter(|path| path.starts_with("v1")) {
        assert!(description["paths"].get(format!("/{path}")).is_some(), "/{path} isn't described");
        assert!(rows(TABLE).any(|(route, _)| route.ends_with(path)), "/{path} isn't in the table");
    }
}

#[tokio::test]
async fn a_receipt_tells_nothing_of_another_tenant_and_nothing_is_written_there() {
    let (knowing, empty) = (Rig::new().await, Rig::new().await);
    let [root, from_b, from_c, _] = diamond(&acme(), "1");
    knowing.submit([&root, &from_b]).await;
    let before = knowing.instance.checkpoint(Some(&acme())).unwrap();
    let body = format!("{root}\n{from_c}\n{}\n{}", with_broken_signature(&from_b), diamond(&other(), "1")[0]);
    let mut replies = Vec::new();
    for rig in [&knowing, &empty] {
        let token = rig.token(Role::Submit, "other").await;
        replies.push(rig.call(Some(&token), "POST /v1/deliveries", body.clone()).await.lines());
    }
    assert_eq!(replies[0], replies[1]);
    let reasons = Vec::from_iter(replies[0].iter().map(|receipt| receipt["reason"].as_str()));
    assert_eq!(reasons, [Some("forbidden_tenant"), Some("forbidden_tenant"), Some("forbidden_tenant"), None]);
    assert_eq!(knowing.instance.checkpoint(Some(&acme())).unwrap(), before);
    assert_eq!(empty.instance.tenants(), [other()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_trust_lets_no_foreign_delivery_in() {
    let rig = Rig::new().await;
    let client = rig.client(&rig.token(Role::Submit, "other").await);
    let changing = async {
        for names in [&["a"][..], &["a", "b"]].iter().cycle().take(200) {
            rig.instance.set_trust(&hopseal_tests::queue(), trusting(names)).await.unwrap();
        }
    };
    let hops = Vec::from_iter((0..50).flat_map(|n| diamond(&acme(), &n.to_string())));
    let submitting = async {
        for _ in 0..10 {
            let receipts = client.submit_all(&hops).await.unwrap();
            assert!(receipts.iter().all(|receipt| receipt.reason() == Some(Reason::ForbiddenTenant)));
        }
    };
    tokio::join!(changing, submitting);
    assert_eq!(rig.instance.tenants(), []);
}

#[tokio::test]
async fn ones_own_routes_give_nothing_of_another_tenant() {
    let rig = Rig::new().await;
    let token = rig.token(Role::Admin, "other").await;
    let mut follow = rig.client(&token).follow(&other(), Some(0)).await.unwrap();
    let [theirs, ours] = [acme(), other()].map(|tenant| diamond(&tenant, "1"));
    rig.submit(theirs.iter().chain(&ours)).await;
    assert_eq!(soon(follow.next()).await.unwrap().receipt.hash, Some(ours[0].hop().hash()));

    let trail = theirs[0].hop().hash();
    for path in [format!("trails/{trail}"), format!("trails/{trail}/records"), format!("bundle?trail={trail}")] {
        assert_eq!(rig.call(Some(&token), &format!("GET /v1/tenants/other/{path}"), "").await.status, 404);
    }
    // Whether a checkpoint is a real one of acme's makes no difference.
    let real = rig.instance.checkpoint(Some(&acme())).unwrap();
    let prove = async |note| rig.call(Some(&token), "POST /v1/tenants/other/proofs/consistency", note).await;
    let (made_up, real) = (prove(real.replace("acme", "nobody")).await, prove(real).await);
    assert_eq!((real.status, real.body), (400, made_up.body));
}

#[tokio::test]
async fn revocation_and_expiry_end_a_stream() {
    let rig = Rig::new().await;
    let grant = Grant::new([Role::Read], [acme()]);
    let (_, brief) = rig.tokens.create(None, grant, Some(Duration::from_secs(60))).await.unwrap();
    let mut follows = Vec::new();
    for token in [brief, rig.token(Role::Read, "acme").await] {
        follows.push(rig.client(&token).follow(&acme(), None).await.unwrap());
    }
    rig.clock.advance(Duration::from_secs(60));
    assert_eq!(rig.call(Some(&rig.admin), "DELETE /v1/tokens/read%20in%20acme", "").await.status, 204);
    rig.submit(diamond(&acme(), "1")).await;
    for mut follow in follows {
        assert!(matches!(soon(follow.next()).await, Err(hopseal_client::Error::Refused { status: 401, .. })));
    }
}
