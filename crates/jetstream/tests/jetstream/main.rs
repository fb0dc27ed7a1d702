//! The library against a real broker. The commands' tests have the rest.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod newer_broker;

use std::future::pending;
use std::ops::ControlFlow;
use std::time::Duration;

use hopseal_core::{Delivery, Event, Signer, SigningKey, Tenants, Timestamp};
use hopseal_engine::{Config, Instance};
use hopseal_jetstream::{Consumer, ConsumerSettings, Decided, Error, Publisher, Settings, Tls, Until};
use hopseal_servers::nats::Nats;
use hopseal_store::Storage;
use hopseal_store::fault::{Disk, Failure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

fn signer() -> Signer {
    Signer::new("a".parse().unwrap(), SigningKey::from_seed(&[1; 32], "a-1".parse().unwrap()))
}

fn roots(count: u64) -> Vec<Delivery> {
    let (a, tenant) = (signer(), "acme".parse().unwrap());
    (0..count).map(|n| a.start(&tenant, Event::new("request")).sign(Timestamp::from_seconds(n)).unwrap()).collect()
}

async fn open(storage: Storage) -> Instance {
    let trust = [signer().member(Tenants::All).unwrap()].into_iter().collect();
    Instance::open(storage, Config::trusting(trust)).await.unwrap()
}

async fn consumer(broker: &Settings) -> Consumer {
    let mut settings = ConsumerSettings::default();
    settings.ack_wait = Duration::from_secs(2);
    Consumer::connect(broker, settings).await.unwrap()
}

async fn drain(broker: Settings, instance: Instance) -> Result<Vec<Decided>, Error> {
    let mut all = Vec::new();
    let report = |decided: &[Decided]| {
        all.extend_from_slice(decided);
        ControlFlow::Continue(())
    };
    consumer(&broker).await.run(&instance, &"nats".parse().unwrap(), Until::Drained, pending(), report).await?;
    Ok(all)
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_nothing_is_acknowledged_that_the_store_may_not_have() {
    let nats = Nats::start().unwrap();
    let broker = Settings::new(&nats.url());
    for failure in Failure::ALL {
        let disk = Disk::default();
        let instance = open(disk.open().unwrap()).await;
        Publisher::new(&broker).unwrap().publish_all(&roots(20)).await.unwrap();
        disk.fail_write(0, failure);
        assert!(matches!(drain(broker.clone(), instance).await, Err(Error::Instance(_))));
        assert_eq!(consumer(&broker).await.backlog().await.unwrap(), 20);

        disk.cut_power();
        let decided = drain(broker.clone(), open(disk.open().unwrap()).await).await.unwrap();
        assert_eq!(std::collections::BTreeSet::from_iter(decided.iter().map(|one| one.sequence)).len(), 20);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_consumer_acknowledges_only_its_own_messages() {
    let nats = Nats::start().unwrap();
    let broker = Settings::new(&nats.url());
    Publisher::new(&broker).unwrap().publish_all(&roots(5)).await.unwrap();
    consumer(&broker).await;
    // Another server takes the first message, and dies.
    nats.request("$JS.API.CONSUMER.MSG.NEXT.HOPSEAL.hopseal", "", "1").unwrap();

    let decided = tokio::spawn(drain(broker, open(Storage::memory()).await)).await.unwrap().unwrap();
    let mut sequences = Vec::from_iter(decided.iter().map(|one| one.sequence));
    sequences.sort_unstable();
    sequences.dedup();
    assert_eq!(sequences, [1, 2, 3, 4, 5]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_both_ends_of_tls_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, pem: String| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name)
    };
    let [ours, other] = ["ours", "other"].map(|name| {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, name);
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
    });
    let key = KeyPair::generate().unwrap();
    let chain = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ours).unwrap().pem();
    let (own, ours, other) =
        (save("own", chain + &key.serialize_pem()), save("ours", ours.pem()), save("other", other.pem()));
    let tls = format!("tls {{ cert_file: {own:?}, key_file: {own:?}, ca_file: {ours:?}, verify: true }}");
    let nats = Nats::start_with(&tls).unwrap();

    let identity = Some(Tls { certificate: own.clone(), key: own });
    for (roots, identity, is_let_in) in [
        (Some(&ours), &identity, true),
        (Some(&other), &identity, false),
        (None, &identity, false),
        (Some(&ours), &None, false),
    ] {
        let mut broker = Settings::new(&nats.url());
        (broker.roots, broker.identity) = (roots.cloned(), identity.clone());
        let connected = Publisher::new(&broker).unwrap().connect().await;
        assert_eq!(connected.is_ok(), is_let_in, "{broker:?}: {connected:?}");
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_host_that_is_not_known_as_loopback_needs_tls() {
    let nats = Nats::start().unwrap();
    // This reaches the same loopback port, under a spelling that doesn't say so.
    let mut broker = Settings::new(&nats.url().replace("127.0.0.1", "127.1"));
    assert!(Publisher::new(&broker).unwrap().connect().await.is_err());
    broker.plaintext = true;
    Publisher::new(&broker).unwrap().connect().await.unwrap();
}
