//! A broker that goes away or changes its mind, and the metrics that show it.

use std::fs::File;

use hopseal_tests::{acme, diamond};
use rustix::process::Signal;

use super::{Consuming, Site, Watched, fates};
use crate::serving::eventually;

const BACKLOG: &str = r#"broker_backlog{stream="HOPSEAL"}"#;
const FAILURES: &str = r#"broker_failures_total{stream="HOPSEAL"}"#;

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_servers_metrics_count_the_brokers_deliveries_from_zero() {
    let site = Site::new();
    site.shell.write("serve.toml", "quota = 0");
    let server = site.serve("--config serve.toml");
    let replays = r#"receipts_total{verdict="reject",reason="replay"}"#;
    server.wait_for(Watched::CONNECTED, 1);
    assert_eq!([Watched::ACCEPTED, replays, BACKLOG, FAILURES].map(|series| server.metric(series)), [0; 4]);

    let [root, from_b, ..] = diamond(&acme(), "counted");
    site.publish([&root, &from_b]);
    site.send("hopseal.main.c", "", from_b.hop().to_string());
    server.wait_for(replays, 1);
    assert_eq!(server.metric(Watched::ACCEPTED), 2);

    // Past the quota, a stranger's hop stays with the broker.
    let stranger = hopseal_tests::agent("stranger");
    site.publish([&stranger.start(&acme(), hopseal::Event::new("call")).sign(hopseal_tests::START).unwrap()]);
    server.wait_for(BACKLOG, 1);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_frozen_broker_counts_as_lost() {
    let site = Site::new();
    let server = site.serve("");
    server.wait_for(Watched::CONNECTED, 1);
    site.signal_broker(Signal::STOP);
    server.wait_for(Watched::CONNECTED, 0);
    assert!(server.metric(FAILURES) > 0);

    site.signal_broker(Signal::CONT);
    server.wait_for(Watched::CONNECTED, 1);
    site.publish(&diamond(&acme(), "thawed"));
    server.wait_for(Watched::ACCEPTED, 4);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_server_reads_a_rotated_password() {
    // A reload turns JetStream off unless the file names it.
    let users = |password: &str| {
        format!("jetstream: enabled\nauthorization {{ users: [{{ user: hopseal, password: {password} }}] }}")
    };
    let site = Site::with(&users("first"));
    let login = "--nats-user hopseal --nats-password-file password";
    site.shell.write("password", "first");
    let server = site.serve(login);
    server.wait_for(Watched::CONNECTED, 1);

    site.shell.write("password", "second");
    site.nats.configure(&users("second")).unwrap();
    site.signal_broker(Signal::HUP);
    eventually(|| site.nats.log().contains("Reloaded server configuration").then_some(()));
    site.shell.write_lines("in.jsonl", diamond(&acme(), "rotated"));
    site.expect(0, &format!("publish in.jsonl {login}"));
    server.wait_for(Watched::ACCEPTED, 4);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_consumer_waits_for_a_token_that_the_broker_has_first() {
    let mut site = Site::with("authorization { token: first }");
    site.shell.write("token", "first");
    site.shell.write("signer", "first");
    let consume = format!("consume --json --trust trust.json --nats {} --nats-token-file token", site.nats.url());
    let file = |name| File::create(site.shell.path(name)).unwrap();
    let consuming = Consuming(site.shell.command(&consume).stdout(file("out")).stderr(file("log")).spawn().unwrap());
    let hops = diamond(&acme(), "rotated");
    site.shell.write_lines("in.jsonl", &hops[..1]);
    site.expect(0, "publish in.jsonl --nats-token-file signer");
    eventually(|| site.output("out").pop());

    site.nats.configure("authorization { token: second }").unwrap();
    site.nats.restart().unwrap();
    site.shell.write("signer", "second");
    site.shell.write_lines("in.jsonl", &hops[1..]);
    site.expect(0, "publish in.jsonl --nats-token-file signer");
    let wait_for_log = |text| eventually(|| site.shell.read("log").contains(text).then_some(()));
    wait_for_log("check the credentials");
    std::fs::remove_file(site.shell.path("token")).unwrap();
    wait_for_log("No such file");

    site.shell.write("token", "second");
    let accepted = || fates(&site.output("out")).iter().filter(|fate| **fate == "accept").count();
    eventually(|| (accepted() == 4).then_some(()));
    assert_eq!(consuming.stop(), Some(0));
    let log = site.shell.read("log");
    assert_eq!(log.matches("check the credentials").count(), 1, "{log}");
    assert_eq!(log.matches("consuming has resumed").count(), 1, "{log}");
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_server_does_not_start_with_a_wrong_login() {
    let site = Site::with("authorization { token: right }");
    site.shell.write("token", "wrong");
    let run = site.expect(2, "serve --listen 127.0.0.1:0 --trust trust.json --nats-token-file token");
    assert!(run.stderr.contains("check the credentials"), "{run:?}");
}
