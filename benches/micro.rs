//! The cost of each step of ingest, on one core: `cargo bench -p hopseal-benches`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::sync::LazyLock;

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use hopseal::evidence::merkle::{Frontier, leaf_hash};
use hopseal::evidence::{Body, Record};
use hopseal::{Delivery, Hash, Submitter, Timestamp, Trust};
use hopseal_benches::{HOPS_A_TRAIL, Load};
use hopseal_core::{Checked, ForgeryRate};
use hopseal_federation::{Changes, Trail};

const NOW: Timestamp = Timestamp::from_seconds(1_798_761_700);

static LOAD: LazyLock<Load> = LazyLock::new(|| Load::new(1).unwrap());
static TRUST: LazyLock<Trust> = LazyLock::new(|| LOAD.trust().unwrap());

fn main() {
    divan::main();
}

fn diamond() -> Vec<Delivery> {
    LOAD.diamond(0).unwrap()
}

fn decided(hops: Vec<Checked>) -> (Trail, Changes) {
    let (mut trail, mut changes) = (Trail::new(hops[0].delivery().hop().trail()), Changes::default());
    for hop in hops {
        black_box(trail.admit(hop, NOW, &TRUST, &mut changes));
    }
    (trail, changes)
}

fn checked() -> Vec<Checked> {
    diamond().into_iter().map(|delivery| TRUST.check(delivery).unwrap()).collect()
}

fn records() -> Vec<Record> {
    let (trail, changes) = decided(checked());
    let body = |(number, step)| Body::Step { trail: trail.id().clone(), number, step, remark: String::new() };
    changes
        .steps
        .into_iter()
        .map(|step| Record { observed: NOW, submitter: Submitter::INSTANCE, body: body(step) })
        .collect()
}

fn each<T: Sync, R>(bencher: Bencher, items: &[T], work: impl Fn(&T) -> R + Sync) {
    bencher.counter(ItemsCount::new(items.len())).bench(|| items.iter().for_each(|item| drop(black_box(work(item)))));
}

#[divan::bench]
fn parse(bencher: Bencher) {
    let lines = Vec::from_iter(diamond().iter().map(ToString::to_string));
    each(bencher, &lines, |line| Delivery::parse(line.as_bytes()).unwrap());
}

#[divan::bench(args = [1, 16, 64, 1024, 2048], sample_count = 20)]
fn check_batch(bencher: Bencher, size: usize) {
    let batch = Vec::from_iter((0..).flat_map(|number| LOAD.diamond(number).unwrap()).take(size));
    let bencher = bencher.counter(ItemsCount::new(size)).with_inputs(|| batch.clone());
    bencher.bench_values(|batch| TRUST.check_all(batch, ForgeryRate::default()));
}

#[divan::bench]
fn decide(bencher: Bencher) {
    bencher.counter(ItemsCount::new(HOPS_A_TRAIL)).with_inputs(checked).bench_values(decided);
}

#[divan::bench]
fn write_and_hash_leaf(bencher: Bencher) {
    each(bencher, &records(), |record| leaf_hash(&record.to_leaf().unwrap()));
}

#[divan::bench]
fn read_leaf(bencher: Bencher) {
    let leaves = Vec::from_iter(records().iter().map(|record| record.to_leaf().unwrap()));
    each(bencher, &leaves, |leaf| Record::from_leaf(leaf).unwrap());
}

#[divan::bench(args = [64, 4096])]
fn merkle_root(bencher: Bencher, size: u64) {
    let leaves = Vec::from_iter((0..size).map(|index| Hash::of(&[&index.to_be_bytes()])));
    bencher.counter(ItemsCount::new(size)).bench(|| Frontier::from_iter(black_box(&leaves).iter().copied()).root());
}
