//! A disk that stays full, or fails reads, under an instance that stays open.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use hopseal::a2a::{Erasure, Principal, Report, UnderHold};
use hopseal::evidence::Scope;
use hopseal::store::kv::{Change, Kv, KvStore, Reader};
use hopseal::store::{MemoryKeyring, MemoryKv, StoreError};
use hopseal::{Error, ErrorKind, Event, Rotation, Storage, Trust, VerifyOptions};
use hopseal_tests::large::by_stranger;
use hopseal_tests::{DAY, START, acme, agent, agent_with_key, diamond, queue, trusting};
use serde_json::json;
use tokio::time::sleep;

use crate::health::eventually;
use crate::logged;
use crate::rig::Rig;
use crate::world::MEMBERS;

struct Disk {
    contents: MemoryKv,
    writes_left: AtomicI64,
    fails_reads: AtomicBool,
}

struct Handle(Arc<Disk>);

impl Disk {
    fn fill_after(&self, writes: i64) {
        self.writes_left.store(writes, Ordering::SeqCst);
    }

    fn free(&self) {
        self.fill_after(i64::MAX);
    }
}

impl Kv for Handle {
    fn place(&self) -> &str {
        "the test's disk"
    }

    fn view(&self, reader: Reader<'_>) -> Result<(), StoreError> {
        if self.0.fails_reads.load(Ordering::SeqCst) {
            return Err(StoreError::io(self.place(), "a sector can't be read"));
        }
        self.0.contents.view(reader)
    }

    fn write(&self, batch: Vec<Change>) -> Result<(), StoreError> {
        if self.0.writes_left.fetch_sub(1, Ordering::SeqCst) <= 0 {
            return Err(StoreError::io(self.place(), "no space is left").recoverable());
        }
        self.0.contents.write(batch)
    }

    fn sync(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn reclaim(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn recover(&self) -> Result<bool, StoreError> {
        Ok(true)
    }
}

async fn rig_with_disk(trust: Trust) -> (Rig, Arc<Disk>, KvStore) {
    let disk =
        Arc::new(Disk { contents: MemoryKv::default(), writes_left: i64::MAX.into(), fails_reads: false.into() });
    let store = KvStore::open(Handle(disk.clone())).unwrap();
    let rig = Rig::on(Storage::new(store.clone(), MemoryKeyring::default()), trust, |_| {}).await;
    (rig, disk, store)
}

#[tokio::test]
async fn verify_and_export_work_on_a_full_disk() {
    let (rig, disk, _) = rig_with_disk(trusting(&MEMBERS)).await;
    rig.send_all(&diamond(&acme(), "stored")).await;
    disk.fill_after(0);
    // This changes the trust in memory, and the logs are still judged by the one on disk.
    rig.set_trust(&queue(), trusting(&["a"])).await.unwrap_err();
    assert!(rig.health().is_err());
    assert_eq!(rig.assert_sound().await.provenance.confirmed, 1);
}

#[tokio::test]
async fn work_that_a_full_disk_interrupts_is_never_shown_as_tampering() {
    for work in ["trust", "removal", "rotation", "reindex"] {
        let mut was_unavailable = false;
        for writes in 0.. {
            let (mut rig, disk, _) = rig_with_disk(trusting(&["a", "b"])).await;
            rig.send_all(&diamond(&acme(), "n")).await;
            rig.set_retention(&queue(), &acme(), Some(DAY)).await.unwrap();
            rig.clock.advance(2 * DAY);
            rig.restart().await;
            let expired = rig.expired(&acme()).await.unwrap();
            disk.fill_after(writes);
            let outcome = match work {
                "trust" => rig.set_trust(&queue(), trusting(&MEMBERS)).await.map(drop),
                "removal" => rig.remove(&queue(), expired).await.map(drop),
                "rotation" => rig.rotate_key(&queue(), Rotation::Routine).await.map(drop),
                _ => rig.reindex().await,
            };
            if outcome.is_ok() {
                break;
            }
            match rig.verify(VerifyOptions::default()).await {
                Ok(_) => drop(rig.assert_sound().await),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Unavailable, "{work}, write {writes}: {error}");
                    was_unavailable = true;
                }
            }
        }
        assert!(was_unavailable || work == "reindex", "{work}");
    }
}

#[tokio::test]
async fn a_change_of_trust_that_meets_a_failed_read_is_retried() {
    let (mut rig, disk, _) = rig_with_disk(trusting(&MEMBERS)).await;
    rig.restart().await;

    disk.fails_reads.store(true, Ordering::SeqCst);
    rig.load_trust(&queue(), trusting(&["a"]), None).await.unwrap_err();
    rig.health().unwrap_err();
    disk.fails_reads.store(false, Ordering::SeqCst);

    eventually(async || rig.health().is_ok()).await;
    assert!(rig.trust().agent(agent("b").id()).is_none());
}

#[tokio::test]
async fn a_failed_read_in_an_administrative_task_leaves_ingest_running() {
    let (mut rig, disk, _) = rig_with_disk(trusting(&MEMBERS)).await;
    let [_, held, ..] = diamond(&acme(), "held");
    rig.send(&held).await;
    rig.set_trust(&queue(), trusting(&["a", "b", "c"])).await.unwrap();
    rig.restart().await;

    disk.fails_reads.store(true, Ordering::SeqCst);
    rig.discard(&queue(), &held.hop().trail(), 0, "its root is lost").await.unwrap_err();
    rig.export(&acme(), Scope::Tenant, Vec::new()).await.unwrap_err();
    disk.fails_reads.store(false, Ordering::SeqCst);

    rig.health().unwrap();
    rig.send_all(&diamond(&acme(), "later")).await;
    rig.discard(&queue(), &held.hop().trail(), 0, "its root is lost").await.unwrap();
}

#[tokio::test]
async fn closing_names_the_changes_of_trust_that_it_loses() {
    logged::collect();
    let (rig, disk, _) = rig_with_disk(trusting(&["a", "leaving", "robbed"])).await;
    disk.fill_after(0);
    rig.revoke_key(&queue(), agent("robbed").id(), &"robbed-1".parse().unwrap(), START).await.unwrap_err();
    rig.set_trust(&queue(), trusting(&["a", "robbed"])).await.unwrap_err();

    let error = (*rig).clone().close().await.unwrap_err();
    assert!(matches!(error, Error::TrustUnrecorded(_)), "{error}");
    for key in ["key robbed-1 of https://robbed.example", "key leaving-1 of https://leaving.example"] {
        assert!(error.to_string().contains(key), "{error}");
        assert!(logged::has_line_with(&["unrecorded", key]));
    }
}

#[tokio::test]
async fn a_deferred_note_has_the_time_of_its_request() {
    let (rig, disk, _) = rig_with_disk(trusting(&MEMBERS)).await;
    disk.fill_after(0);
    rig.revoke_key(&queue(), agent("b").id(), &"b-1".parse().unwrap(), START).await.unwrap_err();
    rig.audit_or_defer(&queue(), Event::new("export").with("at", "earlier")).await.unwrap();
    rig.clock.advance(DAY);
    disk.free();

    eventually(async || rig.audit_entries(0, 10).await.unwrap().len() == 2).await;
    for entry in rig.audit_entries(0, 10).await.unwrap() {
        let expected = if entry.event.kind() == "key.revoke" { START.to_string() } else { "earlier".to_owned() };
        assert_eq!(entry.event.text("at"), Some(&*expected));
    }
}

#[tokio::test]
async fn an_edit_that_brings_back_a_removed_agent_is_logged() {
    logged::collect();
    let rig = Rig::new(trusting(&["a", "returning"])).await;
    rig.set_trust(&queue(), trusting(&["a"])).await.unwrap();
    rig.load_trust(&queue(), trusting(&["a", "returning", "newcomer"]), Some(trusting(&["a"]))).await.unwrap();
    assert!(rig.trust().agent(agent("returning").id()).is_some());
    assert!(logged::has_line_with(&["brings back", "key returning-1 of https://returning.example"]));
    assert!(!logged::has_line_with(&["newcomer"]));
}

#[tokio::test]
async fn an_unknown_key_id_that_starts_like_a_trusted_one_stops_nothing() {
    let kid = |end: &str| format!("{}{end}", "k".repeat(300));
    let member = agent_with_key("stranger", &kid("trusted")).member(hopseal::Tenants::All).unwrap();
    let mut trust = trusting(&MEMBERS);
    trust.insert(member);
    let (mut rig, _, store) = rig_with_disk(trust).await;
    let [root, unsent, ..] = diamond(&acme(), "n");
    let stray = |nth: u64| by_stranger(&kid("unknown"), &unsent, json!({"ts": nth}));
    rig.send_all([&root, &stray(0)]).await;
    rig.restart().await;

    // Each is a batch of its own, and is decided while the one before it isn't durable.
    let paused = store.pause_writes().await;
    let mut pending = Vec::new();
    for nth in 1..4 {
        pending.push(rig.enqueue(&queue(), [stray(nth)]).await.unwrap());
        sleep(Duration::from_millis(200)).await;
    }
    drop(paused);
    for pending in pending {
        assert_eq!(pending.receipts().await.unwrap()[0].verdict(), hopseal::Verdict::Quarantine);
    }
}

#[tokio::test]
async fn a_hold_that_is_queued_before_an_erasure_prevents_it() {
    let (rig, _, store) = rig_with_disk(trusting(&MEMBERS)).await;
    let report = Report::action("t", "look").by(Principal::person("zoe"));
    rig.recorder(&queue(), agent("a"), acme()).record(report).await.unwrap();

    let (by, tenant) = (queue(), acme());
    let paused = store.pause_writes().await;
    let hold = rig.hold(&by, &tenant, "dispute", None);
    let forget = async {
        sleep(Duration::from_millis(200)).await;
        rig.forget(&by, &tenant, Erasure::Principal("zoe"), UnderHold::Refuse).await
    };
    let resume = async {
        sleep(Duration::from_millis(400)).await;
        drop(paused);
    };
    let (held, forgotten, ()) = tokio::join!(hold, forget, resume);
    held.unwrap();
    assert_eq!(forgotten.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(rig.release(&by, &tenant, "another").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(rig.remove_peer(&by, "nobody").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(rig.prove_inclusion(Some(&tenant), 1000).await.unwrap_err().kind(), ErrorKind::Invalid);
}
