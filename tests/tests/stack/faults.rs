//! One story, told again and again on a disk that fails each of its writes in turn.

use std::collections::BTreeMap;

use hopseal::store::fault::{Disk, Failure};
use hopseal::{Error, Instance, Reason, Rotation, Tenant, TrailId};
use hopseal_tests::{Clock, DAY, Witness, acme, agent, diamond, queue, standing, troubled_lines, trusting};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    TrustThree,
    Ingest(usize),
    TrustFourth,
    Discard,
    Rotate,
    SetPolicy,
    Hold,
    Remove,
}

const STORY: [Act; 11] = {
    use Act::*;
    [TrustThree, Ingest(0), Ingest(1), Ingest(2), TrustFourth, Discard, Rotate, SetPolicy, Hold, Remove, Ingest(3)]
};

/// The tenant whose trails expire.
fn brief() -> Tenant {
    "brief".parse().unwrap()
}

struct Script {
    batches: [Vec<String>; 4],
    /// Its only delivery waits for a predecessor, and is discarded.
    orphan: TrailId,
    under_hold: TrailId,
    expiring: TrailId,
}

struct Telling<'a> {
    script: &'a Script,
    disk: Disk,
    clock: Clock,
    witness: Witness,
    acknowledged: Vec<Act>,
    keys: Vec<String>,
    released: usize,
}

impl Script {
    fn new() -> Self {
        let mut first = troubled_lines(&[acme()], 5, 1);
        let second = first.split_off(first.len() / 2);
        let [kept, expiring] = ["kept", "expiring"].map(|nonce| diamond(&brief(), nonce));
        let [_, orphan, ..] = diamond(&acme(), "orphan");
        // Backwards, so that these trails wait in the instance's own log before their tenant has one.
        let third = kept.iter().chain(&expiring).chain([&orphan]).rev().map(ToString::to_string).collect();
        Self {
            batches: [first, second, third, diamond(&acme(), "last").map(|hop| hop.to_string()).into()],
            orphan: orphan.hop().trail(),
            under_hold: kept[0].hop().trail(),
            expiring: expiring[0].hop().trail(),
        }
    }
}

impl<'a> Telling<'a> {
    fn new(script: &'a Script) -> Self {
        let (disk, clock, witness) = Default::default();
        Self { script, disk, clock, witness, acknowledged: Vec::new(), keys: Vec::new(), released: 0 }
    }

    async fn open(&self) -> Result<Instance, Error> {
        Instance::open(self.disk.open()?, self.clock.config(None)).await
    }

    /// Tells the story up to its first error, after which the instance must refuse everything.
    async fn tell(&mut self, context: &str) -> Result<(), Error> {
        let is_failing = self.disk.failure_pending();
        let instance = self.open().await?;
        for act in STORY {
            let result = self.perform(&instance, act).await;
            self.witness.watch(&instance);
            if result.is_err() {
                let [fresh, ..] = diamond(&acme(), "too late");
                let writes = self.disk.writes();
                for line in [&fresh.to_string(), &self.script.batches[0][0]] {
                    let answer = instance.submit(&queue(), line.as_str()).await;
                    assert!(matches!(answer, Err(Error::Stopped(_))), "{context}, after {act:?}: {answer:?}");
                }
                assert!(instance.set_trust(&queue(), trusting(&["a"])).await.is_err(), "{context}");
                assert!(instance.close().await.is_err(), "{context}");
                assert_eq!(self.disk.writes(), writes, "{context}: it wrote on after {act:?} failed");
                return result;
            }
            assert_eq!(self.disk.failure_pending(), is_failing, "{context}: {act:?} ignored a failure");
            self.acknowledged.push(act);
        }
        instance.close().await
    }

    async fn perform(&mut self, instance: &Instance, act: Act) -> Result<(), Error> {
        let (who, script) = (queue(), self.script);
        match act {
            Act::TrustThree => drop(instance.set_trust(&who, trusting(&["a", "b", "c"])).await?),
            Act::Ingest(batch) => {
                for receipt in instance.submit_all(&who, script.batches[batch].iter().map(String::as_str)).await? {
                    self.witness.decisions.extend(receipt.redecided().iter().map(|outcome| json!(outcome)));
                    self.witness.decisions.push(json!(receipt));
                }
            }
            Act::TrustFourth => {
                let released = instance.set_trust(&who, trusting(&["a", "b", "c", "d"])).await?;
                self.released += released.iter().filter(|outcome| outcome.decision.places()).count();
                self.witness.decisions.extend(released.iter().map(|outcome| json!(outcome)));
            }
            Act::Discard => {
                let view = instance.trail(&script.orphan).await?.unwrap().view;
                for held in &view.branch("main/b").unwrap().held {
                    instance.discard(&who, &script.orphan, held.number, "its root is lost").await?;
                }
            }
            Act::Rotate => self.keys.push(instance.rotate_key(&who, Rotation::Routine).await?.to_string()),
            Act::SetPolicy => instance.set_retention(&who, &brief(), Some(DAY)).await?,
            Act::Hold => instance.hold(&who, &brief(), "dispute", Some(script.under_hold.root)).await?,
            Act::Remove => {
                self.clock.advance(DAY);
                self.witness.removable = Some(brief());
                instance.remove(&who, instance.expired(&brief()).await?).await?;
            }
        }
        Ok(())
    }

    /// Opens the disk, and holds the instance to all that it has acknowledged.
    async fn reopen(&mut self, context: &str) -> Instance {
        let instance = self.open().await.unwrap_or_else(|error| panic!("{context}: {error}"));
        self.witness.check(&instance, context).await;
        let trail = async |id| instance.trail(id).await.unwrap().unwrap();
        let trusts = |name| instance.trust().agent(agent(name).id()).is_some();
        for act in &self.acknowledged {
            let stands = match act {
                Act::Ingest(2) => trail(&self.script.under_hold).await.removed.is_none(),
                Act::Ingest(_) => continue,
                Act::TrustThree => trusts("c"),
                Act::TrustFourth => trusts("d"),
                Act::Discard => !trail(&self.script.orphan).await.view.branch("main/b").unwrap().dismissed.is_empty(),
                Act::Rotate => {
                    self.keys.iter().all(|key| instance.keys().iter().any(|own| own.key.to_string() == *key))
                }
                Act::SetPolicy => instance.retention(&brief()).await.unwrap().keep() == Some(DAY),
                Act::Hold => instance.retention(&brief()).await.unwrap().holds.len() == 1,
                Act::Remove => trail(&self.script.expiring).await.removed.is_some(),
            };
            assert!(stands, "{context}: {act:?} was acknowledged and lost");
        }
        instance
    }

    /// Tells the whole story, cuts the power, and says how the trails then stand.
    async fn finish(&mut self, context: &str) -> BTreeMap<String, Value> {
        let context = format!("{context}, told again");
        self.tell(&context).await.unwrap_or_else(|error| panic!("{context}: {error}"));
        self.disk.cut_power();
        let standing = standing(&self.reopen(&context).await).await;
        assert_eq!(self.disk.open().unwrap().keyring.names("instance/").len(), 1, "{context}: an old secret is left");
        standing
    }
}

async fn each_write_fails(failure: Failure, cuts_power: bool) {
    let script = Script::new();
    let mut undisturbed = Telling::new(&script);
    let expected = undisturbed.finish("undisturbed").await;
    assert!(undisturbed.released > 0);
    for reason in [Reason::UnknownSigner, Reason::MissingPredecessor, Reason::BadSignature, Reason::Malformed] {
        assert!(undisturbed.witness.decisions.iter().any(|decision| decision["reason"] == reason.as_str()), "{reason}");
    }

    for write in 0.. {
        let (mut telling, context) = (Telling::new(&script), format!("write {write} {failure:?}"));
        telling.disk.fail_write(write, failure);
        let told = telling.tell(&context).await;
        if telling.disk.failure_pending() {
            told.unwrap();
            return assert!(write > STORY.len() as u64);
        }
        assert!(told.is_err(), "{context}: nobody was told");
        if cuts_power {
            telling.disk.cut_power();
        }
        // What the reopened instance shows must outlast a power cut too, though the failed write was never synced.
        let reopened = telling.reopen(&context).await;
        telling.disk.cut_power();
        drop(reopened);
        assert_eq!(telling.finish(&context).await, expected, "{context}");
    }
}

#[tokio::test]
async fn a_write_that_is_lost_loses_nothing_acknowledged() {
    each_write_fails(Failure::Lost, true).await;
}

#[tokio::test]
async fn a_failed_write_that_persisted_loses_nothing_acknowledged() {
    each_write_fails(Failure::Persisted, true).await;
}

#[tokio::test]
async fn an_unsynced_write_and_a_power_cut_lose_nothing_acknowledged() {
    each_write_fails(Failure::Unsynced, true).await;
}

#[tokio::test]
async fn an_unsynced_write_that_reopening_finds_loses_nothing_acknowledged() {
    each_write_fails(Failure::Unsynced, false).await;
}
