//! A Rust agent records its own tasks.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use hopseal::a2a::TaskState::*;
use hopseal::a2a::findings::{Kind, Thresholds};
use hopseal::a2a::{
    Detail, Erasure, Principal, Recorder, Report, Search, Secret, TaskState, TenantKeys, Trigger, UnderHold,
};
use hopseal::store::{Keyring, MemoryKeyring, StoreError};
use hopseal::{Config, DataFolder, Instance, Storage};
use hopseal_tests::{acme, agent, queue, trusting};

const PERSON: &str = "zoe@example.com";

async fn open(storage: impl Into<Storage>) -> (Instance, Recorder) {
    let instance = Instance::open(storage, Config::trusting(trusting(&["a"]))).await.unwrap();
    let recorder = instance.recorder(&queue(), agent("a"), acme());
    (instance, recorder)
}

async fn open_folder(path: &Path) -> (Instance, Recorder) {
    open(DataFolder::open_or_create(path.join("data"), None).unwrap()).await
}

fn state(state: TaskState) -> Report<'static> {
    Report::state("t", state, Trigger::Agent)
}

#[tokio::test]
async fn a_task_goes_on_after_a_restart_and_a_late_move_is_a_defect() {
    let folder = tempfile::tempdir().unwrap();
    let asked = [state(Submitted).by(Principal::person(PERSON)), state(AuthRequired).body(b"ask a manager")];
    let approved = [Report::approval("t", Principal::service("approvals"), "pay", b"5521"), state(Completed)];
    for reports in [asked, approved] {
        let (instance, recorder) = open_folder(folder.path()).await;
        assert_eq!(recorder.record_all(&reports).await.unwrap().len(), 2);
        instance.close().await.unwrap();
    }
    let (instance, recorder) = open_folder(folder.path()).await;
    assert!(recorder.record(state(Completed)).await.unwrap().is_empty());
    assert!(matches!(recorder.record(state(Working)).await.unwrap()[0].detail, Detail::Defect(_)));

    let [task] = instance.task(None, "t").await.unwrap().try_into().unwrap();
    assert_eq!((task.states(), &*task.attested_by), (vec![Submitted, AuthRequired, Completed], "https://a.example"));
    let pseudonym = TenantKeys::new(instance.vault(), "acme").pseudonym(PERSON);
    assert!(pseudonym.is_some() && task.transitions().all(|(record, _)| record.event.caller.principal == pseudonym));
    let findings = instance.findings(None, &Thresholds::default()).await.unwrap();
    assert_eq!(findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), [Kind::Defect]);
}

#[tokio::test]
async fn a_caller_that_stops_waiting_leaves_no_gap() {
    let (instance, recorder) = open(Storage::memory()).await;
    recorder.record(state(Submitted)).await.unwrap();
    assert!(recorder.record(state(Working)).now_or_never().is_none());
    recorder.record(state(Completed)).await.unwrap();
    assert_eq!(instance.task(None, "t").await.unwrap()[0].states(), [Submitted, Working, Completed]);
}

#[tokio::test]
async fn a_stranger_is_told_that_its_events_are_not_accepted() {
    let (instance, _) = open(Storage::memory()).await;
    assert!(instance.recorder(&queue(), agent("m"), acme()).record(state(Working)).await.is_err());
    assert!(instance.task(None, "t").await.unwrap().is_empty());
}

/// Counts its writes, and fails them when told to.
#[derive(Default)]
struct Watched {
    keys: MemoryKeyring,
    writes: AtomicUsize,
    is_full: AtomicBool,
}

impl Keyring for Watched {
    fn get(&self, name: &str) -> Option<Secret> {
        self.keys.get(name)
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        self.keys.names(prefix)
    }

    fn insert(&self, secrets: &[(String, Secret)]) -> Result<(), StoreError> {
        self.writes.fetch_add(usize::from(!secrets.is_empty()), Ordering::SeqCst);
        if self.is_full.load(Ordering::SeqCst) {
            Err(StoreError::Invalid("full".into()))
        } else {
            self.keys.insert(secrets)
        }
    }

    fn erase(&self, name: &str) -> Result<bool, StoreError> {
        self.keys.erase(name)
    }
}

async fn watched() -> (Arc<Watched>, Instance, Recorder) {
    let (keyring, mut storage) = (Arc::new(Watched::default()), Storage::memory());
    storage.keyring = keyring.clone();
    let (instance, recorder) = open(storage).await;
    keyring.writes.store(0, Ordering::SeqCst);
    (keyring, instance, recorder)
}

#[tokio::test]
async fn new_keys_share_a_write_and_come_before_their_records() {
    let (keyring, instance, recorder) = watched().await;
    let names: Vec<_> = (0..50).map(|nth| format!("user-{nth}")).collect();
    let reports: Vec<_> =
        names.iter().map(|name| Report::state(name, Submitted, Trigger::Message).by(Principal::person(name))).collect();
    recorder.record_all(&reports).await.unwrap();
    assert_eq!(keyring.writes.load(Ordering::SeqCst), 1);

    keyring.is_full.store(true, Ordering::SeqCst);
    let report = state(Working).by(Principal::person(PERSON));
    assert!(recorder.record(report).await.is_err());
    assert!(instance.task(None, "t").await.unwrap().is_empty());
    keyring.is_full.store(false, Ordering::SeqCst);
    assert_eq!(recorder.record(report).await.unwrap().len(), 1);
}

#[tokio::test]
async fn recorders_at_once_give_a_person_one_pseudonym_that_erasure_ends() {
    let (keyring, instance, _) = watched().await;
    let record = |nth: usize| {
        let recorder = instance.recorder(&queue(), agent("a"), acme());
        async move { recorder.record(Report::action(&nth.to_string(), "look").by(Principal::person(PERSON))).await }
    };
    let events = try_join_all((0..20).map(record)).await.unwrap().concat();
    assert!(events.iter().all(|event| event.caller.principal == events[0].caller.principal));
    // A keyring may keep an erased secret's name, so it must not be the one that the person's name leads to.
    let name = TenantKeys::new(instance.vault(), "acme").principal_key_name(PERSON).unwrap();
    assert!(keyring.get(&name).is_none());

    let before = keyring.names("").len();
    assert!(instance.forget(&queue(), &acme(), Erasure::Principal(PERSON), UnderHold::Refuse).await.unwrap());
    assert_eq!(keyring.names("").len(), before - 1);
    let search = Search { principal: Some(PERSON.into()), ..Search::default() };
    assert!(instance.find(search).next().await.unwrap().is_none());
    assert_ne!(record(20).await.unwrap()[0].caller.principal, events[0].caller.principal);
}
