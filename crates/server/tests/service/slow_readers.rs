//! Long answers, and clients that leave them unread.

use futures_util::TryStreamExt;
use hopseal_api::Role;
use hopseal_api::evidence::Export;
use hopseal_api::instance::Reindex;
use hopseal_api::tasks::Search;
use hopseal_api::tokens::{RevokeToken, WhoAmI};
use hopseal_core::Event;
use hopseal_evidence::{BundleCheck, verify_bundle};
use hopseal_tests::{START, acme, agent};

use crate::rig::{Rig, read_rest, soon};

/// Their bundle and their events are each several times what the sockets and the server's memory take.
const HOPS: usize = 1200;

async fn with_large_log(scratch: Option<&str>) -> Rig {
    let rig = Rig::with(|settings| settings.data = scratch.map(Into::into)).await;
    let mut event = Event::new("note");
    for member in 0..24 {
        event = event.with(&format!("m{member}"), "word ".repeat(100));
    }
    let signer = agent("a");
    rig.submit(
        (0..HOPS).map(|nonce| signer.start(&acme(), event.clone()).nonce(&nonce.to_string()).sign(START).unwrap()),
    )
    .await;
    rig
}

async fn assert_whole(rig: &Rig, bundle: hopseal_api::Download) {
    let file = tempfile::NamedTempFile::new().unwrap();
    bundle.write_to(file.reopen().unwrap()).await.unwrap();
    let report = verify_bundle(std::io::BufReader::new(file), &BundleCheck::new(rig.instance.key())).unwrap();
    assert!(report.is_ok() && report.provenance.confirmed == HOPS as u64, "{:?}", report.findings);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unread_answer_holds_no_lock_and_is_whole_when_it_is_read() {
    let rig = with_large_log(None).await;
    let client = rig.client(&rig.admin);
    let bundle = client.call(Export::new(acme())).await.unwrap();
    let events = client.call(Search::default()).await.unwrap();
    // It needs every reader of the logs to have finished.
    soon(client.call(Reindex {})).await.unwrap();
    assert_eq!(events.try_collect::<Vec<_>>().await.unwrap().len(), HOPS);
    assert_whole(&rig, bundle).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_needs_no_room_on_the_servers_disk() {
    let rig = with_large_log(Some("/no/such/folder")).await;
    let bundle = rig.client(&rig.admin).call(Export::new(acme())).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert_whole(&rig, bundle).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn revoking_a_token_ends_its_download() {
    let rig = with_large_log(None).await;
    let client = rig.client(&rig.token(Role::Read, "acme").await);
    let name = client.call(WhoAmI {}).await.unwrap().name;
    let bundle = client.call(Export::new(acme())).await.unwrap();
    rig.client(&rig.admin).call(RevokeToken { id: name.to_string() }).await.unwrap();
    assert!(bundle.write_to(std::io::sink()).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn over_http_1_0_an_export_has_its_length() {
    let rig = with_large_log(None).await;
    let request = format!("GET /v1/tenants/acme/bundle HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", rig.admin);
    let answer = read_rest(&mut rig.raw(&request).await).await;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(&format!("content-length: {}", body.len())), "{head}");
    assert!(head.contains(r#"attachment; filename="bundle.jsonl""#), "{head}");
    assert!(verify_bundle(body.as_bytes(), &BundleCheck::new(rig.instance.key())).unwrap().is_ok());
}
