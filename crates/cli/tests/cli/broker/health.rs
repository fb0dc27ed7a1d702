//! What a server's probes and log say of its broker.

use hopseal_tests::{acme, diamond};
use rustix::process::Signal;

use super::{Site, Watched};
use crate::serving::eventually;

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_server_without_its_broker_is_alive_but_not_ready() {
    let mut site = Site::new();
    site.nats.kill();
    let server = site.serve("");
    let wait_until_readiness_is = |status| eventually(|| (server.get("readyz").0 == status).then_some(()));
    wait_until_readiness_is(503);
    site.nats.restart().unwrap();
    wait_until_readiness_is(200);

    let lines_before = site.shell.read("log").lines().count();
    site.nats.kill();
    wait_until_readiness_is(503);
    let failures = || server.metric(r#"broker_failures_total{stream="HOPSEAL"}"#);
    let first = failures();
    eventually(|| (failures() >= first + 3).then_some(()));
    assert_eq!(server.get("healthz").0, 200);
    site.nats.restart().unwrap();
    wait_until_readiness_is(200);
    let log = site.shell.read("log");
    let [lost, back] = Vec::from_iter(log.lines().skip(lines_before))[..] else { panic!("{log}") };
    assert!(lost.contains(&site.nats.url()) && lost.contains("check that it runs"), "{lost}");
    assert!(back.contains("broker"), "{back}");

    site.publish(&diamond(&acme(), "back"));
    server.wait_for(Watched::ACCEPTED, 4);
    assert_eq!(server.serving.stop(Signal::TERM), Some(0));
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_server_logs_a_new_cause_in_the_same_outage() {
    let mut site = Site::new();
    let server = site.serve("");
    let wait_for_log = |text| eventually(|| site.shell.read("log").contains(text).then_some(()));
    server.wait_for(Watched::CONNECTED, 1);
    site.nats.kill();
    wait_for_log("check that it runs");

    site.nats.configure("authorization { token: new }").unwrap();
    site.nats.restart().unwrap();
    wait_for_log("check the credentials");
    assert_eq!([server.get("healthz").0, server.get("readyz").0], [200, 503]);
}
