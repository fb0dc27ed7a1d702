//! Plain maps that say what a store should hold after a run of random calls.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

use crate::{Append, Block, Epoch, Head, IndexWrite, LogId, NodeId, Storage, StoreError};

/// Names that a careless layout of keys would confuse.
const NAMES: [&str; 5] = ["", "a", "a\0", "ab", "é/ü"];

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

/// What a store should hold. It also serves a backend's own crash tests.
#[derive(Clone, Default)]
pub struct Model {
    logs: BTreeMap<LogId, Log>,
    state: Map,
}

#[derive(Clone, Default)]
struct Log {
    epoch: u64,
    blocks: Vec<Block>,
    nodes: BTreeMap<NodeId, [u8; 32]>,
    checkpoint: Vec<u8>,
    index: Map,
    indexed: u64,
}

impl Model {
    /// Makes one valid write, chosen by `seed`. The model takes it in even if the store fails.
    pub async fn step(&mut self, storage: &Storage, seed: u64) -> Result<(), StoreError> {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let name = LogId::new(NAMES[rng.random_range(0..NAMES.len())]);
        let choice = if self.logs.contains_key(&name) { rng.random_range(0..40) } else { 0 };
        let log = self.logs.entry(name.clone()).or_default();
        let epoch = Epoch(log.epoch);
        match choice {
            0..2 => {
                log.epoch = storage.store.claim(&[name]).await?[0].0;
                Ok(())
            }
            2 => {
                (log.index, log.indexed) = (Map::new(), 0);
                storage.store.index_clear(&name, epoch).await
            }
            3 => storage.repack.reclaim().await,
            4..8 => {
                let replaced = log.blocks.iter_mut().step_by(rng.random_range(1..9)).map(|block| {
                    block.bytes = value(rng);
                    block.clone()
                });
                storage.repack.repack(&name, epoch, replaced.collect()).await
            }
            8..14 => {
                let key = key(rng);
                let new = rng.random_bool(0.8).then(|| value(rng));
                let stored = self.state.get(&key).cloned();
                let expected = if rng.random_bool(0.7) { stored.clone() } else { rng.random_bool(0.5).then(Vec::new) };
                if expected == stored {
                    set(&mut self.state, key.clone(), new.clone());
                }
                let swapped = storage.state.compare_and_swap(&key, expected.as_deref(), new.as_deref()).await?;
                assert_eq!(swapped, expected == stored, "step {seed}");
                Ok(())
            }
            14..24 => storage.store.index_write(self.for_some_logs(rng, Log::index_write)).await,
            _ => storage.store.append(self.for_some_logs(rng, Log::append)).await,
        }
    }

    /// Reads all of `storage`, and names the first part that differs from the model.
    pub async fn compare(&self, storage: &Storage) -> Result<Option<String>, StoreError> {
        let heads = self.logs.iter().map(|(name, log)| Head {
            log: name.clone(),
            len: log.len(),
            checkpoint: log.checkpoint.clone(),
            indexed: log.indexed,
        });
        if !heads.clone().eq(storage.store.logs().await?) {
            return Ok(Some("the heads".into()));
        }
        for ((name, log), head) in self.logs.iter().zip(heads) {
            let ids: Vec<_> = completed(0, log.len() + 2).collect();
            let index = storage.store.index_scan(name, vec![Vec::new()..vec![u8::MAX; 9]], usize::MAX).await?.concat();
            let nodes = storage.store.nodes(name, &ids).await?;
            let parts = [
                ("head", storage.store.head(name).await? == Some(head)),
                ("blocks", storage.store.read(name, 0..u64::MAX, usize::MAX).await? == log.blocks),
                ("nodes", ids.iter().map(|id| log.nodes.get(id).copied()).eq(nodes)),
                ("index", log.index.clone().into_iter().eq(index)),
            ];
            if let Some((part, _)) = parts.iter().find(|(_, same)| !same) {
                return Ok(Some(format!("the {part} of log {name}")));
            }
        }
        for prefix in [&[][..], &[0], &[u8::MAX], &[1, u8::MAX]] {
            let expected = self.state.clone().into_iter().filter(|(key, _)| key.starts_with(prefix));
            if !expected.eq(storage.state.scan(prefix).await?) {
                return Ok(Some(format!("the state under {prefix:?}")));
            }
        }
        Ok(None)
    }

    fn for_some_logs<T>(&mut self, rng: &mut SmallRng, make: fn(&mut Log, LogId, &mut SmallRng) -> T) -> Vec<T> {
        self.logs
            .iter_mut()
            .filter_map(|(name, log)| rng.random_bool(0.5).then(|| make(log, name.clone(), rng)))
            .collect()
    }
}

impl Log {
    fn len(&self) -> u64 {
        self.blocks.last().map_or(0, Block::end)
    }

    fn append(&mut self, log: LogId, rng: &mut SmallRng) -> Append {
        let expected_len = self.len();
        let old = self.blocks.len();
        for _ in 0..rng.random_range(0..4) {
            self.blocks.push(Block { first: self.len(), count: rng.random_range(1..5), bytes: value(rng) });
        }
        let nodes: Vec<_> = completed(expected_len, self.len())
            .map(|id| (id, rng.random::<[u8; 32]>()))
            .filter(|(_, hash)| hash[0] < 128)
            .collect();
        self.nodes.extend(nodes.clone());
        self.checkpoint = value(rng);
        let blocks = self.blocks[old..].to_vec();
        let checkpoint = self.checkpoint.clone();
        Append { log, epoch: Epoch(self.epoch), expected_len, blocks, nodes, checkpoint }
    }

    fn index_write(&mut self, log: LogId, rng: &mut SmallRng) -> IndexWrite {
        let mut changes: BTreeMap<_, _> =
            (0..rng.random_range(0..12)).map(|_| (key(rng), rng.random_bool(0.7).then(|| value(rng)))).collect();
        if rng.random_bool(0.1) {
            let many = (0..600u16).map(|key| (key.to_be_bytes().to_vec(), Some(vec![rng.random()])));
            changes.extend(many);
        }
        for (key, value) in changes.clone() {
            set(&mut self.index, key, value);
        }
        self.indexed = rng.random_range(self.indexed..=self.len());
        IndexWrite { log, epoch: Epoch(self.epoch), upto: self.indexed, changes: changes.into_iter().collect() }
    }
}

fn completed(from: u64, to: u64) -> impl Iterator<Item = NodeId> {
    (0..16).flat_map(move |height: u8| (from >> height..to >> height).map(move |index| NodeId { height, index }))
}

fn set(map: &mut Map, key: Vec<u8>, value: Option<Vec<u8>>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// From a small set, so that keys meet again and are each other's prefixes.
fn key(rng: &mut SmallRng) -> Vec<u8> {
    (0..rng.random_range(0..4)).map(|_| [0, 1, u8::MAX][rng.random_range(0..3)]).collect()
}

fn value(rng: &mut SmallRng) -> Vec<u8> {
    let limit = [2, 40, 600, 2000, 12_000][rng.random_range(0..5)];
    let mut bytes = vec![0; rng.random_range(0..limit)];
    rng.fill_bytes(&mut bytes);
    bytes
}
