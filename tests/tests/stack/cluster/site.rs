//! Several instances on one store in memory, each behind a line that a test can cut, freeze or make unreliable.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hopseal::store::{
    Append, Block, Entry, Epoch, Head, IndexWrite, Keyring, LogId, MemoryKeyring, NodeId, Repack, State, Store,
    StoreError,
};
use hopseal::{Config, Error, Instance, LinkError, Member, MemberLink, Offer, Receipt, Storage, Trust};
use hopseal_tests::{Clock, queue};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Up,
    Down,
    /// Every call waits, as those of a stopped process do.
    Frozen,
    /// One write in ten fails, before or after it is stored.
    Flaky,
}

struct Line {
    storage: Storage,
    condition: watch::Sender<Condition>,
    chance: Mutex<StdRng>,
    may_repack: bool,
}

#[derive(Clone)]
pub(super) struct Node {
    instance: Instance,
    line: Arc<Line>,
}

pub(super) struct Site {
    pub(super) storage: Storage,
    pub(super) config: Config,
    servers: Arc<Servers>,
}

#[derive(Default)]
struct Servers(Mutex<BTreeMap<String, Node>>);

impl Site {
    pub(super) fn new(trust: Trust) -> Self {
        let (servers, mut config) = (Arc::new(Servers::default()), Clock::default().config(trust));
        (config.link, config.lease) = (Some(servers.clone() as _), Duration::from_secs(2));
        Self { storage: Storage::memory(), config, servers }
    }

    /// A process that offers nothing, as a command is. Only these may repack.
    pub(super) async fn guest(&mut self) -> Node {
        self.open(true).await
    }

    pub(super) async fn server(&mut self, address: &str, standby: bool) -> Node {
        let node = self.open(false).await;
        self.servers.0.lock().unwrap().insert(address.to_owned(), node.clone());
        node.offer(Some(Offer { address: address.to_owned(), standby }));
        node
    }

    async fn open(&mut self, may_repack: bool) -> Node {
        let (condition, seed) = (watch::Sender::new(Condition::Up), self.servers.0.lock().unwrap().len() as u64);
        let chance = StdRng::seed_from_u64(seed).into();
        let line = Arc::new(Line { storage: self.storage.clone(), condition, chance, may_repack });
        // As a folder that is enrolled, each gets the instance's key and no other.
        let (first, keyring) = (&self.storage.keyring, Arc::new(MemoryKeyring::default()));
        let keys =
            first.names(Instance::SECRET_PREFIX).into_iter().map(|name| (name.clone(), first.get(&name).unwrap()));
        keyring.insert(&Vec::from_iter(keys)).unwrap();
        let keyring = if self.config.trust.is_some() { first.clone() } else { keyring };
        let storage = Storage { store: line.clone(), repack: line.clone(), state: line.clone(), keyring };
        let instance = Instance::open(storage, self.config.clone()).await.unwrap();
        self.config.trust = None;
        Node { instance, line }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let servers = std::mem::take(&mut *self.servers.0.lock().unwrap());
        servers.values().for_each(|node| node.set(Condition::Up));
    }
}

impl Node {
    pub(super) fn set(&self, condition: Condition) {
        self.line.condition.send_replace(condition);
    }

    pub(super) async fn send(&self, lines: &[String]) -> Vec<Receipt> {
        again(async || self.submit_all(&queue(), lines.iter().map(String::as_str)).await).await
    }

    /// Waits until the servers, in order of address, write so many logs each.
    pub(super) async fn await_shares(&self, shares: &[usize]) -> Vec<Member> {
        again(async || {
            let mut members = self.members().await?;
            members.retain(|member| member.offer.is_some());
            members.sort_by_key(|member| member.offer.clone().map(|offer| offer.address));
            let found = members.iter().map(|member| member.tenants.len() + usize::from(member.leads));
            if found.eq(shares.iter().copied()) { Ok(members) } else { Err(Error::Unavailable(String::new())) }
        })
        .await
    }
}

impl Deref for Node {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

/// Does as a client is told to: on a busy machine, a member can lose its lease at any time.
pub(super) async fn again<T>(mut call: impl AsyncFnMut() -> Result<T, Error>) -> T {
    let until_done = async {
        loop {
            match call().await {
                Err(error) if error.is_transient() => sleep(Duration::from_millis(20)).await,
                done => return done.unwrap(),
            }
        }
    };
    timeout(Duration::from_secs(120), until_done).await.expect("it never succeeded")
}

#[async_trait]
impl MemberLink for Servers {
    async fn forward(&self, address: &str, token: &str, request: Vec<u8>) -> Result<Vec<u8>, LinkError> {
        let node = self.0.lock().unwrap().get(address).cloned().ok_or("nobody is there")?;
        assert!(node.is_member(token) && request.len() <= Instance::MAX_FORWARDED_BYTES);
        node.line.reach().await?;
        Ok(node.decide_forwarded(&request).await?)
    }
}

impl Line {
    async fn reach(&self) -> Result<Condition, StoreError> {
        let condition = *self.condition.subscribe().wait_for(|now| *now != Condition::Frozen).await.unwrap();
        if condition == Condition::Down { Err(lost()) } else { Ok(condition) }
    }

    async fn write<T>(&self, write: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let is_flaky = self.reach().await? == Condition::Flaky;
        let fate = self.chance.lock().unwrap().random_range(0..20);
        match fate {
            0 if is_flaky => Err(lost()),
            1 if is_flaky => write.await.and(Err(lost())),
            _ => write.await,
        }
    }
}

fn lost() -> StoreError {
    StoreError::Unavailable { place: "memory".to_owned(), cause: "the line is cut".to_owned() }
}

#[async_trait]
impl Store for Line {
    fn is_shared(&self) -> bool {
        true
    }

    async fn logs(&self) -> Result<Vec<Head>, StoreError> {
        self.reach().await.and(self.storage.store.logs().await)
    }

    async fn head(&self, log: &LogId) -> Result<Option<Head>, StoreError> {
        self.reach().await.and(self.storage.store.head(log).await)
    }

    async fn claim(&self, logs: &[LogId]) -> Result<Vec<Epoch>, StoreError> {
        self.write(self.storage.store.claim(logs)).await
    }

    async fn append(&self, appends: Vec<Append>) -> Result<(), StoreError> {
        self.write(self.storage.store.append(appends)).await
    }

    async fn read(&self, log: &LogId, range: Range<u64>, max_bytes: usize) -> Result<Vec<Block>, StoreError> {
        self.reach().await.and(self.storage.store.read(log, range, max_bytes).await)
    }

    async fn nodes(&self, log: &LogId, ids: &[NodeId]) -> Result<Vec<Option<[u8; 32]>>, StoreError> {
        self.reach().await.and(self.storage.store.nodes(log, ids).await)
    }

    async fn index_write(&self, writes: Vec<IndexWrite>) -> Result<(), StoreError> {
        self.write(self.storage.store.index_write(writes)).await
    }

    async fn index_scan(
        &self,
        log: &LogId,
        ranges: Vec<Range<Vec<u8>>>,
        limit: usize,
    ) -> Result<Vec<Vec<Entry>>, StoreError> {
        self.reach().await.and(self.storage.store.index_scan(log, ranges, limit).await)
    }

    async fn index_clear(&self, log: &LogId, epoch: Epoch) -> Result<(), StoreError> {
        self.write(self.storage.store.index_clear(log, epoch)).await
    }
}

#[async_trait]
impl Repack for Line {
    async fn check_right(&self) -> Result<(), StoreError> {
        self.may_repack.then_some(()).ok_or_else(|| StoreError::Invalid("this role only ingests".to_owned()))
    }

    async fn repack(&self, log: &LogId, epoch: Epoch, blocks: Vec<Block>) -> Result<(), StoreError> {
        assert!(self.may_repack);
        self.write(self.storage.repack.repack(log, epoch, blocks)).await
    }

    async fn reclaim(&self) -> Result<(), StoreError> {
        self.write(self.storage.repack.reclaim()).await
    }
}

#[async_trait]
impl State for Line {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.reach().await.and(self.storage.state.get(key).await)
    }

    async fn scan(&self, prefix: &[u8]) -> Result<Vec<Entry>, StoreError> {
        self.reach().await.and(self.storage.state.scan(prefix).await)
    }

    async fn compare_and_swap(
        &self,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool, StoreError> {
        self.write(self.storage.state.compare_and_swap(key, expected, new)).await
    }
}
