//! Logs that were changed behind the instance's back, or written by a dishonest one.

use std::sync::Arc;

use hopseal::evidence::{Body, Checkpoint, NoteSigner, Record, Scope};
use hopseal::store::{LogId, MemoryKeyring, MemoryKv, kv::KvStore};
use hopseal::{Decision, Instance, Reason, Step, Storage, Timestamp, VerifyOptions};
use hopseal_log::{Appender, Batch, Log, Stored};
use hopseal_tests::{acme, diamond, on, trusting, with_broken_signature};

use crate::rig::Rig;
use crate::world::MEMBERS;

const TENANT_LOG: &str = "tenant/acme";

type Records = Vec<Record>;
type Edit = Box<dyn FnOnce(&mut Records)>;

/// Enough diamonds for stored tree nodes; the last has the splice, and a hop that waits for its join.
async fn honest() -> Rig {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    rig.send_all(&(0..20).flat_map(|n| diamond(&acme(), &n.to_string())).collect::<Vec<_>>()).await;
    let [root, from_b, from_c, from_d] = diamond(&acme(), "incident");
    rig.send_all([&root, &from_b, &on("main/c", from_b.hop()), &from_d, &from_c]).await;
    rig
}

/// Who rewrites the log.
#[derive(Clone, Copy)]
pub(crate) enum Culprit {
    /// Has the disk, and must leave the old checkpoint.
    Intruder,
    /// Has the key too, and signs a valid checkpoint over the result.
    Operator,
}

/// A copy of the rig's store in which `edit` has changed the tenant's records.
pub(crate) async fn rewritten(rig: &Rig, culprit: Culprit, edit: impl FnOnce(&mut Vec<Record>)) -> Storage {
    let mut copy = Storage::new(KvStore::open(MemoryKv::default()).unwrap(), MemoryKeyring::default());
    copy.keyring = rig.storage.keyring.clone();
    for (key, value) in rig.storage.state.scan(b"").await.unwrap() {
        copy.state.compare_and_swap(&key, None, Some(&value)).await.unwrap();
    }
    let signer = NoteSigner::new(rig.key().name(), &copy.keyring.get("instance/0").unwrap()).unwrap();
    let (mut appender, mut edit) = (Appender::new(copy.store.clone()), Some(edit));
    for (name, stored) in rig.leaves().await {
        let tenant = (name == TENANT_LOG).then(acme);
        let record =
            |stored| if let Stored::Leaf(leaf) = stored { Record::from_leaf(&leaf).unwrap() } else { unreachable!() };
        let mut records: Vec<_> = stored.into_iter().map(record).collect();
        edit.take_if(|_| tenant.is_some()).into_iter().for_each(|edit| edit(&mut records));
        let (log, leaves) = (
            Arc::new(Log::new(copy.store.clone(), LogId::new(&name))),
            records.iter().map(|record| record.to_leaf().unwrap()),
        );
        let sign = |_, size, root| match culprit {
            Culprit::Intruder => rig.checkpoint(tenant.as_ref()).unwrap(),
            Culprit::Operator => {
                Checkpoint { origin: Checkpoint::origin(&rig.key(), tenant.as_ref()), size, root }.sign(&signer)
            }
        };
        if !records.is_empty() {
            appender
                .append(vec![Batch { log, leaves: leaves.collect(), index: Default::default() }], sign)
                .await
                .unwrap();
        }
    }
    copy
}

/// What `hopseal verify` would report, a line for each finding.
async fn findings(rig: &Rig, storage: Storage, saved: &[String]) -> String {
    let instance = match Instance::open(storage, rig.clock.config(None)).await {
        Ok(instance) => instance,
        Err(error) => return error.is_damage().then(|| error.to_string()).unwrap(),
    };
    let mut check = VerifyOptions::default();
    check.saved = saved.to_vec();
    instance.verify(check).await.unwrap().findings.iter().map(|finding| format!("{finding}\n")).collect()
}

fn decision_of(record: &mut Record) -> Option<&mut Decision> {
    match &mut record.body {
        Body::Step { step: Step::Delivered { decision, .. } | Step::Redecided { decision, .. }, .. } => Some(decision),
        _ => None,
    }
}

fn accept(reason: Reason) -> impl FnOnce(&mut Vec<Record>) {
    move |records| {
        records.iter_mut().filter_map(decision_of).find(|decision| decision.reason == Some(reason)).unwrap().reason =
            None
    }
}

#[tokio::test]
async fn an_unchanged_copy_has_no_finding() {
    let rig = honest().await;
    let saved = [rig.checkpoint(Some(&acme())).unwrap(), rig.checkpoint(None).unwrap()];
    assert_eq!(findings(&rig, rewritten(&rig, Culprit::Intruder, |_| {}).await, &saved).await, "");
}

#[tokio::test]
async fn any_record_changed_removed_or_moved_is_found() {
    let rig = honest().await;
    for at in (0..rig.size(Some(&acme())) as usize - 1).step_by(6) {
        let edits: [&dyn Fn(&mut Records); 3] = [
            &|records| records[at].observed = Timestamp::from_millis(1),
            &|records| drop(records.remove(at)),
            &|records| records.swap(at, at + 1),
        ];
        for (which, edit) in edits.into_iter().enumerate() {
            assert_ne!(
                findings(&rig, rewritten(&rig, Culprit::Intruder, edit).await, &[]).await,
                "",
                "edit {which} at {at}"
            );
        }
    }
}

#[tokio::test]
async fn an_operator_who_signs_over_a_lie_is_found_out() {
    let rig = honest().await;
    let saved = [rig.checkpoint(Some(&acme())).unwrap()];
    let forge = |records: &mut Vec<Record>| {
        let Body::Step { step: Step::Delivered { delivery, .. }, .. } = &mut records[30].body else { unreachable!() };
        *delivery = with_broken_signature(delivery);
    };
    let lies: [(&str, &[String], Edit); 9] = [
        ("accepts the splice", &[], Box::new(accept(Reason::Replay))),
        ("accepts a hop before its join", &[], Box::new(accept(Reason::MissingJoin))),
        ("accepts a forgery", &[], Box::new(forge)),
        ("leaves a promotion out", &[], Box::new(|records| drop(records.pop()))),
        ("leaves a delivery out", &[], Box::new(|records| drop(records.remove(30)))),
        (
            "leaves a key out",
            &[],
            Box::new(|records| {
                records.retain(
                    |record| !matches!(&record.body, Body::Trust { id, .. } if id.as_str() == "https://d.example"),
                )
            }),
        ),
        ("cuts the log back", &saved, Box::new(|records| records.truncate(45))),
        ("changes a time", &saved, Box::new(|records| records[0].observed = Timestamp::from_millis(1))),
        ("drops the whole log", &[], Box::new(Vec::clear)),
    ];
    let mut said = String::new();
    for (lie, saved, edit) in lies {
        let found = findings(&rig, rewritten(&rig, Culprit::Operator, edit).await, saved).await;
        said += &format!("{lie}\n    {}\n", found.lines().next().expect(lie));
    }
    insta::assert_snapshot!(said);
}

#[tokio::test]
async fn the_bundle_of_an_instance_that_accepted_the_splice_fails() {
    let rig = honest().await;
    let dishonest =
        Instance::open(rewritten(&rig, Culprit::Operator, accept(Reason::Replay)).await, rig.clock.config(None))
            .await
            .unwrap();
    for scope in [Scope::Tenant, Scope::Trail(diamond(&acme(), "incident")[0].hop().hash())] {
        let (bundle, _) = dishonest.export(&acme(), scope, Vec::new()).await.unwrap();
        let report = rig.audit(std::str::from_utf8(&bundle).unwrap());
        assert!(report.bundle.is_some(), "its signatures and proofs are in order");
        assert!(report.findings[0].problem.contains("where the rules give reject (replay)"), "{:?}", report.findings);
    }
}

#[tokio::test]
async fn a_changed_head_is_never_signed_over() {
    let rig = honest().await;
    let changed = rewritten(&rig, Culprit::Intruder, |records| records[80].observed = Timestamp::from_millis(1)).await;
    let instance = Instance::open(changed, rig.clock.config(None)).await.unwrap();
    let error = instance.submit(&hopseal_tests::queue(), &diamond(&acme(), "next")[0]).await.unwrap_err();
    assert!(error.is_damage(), "{error}");
}

#[tokio::test]
async fn a_record_that_is_gone_without_a_tombstone_is_not_taken_for_retention() {
    let rig = honest().await;
    rig.clone().close().await.unwrap();
    let store = &rig.storage.store;
    let head = store.logs().await.unwrap().into_iter().find(|head| head.log.as_str() == TENANT_LOG).unwrap();
    let trail: Vec<_> = rig.history(&diamond(&acme(), "7")[0]).await.records.iter().map(|(index, _)| *index).collect();
    Appender::new(store.clone()).remove(&*rig.storage.repack, &Log::open(store.clone(), head), &trail).await.unwrap();
    insta::assert_snapshot!(findings(&rig, rig.storage.clone(), &[]).await);
}
