//! An instance that can't work says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hopseal::store::kv::KvStore;
use hopseal::store::{MemoryKeyring, MemoryKv};
use hopseal::{Error, Storage};
use hopseal_tests::{START, acme, diamond, queue, trusting};
use tokio::time::{sleep, timeout};

use crate::rig::Rig;
use crate::world::MEMBERS;

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(120), wait).await.expect("it never happened");
}

#[tokio::test]
async fn a_stage_that_panics_takes_a_restart() {
    for stage in ["hopseal-writer", "hopseal-watch"] {
        let is_armed = Arc::new(AtomicBool::new(false));
        let trigger = is_armed.clone();
        let clock = move || {
            assert!(!trigger.load(Ordering::SeqCst) || std::thread::current().name() != Some(stage), "on cue");
            START
        };
        let rig = Rig::with(trusting(&MEMBERS), |config| config.clock = Arc::new(clock)).await;
        let mut follower = rig.follow(&"globex".parse().unwrap(), None);
        let following = tokio::spawn(async move { follower.next().await });
        is_armed.store(true, Ordering::SeqCst);
        let [root, ..] = diamond(&acme(), "n");
        eventually(async || rig.submit(&queue(), &root).await.is_err() && rig.health().is_err()).await;

        let error = rig.health().unwrap_err();
        assert!(!error.is_transient() && error.to_string().contains(stage), "{error}");
        assert!(matches!(following.await.unwrap(), Err(Error::Stopped(_))));
        assert!(matches!((*rig).clone().close().await, Err(Error::Stopped(_))));
    }
}

#[tokio::test]
async fn a_closed_instance_is_not_healthy_and_ends_its_followers() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let mut follower = rig.follow(&acme(), None);
    let following = tokio::spawn(async move { follower.next().await });
    tokio::task::yield_now().await;
    (*rig).clone().close().await.unwrap();

    assert!(matches!(rig.health(), Err(Error::Closed)));
    assert!(matches!(following.await.unwrap(), Err(Error::Closed)));
    (*rig).clone().close().await.unwrap();
}

#[tokio::test]
async fn a_disk_that_hangs_is_noticed_and_needs_no_restart() {
    let store = KvStore::open(MemoryKv::default()).unwrap();
    let rig = Rig::on(Storage::new(store.clone(), MemoryKeyring::default()), trusting(&MEMBERS), |_| {}).await;
    let paused = store.pause_writes().await;
    let pending = rig.enqueue(&queue(), &diamond(&acme(), "n")).await.unwrap();
    eventually(async || rig.health().is_err_and(|error| error.is_transient())).await;
    drop(paused);
    assert_eq!(pending.receipts().await.unwrap().len(), 4);
    eventually(async || rig.health().is_ok()).await;
}
