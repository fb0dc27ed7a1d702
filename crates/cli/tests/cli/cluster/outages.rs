//! What a server on a real database does about revocations when that database fails.

use hopseal::Reason;
use hopseal_servers::postgres::psql;
use hopseal_tests::{acme, diamond};

use super::Site;
use crate::serving::eventually;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_applies_a_revocation_that_was_made_while_the_database_was_down() {
    let site = Site::new();
    let leaked = site.shell.token("--data desk --role submit --tenant acme --name leaked");
    let server = site.shell.serve("--data one --trust trust.json");
    site.postgres.crash().unwrap();
    server.await_probe("/readyz", 503).await;
    site.shell.expect(0, "trust revoke --trust trust.json --agent https://a.example --kid a-1 --since 2020-01-01");
    let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
    let metrics = async || {
        let request = http.get(format!("{}/metrics", server.url)).bearer_auth(&site.token);
        request.send().await.unwrap().text().await.unwrap()
    };
    let has_tried = async {
        while !metrics().await.contains("hopseal_failing{check=\"trust\"} 1") {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), has_tried).await.unwrap();
    // These fail, and the server keeps them.
    site.shell
        .expect(2, "trust revoke --data one --trust none.json --agent https://b.example --kid b-1 --since 2020-01-01");
    site.shell.expect(2, "token revoke --data one leaked");
    assert_eq!(server.probe("/healthz").await, 200);

    site.postgres.resume().unwrap();
    server.await_probe("/readyz", 200).await;
    let receipt = server.client(&site.token).submit(&diamond(&acme(), "stolen")[0]).await.unwrap();
    assert_eq!(receipt.reason(), Some(Reason::KeyNotValid));
    let [_, from_b, ..] = diamond(&acme(), "first");
    assert_eq!(server.client(&site.token).submit(&from_b).await.unwrap().reason(), Some(Reason::KeyNotValid));
    server.client(&leaked).submit(&from_b).await.unwrap_err();
    eventually(|| site.shell.expect(0, "token list --data desk").stdout.contains("revoked").then_some(()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_goes_no_further_on_a_database_that_lost_a_tokens_revocation() {
    let site = Site::new();
    let sql = |sql| psql(&site.postgres.url(), sql).unwrap();
    let leaked = site.shell.token("--data desk --role submit --tenant acme --name leaked");
    let server = site.shell.serve("--data one");
    sql("CREATE TABLE earlier AS SELECT * FROM hopseal.state WHERE position('token/' IN key) = 1");
    site.shell.expect(0, "token revoke leaked --data one");

    sql("UPDATE hopseal.state s SET value = e.value FROM earlier e WHERE s.key = e.key");
    server.await_probe("/healthz", 503).await;
    for token in [&leaked, &site.token] {
        server.client(token).submit(&diamond(&acme(), "n")[0]).await.unwrap_err();
    }
    assert!(site.shell.expect(0, "token list --data desk").stdout.contains("revoked"), "a restart would revive it");
}
