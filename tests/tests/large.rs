//! Very large trails, and what strangers send to real ones, cost a bounded amount.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "the stack's tests use the rest")]
#[path = "stack/rig.rs"]
mod rig;
#[allow(dead_code, reason = "the stack's tests use the rest")]
#[path = "stack/world.rs"]
mod world;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use hopseal::evidence::{BundleCheck, Scope, read_trail_part};
use hopseal::store::{Append, Block, Entry, Epoch, Head, IndexWrite, LogId, NodeId, Store, StoreError};
use hopseal::{
    BranchStatus, Change, Concern, Delivery, Event, ExposureSearch, Field, Query, Reason, Storage, Tenants, Verdict,
};
use hopseal_federation::{Changes, Trail};
use hopseal_tests::large::{DESCENT, by_stranger, deep_and_wide, padded};
use hopseal_tests::{DAY, START, acme, agent, agent_with_key, on, queue, trusting};
use serde_json::json;

use crate::rig::Rig;
use crate::world::{MEMBERS, World};

/// Counts the records in the blocks that are read.
struct Counting {
    store: Arc<dyn Store>,
    records: Arc<AtomicU64>,
}

#[async_trait]
impl Store for Counting {
    async fn logs(&self) -> Result<Vec<Head>, StoreError> {
        self.store.logs().await
    }

    async fn head(&self, log: &LogId) -> Result<Option<Head>, StoreError> {
        self.store.head(log).await
    }

    async fn claim(&self, logs: &[LogId]) -> Result<Vec<Epoch>, StoreError> {
        self.store.claim(logs).await
    }

    async fn append(&self, appends: Vec<Append>) -> Result<(), StoreError> {
        self.store.append(appends).await
    }

    async fn read(&self, log: &LogId, range: Range<u64>, max_bytes: usize) -> Result<Vec<Block>, StoreError> {
        let blocks = self.store.read(log, range, max_bytes).await?;
        self.records.fetch_add(blocks.iter().map(|block| u64::from(block.count)).sum(), Ordering::SeqCst);
        Ok(blocks)
    }

    async fn nodes(&self, log: &LogId, ids: &[NodeId]) -> Result<Vec<Option<[u8; 32]>>, StoreError> {
        self.store.nodes(log, ids).await
    }

    async fn index_write(&self, writes: Vec<IndexWrite>) -> Result<(), StoreError> {
        self.store.index_write(writes).await
    }

    async fn index_scan(
        &self,
        log: &LogId,
        ranges: Vec<Range<Vec<u8>>>,
        limit: usize,
    ) -> Result<Vec<Vec<Entry>>, StoreError> {
        self.store.index_scan(log, ranges, limit).await
    }

    async fn index_clear(&self, log: &LogId, epoch: Epoch) -> Result<(), StoreError> {
        self.store.index_clear(log, epoch).await
    }
}

async fn counting_rig() -> (Rig, Arc<AtomicU64>) {
    let mut storage = Storage::memory();
    let records = Arc::new(AtomicU64::new(0));
    storage.store = Arc::new(Counting { store: storage.store, records: records.clone() });
    (Rig::on(storage, trusting(&["a"]), |_| {}).await, records)
}

/// A's root, which opens `s` for the stranger.
fn root() -> Delivery {
    agent("a").start(&acme(), Event::new("request")).open("s", [agent("stranger").id()]).sign(START).unwrap()
}

/// Small hops by a stranger after `root` on `main`, to which it isn't entitled.
fn intrusions(root: &Delivery, count: i64) -> Vec<Delivery> {
    (0..count).map(|nth| by_stranger("stranger-1", root, json!({"ts": nth}))).collect()
}

#[tokio::test]
async fn a_large_delivery_counts_as_several_against_the_quota_even_after_a_restart() {
    let mut rig = Rig::with(trusting(&["a"]), |config| config.quota = 50).await;
    let root = root();
    rig.send(&root).await;
    let large = padded(&root, 3);
    assert_eq!(rig.send(&large[0]).await.reason(), Some(Reason::NotEntitled));
    rig.restart().await;
    assert_eq!(rig.send(&large[1]).await.reason(), Some(Reason::NotEntitled));
    let refused = rig.send(&large[2]).await;
    assert_eq!(refused.reason(), Some(Reason::QuotaExceeded));
    assert!(refused.to_string().contains("counts as 20"), "{refused}");

    rig.reindex().await.unwrap();
    rig.restart().await;
    let receipts = rig.send_all(&intrusions(&root, 20)).await;
    assert_eq!(receipts.iter().filter(|receipt| receipt.reason() == Some(Reason::NotEntitled)).count(), 10);
    assert_eq!(rig.send(&large[0]).await.reason(), Some(Reason::NotEntitled), "a repeat is free");
}

#[tokio::test]
async fn a_members_hop_is_decided_without_reading_a_strangers_rejections_and_their_repeats_stay_free() {
    let (mut rig, read) = counting_rig().await;
    let root = root();
    let noise = intrusions(&root, 2000);
    rig.send(&root).await;
    rig.send_all(&noise).await;
    rig.restart().await;

    read.store(0, Ordering::SeqCst);
    let real = rig.send(&agent("a").follow(&root, Event::new("real")).sign(START).unwrap()).await;
    assert_eq!((real.verdict(), real.outcome().unwrap().number), (Verdict::Accept, 2001));
    assert!(read.load(Ordering::SeqCst) < 200, "{read:?} records were read");

    let size = rig.size(Some(&acme()));
    assert_eq!(rig.send(&noise[700]).await.outcome().unwrap().number, 701);
    assert_eq!(rig.size(Some(&acme())), size);
    // Under a key that has become known, it is still the same delivery with the same verdict.
    rig.set_trust(&queue(), trusting(&["a", "stranger"])).await.unwrap();
    assert_eq!(rig.send(&noise[900]).await.outcome().unwrap().number, 901);
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_strangers_large_held_deliveries_are_read_only_once_their_key_is_listed() {
    let (mut rig, read) = counting_rig().await;
    let root = root();
    let late = agent("a").follow(&root, Event::new("late")).sign(START).unwrap();
    let lost = agent("a").follow(&late, Event::new("lost")).sign(START).unwrap();
    let padding = json!(vec!["0".repeat(64); 40]);
    let noise = |after, nth: u32| by_stranger("stranger-1", after, json!({"ts": nth, "join": padding}));
    let noise = Vec::from_iter((0..300).flat_map(|nth| [noise(&late, nth), noise(&lost, nth)]));
    rig.send(&root).await;
    rig.send_all(&noise).await;
    rig.restart().await;

    read.store(0, Ordering::SeqCst);
    let receipt = rig.send(&late).await;
    assert!(read.load(Ordering::SeqCst) < 200, "{read:?} records were read");
    assert_eq!(receipt.redecided().len(), 300);
    assert!(receipt.redecided().iter().all(|outcome| outcome.decision.reason == Some(Reason::NotEntitled)));
    assert_eq!(rig.send(&noise[1]).await.outcome().unwrap().number, 2, "a repeat is recognised");

    let checked = rig.set_trust(&queue(), trusting(&["a", "stranger"])).await.unwrap();
    assert_eq!(checked.iter().filter(|outcome| outcome.decision.signature_checked).count(), 300);
    rig.restart().await;
    assert_eq!(rig.send(&lost).await.redecided().len(), 300);
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_page_of_records_reads_only_its_own() {
    let (rig, read) = counting_rig().await;
    let root = root();
    rig.send(&root).await;
    rig.send_all(&intrusions(&root, 2000)).await;

    read.store(0, Ordering::SeqCst);
    let page = rig.trail_records(&root.hop().trail(), 1000, 3).await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(page.records.iter().filter_map(|(_, record)| record.number())), [1000, 1001, 1002]);
    assert_eq!(page.next, Some(1003));
    assert!(read.load(Ordering::SeqCst) < 200, "{read:?} records were read");
    assert_eq!(rig.trail_records(&root.hop().trail(), 1999, 3).await.unwrap().unwrap().next, None);
}

#[test]
fn a_trails_state_keeps_neither_a_strangers_bytes_nor_the_paths_that_hops_open() {
    let trust = trusting(&["a"]);
    let footprint = |deliveries: &[Delivery]| {
        let mut trail = Trail::lean(deliveries[0].hop().trail());
        for delivery in deliveries {
            trail.admit(trust.check(delivery.clone()).unwrap(), START, &trust, &mut Changes::default());
        }
        trail.footprint()
    };
    let unsent = root();
    assert!(footprint(&padded(&unsent, 10)) < 10 * 2000);
    assert!(footprint(&[by_stranger(&"k".repeat(40_000), &unsent, json!({}))]) < 3000);

    let wide = deep_and_wide("1", 10);
    assert!(footprint(&wide) - footprint(&wide[..DESCENT]) < 10 * 256 * 250);
}

#[tokio::test]
async fn a_members_receipt_does_not_spell_out_the_long_paths_of_a_strangers_deliveries() {
    let rig = Rig::new(trusting(&["a"])).await;
    let root = root();
    let path = format!("main{}", format!("/{}", "x".repeat(64)).repeat(60));
    rig.send(&on(&path, intrusions(&root, 1)[0].hop())).await;
    let receipt = rig.send(&root).await;
    assert_eq!(receipt.redecided()[0].decision.reason, Some(Reason::BrokenLink));
    assert!(receipt.redecided()[0].to_string().len() < 1000);
}

#[test]
fn a_lean_trail_decides_as_one_that_keeps_everything() {
    let [before, after] = [&MEMBERS[..2], &MEMBERS[..]].map(trusting);
    let mut supplied = 0;
    for seed in 0..100 {
        let mut deliveries = World::new(seed).shuffled();
        let id = deliveries[0].hop().trail();
        deliveries.retain(|delivery| delivery.hop().trail() == id);
        let [whole, lean] = [Trail::new(id.clone()), Trail::lean(id)].map(|mut trail| {
            let mut changes = Changes::default();
            for checked in deliveries.iter().flat_map(|delivery| before.check(delivery.clone())) {
                trail.admit(checked, START, &before, &mut changes);
            }
            let view = trail.view(&before);
            for number in trail.wants(&after) {
                assert!(deliveries.iter().any(|delivery| trail.supply(number, delivery)));
                supplied += 1;
            }
            trail.reconsider(&after, &mut changes);
            (view, trail.view(&after), changes.steps, changes.redecided)
        });
        assert_eq!(whole, lean, "seed {seed}");
    }
    assert!(supplied > 100, "{supplied}");
}

#[tokio::test]
async fn a_delivery_held_without_its_bytes_is_released_when_its_key_is_listed() {
    let stranger = agent_with_key("stranger", &"k".repeat(1000));
    let mut trust = trusting(&["a"]);
    trust.insert(stranger.member(Tenants::All).unwrap());
    for is_cold in [false, true] {
        let mut rig = Rig::new(trusting(&["a"])).await;
        let root = root();
        let held = stranger.enter(&root, "s", Event::new("x")).open("t", [agent("a").id()]).sign(START).unwrap();
        rig.send_all([&root, &held]).await;
        assert!(rig.history(&root).await.view.branch("main/s").unwrap().held[0].kid.as_str().ends_with('…'));
        if is_cold {
            rig.restart().await;
        }
        let released = rig.set_trust(&queue(), trust.clone()).await.unwrap();
        assert_eq!(Vec::from_iter(released.iter().map(|outcome| outcome.decision.reason)), [None]);

        rig.restart().await;
        let below = agent("a").enter(&held, "t", Event::new("y")).sign(START).unwrap();
        assert_eq!(rig.send(&below).await.verdict(), Verdict::Accept);
        assert_eq!(rig.history(&root).await.view.branch("main/s").unwrap().hops[0].kid, *held.hop().kid());
        assert_eq!(rig.assert_sound().await.provenance.confirmed, 1);
    }
}

#[tokio::test]
async fn a_strangers_padding_is_read_in_pages_and_shown_after_the_members_hops() {
    let mut rig = Rig::new(trusting(&["a"])).await;
    let root = root();
    let unsent = agent("a").follow(&root, Event::new("lost")).sign(START).unwrap();
    let real = agent("a").follow(&root, Event::new("real")).sign(START).unwrap();
    rig.send(&root).await;
    rig.send_all(&padded(&unsent, 400)).await;
    rig.send(&real).await;

    let id = root.hop().trail();
    let parts = rig.trail_parts(&id).await.unwrap().unwrap();
    let first = parts.read(1).await.unwrap();
    assert_eq!(Vec::from_iter(first.accepted().map(|(_, delivery)| delivery)), [&root, &real]);
    assert_eq!((first.records.len(), first.view.totals().held, parts.count()), (2, 400, 3));
    let held = rig.found(Query::default().held().in_parts()).await;
    assert_eq!(held.iter().map(|part| part.view.branches[0].held.len()).sum::<usize>(), 400);

    let page = rig.trail_records(&id, 0, 1000).await.unwrap().unwrap();
    assert!(page.records.len() < 300 && page.next == Some(page.records.len() as u64));

    // A running instance ignores a jump of the clock, so the deliveries expire only at the restart.
    rig.clock.advance(8 * DAY);
    rig.restart().await;
    let mut follow = rig.follow(&acme(), Some(0));
    let mut changes = Vec::new();
    while let Some(decided) = follow.ready().await.unwrap() {
        assert!(decided.iter().filter(|one| one.change == Change::Delivered).count() < 300);
        assert!(decided.iter().filter(|one| one.change == Change::Expired).count() < 400);
        changes.extend(decided.iter().map(|one| one.change));
    }
    assert_eq!(changes.iter().filter(|change| **change == Change::Expired).count(), 400);
    assert_eq!(changes.len(), 802);
    rig.reindex().await.unwrap();
    assert_eq!(rig.assert_sound().await.provenance.confirmed, 1);
}

#[tokio::test]
async fn the_parts_of_a_trail_add_up_to_it_in_queries_and_in_bundles() {
    let rig = Rig::new(trusting(&["a"])).await;
    let mut hops = deep_and_wide("1", 40);
    let fork = agent("a").follow(&hops[hops.len() - 2], Event::new("other")).sign(START).unwrap();
    hops.push(fork);
    rig.send_all(&hops).await;

    let whole = rig.history(&hops[0]).await;
    let parts = rig.found(Query::default().in_parts()).await;
    assert_eq!((parts.len(), whole.view.part), (2, None));
    for part in &parts {
        let [ours, theirs] = [&part.view, &whole.view].map(|view| (view.status, view.empty_branches, view.totals()));
        assert_eq!(ours, theirs);
        assert!(part.view.branches.len() < 32 * 256);
    }
    assert_eq!(Vec::from_iter(parts.iter().flat_map(|part| part.records.clone())), whole.records);
    let mut paths = Vec::from_iter(parts.iter().flat_map(|part| &part.view.branches).map(|view| &view.branch));
    paths.sort();
    paths.dedup();
    assert_eq!(paths.len(), whole.view.branches.len());

    let a = agent("a");
    let mut search = ExposureSearch::new(a.id(), hops[0].hop().kid(), START);
    assert_eq!(search.add(&parts[0]), None);
    assert_eq!(search.add(&parts[1]).unwrap().hops.len(), hops.len());

    let listed = async |query| rig.list(&acme(), &query, None, 10, |_| true).await.unwrap().trails;
    assert_eq!(listed(Query::default().with(Field::Task, "fan-39")).await[0].view, parts[0].view);
    assert_eq!(listed(Query::default().concerning(Concern::Fork)).await[0].view, parts[1].view);
    assert!(listed(Query::default().status(BranchStatus::Confirmed)).await.is_empty());
    assert_eq!(rig.task(None, "fan-39").await.unwrap().len(), 1);

    let bundle = rig.bundle(Scope::Trail(hops[0].hop().hash())).await;
    let (report, second) = read_trail_part(bundle.as_bytes(), &BundleCheck::new(rig.key()), "", 2).unwrap();
    let second = second.unwrap();
    assert!(second.view == parts[1].view && second.records == parts[1].records);
    assert!(report.provenance.troubled == [second.view.with_hashes()], "it shows the part with the fork");
}

#[tokio::test]
async fn a_listing_of_large_trails_has_short_pages_and_misses_none() {
    let rig = Rig::new(trusting(&["a"])).await;
    let mut roots = Vec::new();
    for nonce in 0..5 {
        let hops = deep_and_wide(&nonce.to_string(), 16);
        rig.send_all(&hops).await;
        roots.push(hops[0].hop().hash());
    }
    let mut listed = Vec::new();
    let mut after = None;
    loop {
        let page = rig.list(&acme(), &Query::default(), after, 1000, |_| true).await.unwrap();
        assert!(page.trails.len() <= 2);
        listed.extend(page.trails.iter().map(|history| history.view.id.root));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    assert_eq!(listed, roots);
    assert_eq!(Vec::from_iter(rig.found(Query::default()).await.iter().map(|history| history.view.id.root)), roots);
}

#[tokio::test]
async fn a_trail_with_many_large_deliveries_that_were_decided_again_loads_without_rereading() {
    let (mut rig, read) = counting_rig().await;
    let root = root();
    let unsent = agent("a").follow(&root, Event::new("lost")).sign(START).unwrap();
    rig.send(&root).await;
    rig.send_all(&padded(&unsent, 200)).await;
    assert_eq!(rig.set_trust(&queue(), trusting(&["a", "stranger"])).await.unwrap().len(), 200);
    rig.restart().await;

    read.store(0, Ordering::SeqCst);
    let parts = rig.trail_parts(&root.hop().trail()).await.unwrap().unwrap();
    assert!(read.load(Ordering::SeqCst) < 10_000, "{read:?} records were read");
    assert_eq!(parts.read(1).await.unwrap().view.totals().held, 200);
    assert_eq!(rig.send(&unsent).await.redecided().len(), 200);
}
