//! Each function tests one guarantee of the storage traits.

#![allow(clippy::single_range_in_vec_init, reason = "`index_scan` takes a list of ranges")]

use std::ops::Range;

use tokio::task::JoinSet;

use super::{Model, Opener};
use crate::{Append, Block, Epoch, Head, IndexWrite, LogId, MAX_KEY_LEN, MAX_NAME_LEN, NodeId, Storage, StoreError};

macro_rules! assert_refused {
    ($call:expr, $error:pat) => {
        let outcome = $call.await;
        assert!(matches!(outcome, Err($error)), "{outcome:?}");
    };
}

/// A claim on a log.
#[derive(Clone)]
struct Writer(LogId, Epoch);

impl Writer {
    async fn claim(storage: &Storage, name: &str) -> Self {
        let log = LogId::new(name);
        let epochs = storage.store.claim(std::slice::from_ref(&log)).await.unwrap();
        Self(log, epochs[0])
    }

    fn append(&self, expected_len: u64, blocks: Vec<Block>) -> Append {
        let checkpoint = blocks.last().map_or(expected_len, Block::end).to_be_bytes().to_vec();
        Append { log: self.0.clone(), epoch: self.1, expected_len, blocks, nodes: Vec::new(), checkpoint }
    }

    fn index(&self, upto: u64, keys: &[&[u8]], value: &[u8]) -> IndexWrite {
        let changes = keys.iter().map(|key| (key.to_vec(), Some(value.to_vec()))).collect();
        IndexWrite { log: self.0.clone(), epoch: self.1, upto, changes }
    }

    async fn blocks(&self, storage: &Storage) -> Vec<Block> {
        storage.store.read(&self.0, 0..u64::MAX, usize::MAX).await.unwrap()
    }

    async fn keys(&self, storage: &Storage, range: Range<&[u8]>, limit: usize) -> Vec<Vec<u8>> {
        let found = storage.store.index_scan(&self.0, vec![range.start.to_vec()..range.end.to_vec()], limit).await;
        found.unwrap().remove(0).into_iter().map(|(key, _)| key).collect()
    }
}

const ALL_KEYS: Range<&[u8]> = &[]..&[u8::MAX; MAX_KEY_LEN + 1];

fn block(first: u64, count: u32, len: usize) -> Block {
    Block { first, count, bytes: (0..len).map(|at| ((at as u64 + first) % 251) as u8).collect() }
}

pub async fn unclaimed_logs_read_as_empty(mut open: impl Opener) {
    let storage = open().await;
    let nobody = Writer(LogId::new("nobody"), Epoch(0));
    assert_eq!(nobody.blocks(&storage).await, []);
    assert!(nobody.keys(&storage, ALL_KEYS, 10).await.is_empty());
    assert_eq!(storage.store.nodes(&nobody.0, &[NodeId { height: 0, index: 0 }]).await.unwrap(), [None]);
    assert!(storage.store.append(vec![nobody.append(0, vec![block(0, 1, 1)])]).await.is_err());
    storage.store.append(Vec::new()).await.unwrap();
    storage.repack.reclaim().await.unwrap();
    assert_eq!(storage.store.logs().await.unwrap(), []);
    assert_eq!(storage.store.head(&nobody.0).await.unwrap(), None);
}

pub async fn claims_fence_earlier_writers(mut open: impl Opener) {
    let old = Writer::claim(&open().await, "a").await;
    let storage = open().await;
    let empty = Head { log: old.0.clone(), len: 0, checkpoint: Vec::new(), indexed: 0 };
    assert_eq!(storage.store.logs().await.unwrap(), [empty]);
    let new = Writer::claim(&storage, "a").await;
    assert!(new.1 > old.1);
    storage.store.append(vec![new.append(0, vec![block(0, 1, 9)])]).await.unwrap();
    assert_refused!(storage.store.append(vec![old.append(1, vec![block(1, 1, 9)])]), StoreError::Fenced(_));
    assert_refused!(storage.store.index_write(vec![old.index(1, &[b"k"], b"")]), StoreError::Fenced(_));
    assert_refused!(storage.store.index_clear(&old.0, old.1), StoreError::Fenced(_));
    assert_refused!(storage.repack.repack(&old.0, old.1, vec![block(0, 1, 1)]), StoreError::Fenced(_));
    assert_refused!(storage.store.claim(&[LogId::new(&"x".repeat(MAX_NAME_LEN + 1))]), StoreError::Invalid(_));
    Writer::claim(&storage, &"x".repeat(MAX_NAME_LEN)).await;
    assert_eq!(new.blocks(&storage).await, [block(0, 1, 9)]);
}

pub async fn refused_appends_change_nothing(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    let b = Writer::claim(&storage, "b").await;
    storage.store.append(vec![b.append(0, vec![block(0, 2, 9)])]).await.unwrap();
    let before = storage.store.logs().await.unwrap();
    let beside_a_good_one = |bad| storage.store.append(vec![a.append(0, vec![block(0, 1, 9)]), bad]);
    for wrong in [0, 1, 3] {
        assert_refused!(
            beside_a_good_one(b.append(wrong, vec![block(wrong, 1, 9)])),
            StoreError::Length { actual: 2, .. }
        );
    }
    let with_node = |height, index| Append {
        nodes: vec![(NodeId { height, index }, [1; 32])],
        ..b.append(2, vec![block(2, 1, 9)])
    };
    for invalid in [
        b.append(2, vec![block(1, 2, 9)]),
        b.append(2, vec![block(2, 0, 9)]),
        b.append(2, vec![block(2, 1, 9), block(4, 1, 9)]),
        a.append(0, vec![block(0, 1, 9)]),
        with_node(1, 0),
        with_node(1, 1),
        with_node(200, u64::MAX),
    ] {
        assert_refused!(beside_a_good_one(invalid), StoreError::Invalid(_));
    }
    drop(storage);
    let storage = open().await;
    assert_eq!(storage.store.logs().await.unwrap(), before);
    assert_eq!(a.blocks(&storage).await, []);
}

pub async fn reads_return_whole_overlapping_blocks(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    let blocks = vec![block(0, 4, 100), block(4, 1, 100), block(5, 4, 100)];
    storage.store.append(vec![a.append(0, blocks.clone())]).await.unwrap();
    for (range, max_bytes, expected) in [
        (0..9, 999, 0..3),
        (3..5, 999, 0..2),
        (4..6, 999, 1..3),
        (8..u64::MAX, 999, 2..3),
        (9..10, 999, 0..0),
        (2..2, 999, 0..0),
        (Range { start: 7, end: 6 }, 999, 0..0),
        (0..9, 0, 0..1),
        (0..9, 100, 0..1),
        (0..9, 101, 0..2),
    ] {
        let found = storage.store.read(&a.0, range.clone(), max_bytes).await.unwrap();
        assert_eq!(found, blocks[expected], "{range:?} in {max_bytes} bytes");
    }
}

pub async fn values_of_any_size_survive(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    let lens = (0..3).chain(385..405).chain(1010..1030).chain(4050..4100).chain([17_400, 300_000, 5 << 20]);
    let blocks: Vec<_> = lens.zip(0..).map(|(len, first)| block(first, 1, len)).collect();
    let (large, key) = (block(0, 1, 100_000).bytes, [u8::MAX; MAX_KEY_LEN]);
    storage.store.append(vec![Append { checkpoint: large.clone(), ..a.append(0, blocks.clone()) }]).await.unwrap();
    storage.store.index_write(vec![a.index(1, &[&key], &large)]).await.unwrap();
    assert!(storage.state.compare_and_swap(&key, None, Some(&large)).await.unwrap());
    assert_refused!(storage.state.compare_and_swap(ALL_KEYS.end, None, Some(b"")), StoreError::Invalid(_));
    drop(storage);
    let storage = open().await;
    let entries = vec![(key.to_vec(), large.clone())];
    assert!(a.blocks(&storage).await == blocks);
    assert!(storage.store.logs().await.unwrap()[0].checkpoint == large);
    assert!(storage.state.scan(&[u8::MAX]).await.unwrap() == entries);
    assert!(storage.store.index_scan(&a.0, vec![vec![]..ALL_KEYS.end.to_vec()], 9).await.unwrap() == [entries]);
}

pub async fn indexes_are_ordered_and_apart(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    let ab = Writer::claim(&storage, "ab").await;
    let keys: [&[u8]; 5] = [b"", b"\0", b"b", b"b\0", b"\xff\xff"];
    storage.store.append(vec![a.append(0, vec![block(0, 3, 9)])]).await.unwrap();
    storage.store.index_write(vec![a.index(3, &keys, b""), ab.index(0, &keys[..2], b"")]).await.unwrap();
    for invalid in [a.index(3, &[b"d", b"c"], b""), a.index(3, &[b"c", b"c"], b""), a.index(4, &[b"c"], b"")] {
        assert_refused!(storage.store.index_write(vec![ab.index(0, &[b"c"], b""), invalid]), StoreError::Invalid(_));
    }
    assert_eq!(a.keys(&storage, ALL_KEYS, usize::MAX).await, keys);
    assert_eq!(a.keys(&storage, b"\0"..b"b\0", 9).await, keys[1..3]);
    assert_eq!(a.keys(&storage, ALL_KEYS, 2).await, keys[..2]);
    assert!(a.keys(&storage, ALL_KEYS, 0).await.is_empty());
    assert!(a.keys(&storage, b"c"..b"a", 9).await.is_empty());
    storage.store.index_clear(&a.0, a.1).await.unwrap();
    assert!(a.keys(&storage, ALL_KEYS, 9).await.is_empty());
    assert_eq!(storage.store.logs().await.unwrap()[0].indexed, 0);
    assert_eq!(ab.keys(&storage, ALL_KEYS, 9).await, keys[..2]);
}

pub async fn repacking_keeps_the_shape(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    storage.store.append(vec![a.append(0, vec![block(0, 4, 9000), block(4, 4, 9000)])]).await.unwrap();
    for misfit in [block(4, 3, 9), block(5, 3, 9), block(0, 8, 9), block(8, 1, 9), block(4, 0, 9)] {
        assert_refused!(storage.repack.repack(&a.0, a.1, vec![block(0, 4, 9), misfit]), StoreError::Invalid(_));
    }
    storage.repack.check_right().await.unwrap();
    storage.repack.repack(&a.0, a.1, vec![block(4, 4, 9)]).await.unwrap();
    storage.repack.reclaim().await.unwrap();
    storage.store.append(vec![a.append(8, vec![block(8, 1, 9000)])]).await.unwrap();
    drop(storage);
    assert!(a.blocks(&open().await).await == [block(0, 4, 9000), block(4, 4, 9), block(8, 1, 9000)]);
}

pub async fn one_of_racing_writers_wins(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    let racers = (0..8).map(|racer| {
        let storage = storage.clone();
        let append = a.append(0, vec![block(0, 1, racer)]);
        async move {
            let swapped = storage.state.compare_and_swap(b"key", None, Some(&[racer as u8])).await.unwrap();
            (racer, swapped, storage.store.append(vec![append]).await.is_ok())
        }
    });
    let outcomes = racers.collect::<JoinSet<_>>().join_all().await;
    let swapped: Vec<_> = outcomes.iter().filter(|outcome| outcome.1).map(|outcome| outcome.0 as u8).collect();
    let appended: Vec<_> = outcomes.iter().filter(|outcome| outcome.2).map(|outcome| block(0, 1, outcome.0)).collect();
    assert_eq!(storage.state.get(b"key").await.unwrap(), Some(swapped));
    assert_eq!((a.blocks(&storage).await, appended.len()), (appended, 1));
}

pub async fn readers_see_whole_commits(mut open: impl Opener) {
    let storage = open().await;
    let a = Writer::claim(&storage, "a").await;
    let b = Writer::claim(&storage, "b").await;
    let writing = tokio::spawn({
        let storage = storage.clone();
        let a = a.clone();
        async move {
            for len in 0..40 {
                let appends = [&a, &b].map(|writer| writer.append(len, vec![block(len, 1, 30_000)]));
                storage.store.append(appends.into()).await.unwrap();
                storage.store.index_write(vec![a.index(len, &[b"a", b"m", b"z"], &len.to_be_bytes())]).await.unwrap();
                if len % 16 == 15 {
                    storage.repack.reclaim().await.unwrap();
                }
            }
        }
    });
    while !writing.is_finished() {
        let heads = storage.store.logs().await.unwrap();
        assert_eq!(heads[0].len, heads[1].len);
        if let Some(last) = heads[0].len.checked_sub(1) {
            assert!(storage.store.read(&a.0, last..last + 1, 0).await.unwrap() == [block(last, 1, 30_000)]);
        }
        let entries = storage.store.index_scan(&a.0, vec![vec![]..vec![u8::MAX]], 9).await.unwrap().remove(0);
        assert!(entries.len() % 3 == 0 && entries.iter().all(|entry| entry.1 == entries[0].1), "{entries:?}");
        tokio::task::yield_now().await;
    }
    writing.await.unwrap();
}

pub async fn secrets_last_until_erased(mut open: impl Opener) {
    let secret = |name: &str, byte| (name.to_owned(), [byte; 32].into());
    let keyring = open().await.keyring;
    keyring.insert(&[secret("p/b", 1), secret("p/a", 0), secret("p/b", 3), secret("q", 4)]).unwrap();
    keyring.insert(&[secret("p/a", 5), secret(&"é".repeat(MAX_NAME_LEN / 2), 6)]).unwrap();
    assert!(keyring.insert(&[secret("p/c", 7), secret(&"x".repeat(MAX_NAME_LEN + 1), 7)]).is_err());
    assert_eq!([keyring.erase("q").unwrap(), keyring.erase("q").unwrap()], [true, false]);
    drop(keyring);
    let keyring = open().await.keyring;
    assert_eq!((keyring.names("p/"), keyring.names("").len()), (vec!["p/a".into(), "p/b".into()], 3));
    assert_eq!(
        ["p/a", "p/b", "q"].map(|name| keyring.get(name).map(|secret| *secret)),
        [Some([0; 32]), Some([1; 32]), None]
    );
    keyring.insert(&[secret("q", 8)]).unwrap();
    drop(keyring);
    assert_eq!(open().await.keyring.get("q").as_deref(), Some(&[8; 32]));
}

pub async fn random_calls_match_a_model(mut open: impl Opener) {
    let mut model = Model::default();
    for round in 0..12 {
        let storage = open().await;
        for seed in round * 40..(round + 1) * 40 {
            if seed % 10 == 0 {
                assert_eq!(model.compare(&storage).await.unwrap(), None, "before step {seed}");
            }
            model.step(&storage, seed).await.unwrap();
        }
    }
    assert_eq!(model.compare(&open().await).await.unwrap(), None);
}
