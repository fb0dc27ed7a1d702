//! Submitting: whole, streamed and through the client.

use std::time::Duration;

use hopseal_core::{Reason, Verdict};
use hopseal_engine::{Config, Instance};
use hopseal_server::Role;
use hopseal_store::Storage;
use hopseal_tests::{Scenario, acme, diamond, queue};
use tokio::io::AsyncWriteExt;

use crate::rig::{Rig, read_rest, read_until, send_chunk, soon};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[tokio::test]
async fn the_client_gets_the_receipts_that_an_embedded_instance_gives() {
    let trust = std::fs::read_to_string(hopseal_tests::scenario_folder().join("trust.json")).unwrap();
    let trust = hopseal_core::Trust::from_json(&trust).unwrap();
    for name in ["broker-redelivers-to-sibling", "honest-diamond-backwards", "fork", "forged-signature-first"] {
        let (rig, lines) = (Rig::new().await, Scenario::named(name).deliveries);
        rig.instance.set_trust(&queue(), trust.clone()).await.unwrap();
        let embedded = Instance::open(Storage::memory(), Config::trusting(trust.clone())).await.unwrap();
        let lines = Vec::from_iter(lines.iter().map(ToString::to_string).chain(["garbage".to_owned()]));
        let local = embedded.submit_all(&queue(), lines.iter().map(String::as_str)).await.unwrap();
        let remote = rig.client(&rig.admin).submit_all(&lines).await.unwrap();
        assert_eq!(remote.len(), local.len());
        for (remote, local) in remote.iter().zip(&local) {
            assert_eq!(remote.decision(), local.decision(), "{name}");
            let moved = remote.redecided().iter().map(|moved| (moved.hash, moved.decision()));
            assert!(moved.eq(local.redecided().iter().map(|moved| (Some(moved.hash), moved.decision))), "{name}");
            assert!(remote.verdict() == Verdict::Accept || remote.to_string() == local.to_string());
        }
    }
}

#[tokio::test]
async fn the_client_refuses_what_would_put_receipts_out_of_step() {
    let rig = Rig::new().await;
    let [root, ..] = diamond(&acme(), "1");
    for wrong in [" ".to_owned(), format!("{root}\n{root}")] {
        let error = rig.client(&rig.admin).submit_all([root.to_string(), wrong]).await.unwrap_err();
        assert_eq!(error.to_string(), "delivery 2 isn't one line of text");
    }
    assert_eq!(rig.client(&rig.admin).submit(format!("{root}\r\n")).await.unwrap().reason(), None);
}

#[tokio::test]
async fn a_body_as_people_save_it_is_read_whole_or_streamed() {
    for filler in [0, 2 << 20] {
        let rig = Rig::new().await;
        let [root, from_b, ..] = diamond(&acme(), "1");
        let body = format!("\u{feff}{root}\r\n\r\n{{{}\r\n{}", "x".repeat(filler), from_b.hop());
        let receipts = rig.call(Some(&rig.admin), "POST /v1/deliveries", body).await.lines();
        let found =
            Vec::from_iter(receipts.iter().map(|receipt| (receipt["line"].as_u64(), receipt["reason"].as_str())));
        assert_eq!(found, [(Some(1), None), (Some(3), Some("malformed")), (Some(4), None)]);
        let empty = rig.call(Some(&rig.admin), "POST /v1/deliveries", " \n".repeat(filler)).await;
        assert_eq!((empty.status, empty.body.as_str()), (200, ""));
    }
}

#[tokio::test]
async fn a_stream_is_answered_line_by_line_until_its_token_is_revoked() {
    let rig = Rig::new().await;
    let [root, from_b, from_c, _] = diamond(&acme(), "1");
    let mut stream = rig.begin_post(&rig.token(Role::Submit, "acme").await, CHUNKED).await;
    for delivery in [&root, &from_b] {
        send_chunk(&mut stream, delivery).await;
        read_until(&mut stream, &format!(r#""hash":"{}""#, delivery.hop().hash())).await;
    }
    rig.tokens.revoke("submit in acme").await.unwrap();
    send_chunk(&mut stream, &from_c).await;
    let rest = read_rest(&mut stream).await;
    assert!(rest.contains(r#""status":401"#) && !rest.ends_with("0\r\n\r\n"), "{rest}");
    let records = rig.all(&format!("/v1/tenants/acme/trails/{}/records?limit=1", root.hop().hash())).await;
    assert_eq!(Vec::from_iter(records.iter().map(|record| &record["submitter"])), ["submit in acme"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_reads_only_after_sending_everything_gets_every_receipt() {
    let patience = Duration::from_secs(3);
    let rig = Rig::with(|settings| settings.limits.client_timeout = patience).await;
    // Both the body and its receipts are far more than the sockets' buffers hold.
    let (lines, line) = (60_000, format!("{{{}\n", " x".repeat(250)));
    let mut stream =
        rig.begin_post(&rig.admin, &format!("Connection: close\r\nContent-Length: {}", lines * line.len() + 8)).await;
    soon(stream.write_all(line.repeat(lines).as_bytes())).await.unwrap();
    // It goes on sending for longer than an answer may otherwise stay unread.
    for _ in 0..8 {
        tokio::time::sleep(patience / 5).await;
        stream.write_all(b"\n").await.unwrap();
    }
    let answer = read_rest(&mut stream).await;
    let numbers =
        answer.split(r#""line":"#).skip(1).map(|rest| rest.split(',').next().unwrap().parse::<usize>().unwrap());
    assert!(numbers.eq(1..=lines) && answer.ends_with("0\r\n\r\n"));
}

#[tokio::test]
async fn a_line_that_is_cut_short_is_not_decided() {
    let rig = Rig::new().await;
    let [root, from_b, ..] = diamond(&acme(), "1");
    let before = rig.instance.checkpoint(None).unwrap();
    for length in [5_000, 500_000] {
        let mut stream = rig.begin_post(&rig.admin, &format!("Content-Length: {length}")).await;
        stream.write_all(&from_b.to_string().as_bytes()[..100]).await.unwrap();
        stream.shutdown().await.unwrap();
        assert!(!read_rest(&mut stream).await.contains("verdict"));
    }
    assert_eq!(rig.instance.checkpoint(None).unwrap(), before);
    assert_eq!(rig.client(&rig.admin).submit(&root).await.unwrap().reason(), None);
    assert_eq!(rig.client(&rig.admin).submit(&root).await.unwrap().reason(), Some(Reason::Duplicate));
    let metrics = rig.get("/metrics").await.body;
    assert!(metrics.contains(r#"hopseal_receipts_total{verdict="accept",reason="duplicate"} 1"#), "{metrics}");
}

#[tokio::test]
async fn a_client_that_closes_its_sending_side_gets_its_receipts() {
    let rig = Rig::new().await;
    let [root, from_b, ..] = diamond(&acme(), "1");
    let body = root.to_string();
    let mut whole = rig.begin_post(&rig.admin, &format!("Content-Length: {}", body.len())).await;
    whole.write_all(body.as_bytes()).await.unwrap();
    whole.shutdown().await.unwrap();
    assert!(read_rest(&mut whole).await.contains(r#""verdict":"accept""#));

    let mut streamed = rig.begin_post(&rig.admin, CHUNKED).await;
    send_chunk(&mut streamed, from_b).await;
    streamed.write_all(b"0\r\n\r\n").await.unwrap();
    streamed.shutdown().await.unwrap();
    let answer = read_rest(&mut streamed).await;
    assert!(answer.contains(r#""verdict":"accept""#) && answer.ends_with("0\r\n\r\n"), "{answer}");
}

#[tokio::test]
async fn shutdown_answers_what_is_in_progress_and_ends_streams() {
    let rig = Rig::new().await;
    let [root, from_b, ..] = diamond(&acme(), "1");
    let mut stream = rig.begin_post(&rig.admin, CHUNKED).await;
    send_chunk(&mut stream, &root).await;
    read_until(&mut stream, "verdict").await;
    let body = from_b.to_string();
    let mut whole =
        rig.begin_post(&rig.admin, &format!("Expect: 100-continue\r\nContent-Length: {}", body.len())).await;
    read_until(&mut whole, "100 Continue").await;
    let _follow = rig.client(&rig.admin).follow(&acme(), None).await.unwrap();

    let stopping = tokio::spawn(rig.stop());
    assert!(read_rest(&mut stream).await.contains("shutting down"));
    whole.write_all(body.as_bytes()).await.unwrap();
    assert!(read_rest(&mut whole).await.contains(r#""verdict":"accept""#));
    stopping.await.unwrap();
}
