//! An instance that tests can restart, with a clock that they move.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use hopseal::evidence::{BundleCheck, Checkpoint, Report, Scope, verify_bundle};
use hopseal::{
    BranchStatus, Config, Delivery, Hash, History, Instance, Query, Reason, Receipt, Storage, Tenant, Trust,
    VerifyOptions,
};
use hopseal_log::{Log, Stored};
use hopseal_tests::{Clock, acme, queue};

pub(crate) struct Rig {
    instance: Instance,
    pub(crate) storage: Storage,
    pub(crate) clock: Clock,
    config: Config,
}

/// For each trail and branch: its status, its placed hops and its held deliveries. No order may change these.
pub(crate) type Standing = BTreeMap<(Hash, String), (BranchStatus, BTreeSet<Hash>, Vec<(Hash, String)>)>;

impl Rig {
    pub(crate) async fn new(trust: Trust) -> Self {
        Self::with(trust, |_| {}).await
    }

    pub(crate) async fn with(trust: Trust, adjust: impl FnOnce(&mut Config)) -> Self {
        Self::on(Storage::memory(), trust, adjust).await
    }

    pub(crate) async fn on(storage: Storage, trust: Trust, adjust: impl FnOnce(&mut Config)) -> Self {
        let clock = Clock::default();
        let mut config = clock.config(trust);
        adjust(&mut config);
        let instance = Instance::open(storage.clone(), config.clone()).await.unwrap();
        config.trust = None;
        Self { instance, storage, clock, config }
    }

    pub(crate) async fn restart(&mut self) {
        self.instance.clone().close().await.unwrap();
        self.instance = Instance::open(self.storage.clone(), self.config.clone()).await.unwrap();
    }

    /// Restarts as a process does whose settings name this trust file.
    pub(crate) async fn restart_trusting(&mut self, file: Trust) {
        self.config.trust = Some(file);
        self.restart().await;
        self.config.trust = None;
    }

    /// Goes on with another store.
    pub(crate) async fn replace_storage(&mut self, storage: Storage) {
        self.storage = storage;
        self.restart().await;
    }

    pub(crate) async fn send(&self, delivery: &Delivery) -> Receipt {
        self.submit(&queue(), delivery).await.unwrap()
    }

    pub(crate) async fn send_all<'a>(&self, deliveries: impl IntoIterator<Item = &'a Delivery>) -> Vec<Receipt> {
        self.submit_all(&queue(), deliveries).await.unwrap()
    }

    pub(crate) async fn history(&self, of: &Delivery) -> History {
        self.trail(&of.hop().trail()).await.unwrap().unwrap()
    }

    pub(crate) async fn status(&self, of: &Delivery) -> BranchStatus {
        self.history(of).await.view.branch(of.branch().as_str()).unwrap().status
    }

    pub(crate) async fn found(&self, query: Query) -> Vec<History> {
        let (mut trails, mut found) = (self.trails(query), Vec::new());
        while let Some(history) = trails.next().await.unwrap() {
            found.push(history);
        }
        found
    }

    pub(crate) async fn standing(&self) -> Standing {
        let mut standing = Standing::new();
        for history in self.found(Query::default()).await {
            for branch in &history.view.branches {
                let forks = branch.rejected.iter().filter(|delivery| delivery.decision.reason == Some(Reason::Fork));
                let placed = branch.hops.iter().chain(forks).map(|delivery| delivery.hash).collect();
                let mut held: Vec<_> =
                    branch.held.iter().map(|delivery| (delivery.hash, delivery.kid.to_string())).collect();
                held.sort();
                standing.insert((history.view.id.root, branch.branch.to_string()), (branch.status, placed, held));
            }
        }
        standing
    }

    pub(crate) fn size(&self, tenant: Option<&Tenant>) -> u64 {
        Checkpoint::claimed_by(&self.checkpoint(tenant).unwrap()).unwrap().size
    }

    /// Every leaf of every log, as it is stored.
    pub(crate) async fn leaves(&self) -> BTreeMap<String, Vec<Stored>> {
        let mut logs = BTreeMap::new();
        for head in self.storage.store.logs().await.unwrap() {
            let (name, indexes) = (head.log.as_str().to_owned(), Vec::from_iter(0..head.len));
            let stored = Log::open(self.storage.store.clone(), head).read(&indexes).await.unwrap();
            logs.insert(name, stored.into_iter().map(|(_, stored)| stored).collect());
        }
        logs
    }

    pub(crate) async fn stores(&self, text: &str) -> bool {
        let holds = |stored: &Stored| matches!(stored, Stored::Leaf(leaf) if leaf.windows(text.len()).any(|bytes| bytes == text.as_bytes()));
        self.leaves().await.values().flatten().any(holds)
    }

    pub(crate) async fn bundle(&self, scope: Scope) -> String {
        String::from_utf8(self.export(&acme(), scope, Vec::new()).await.unwrap().0).unwrap()
    }

    pub(crate) fn audit(&self, bundle: &str) -> Report {
        verify_bundle(bundle.as_bytes(), &BundleCheck::new(self.key())).unwrap()
    }

    /// The logs verify, and so does each tenant's bundle.
    pub(crate) async fn assert_sound(&self) -> Report {
        for tenant in self.tenants() {
            let (bundle, _) = self.export(&tenant, Scope::Tenant, Vec::new()).await.unwrap();
            assert_eq!(self.audit(std::str::from_utf8(&bundle).unwrap()).findings, []);
        }
        let report = self.verify(VerifyOptions::default()).await.unwrap();
        assert_eq!(report.findings, []);
        report
    }
}

impl Deref for Rig {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}
