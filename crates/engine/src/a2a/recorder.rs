//! Records what a Rust agent says of its own tasks, signed with its own key.

use std::sync::Arc;

use hashlink::LruCache;
use hopseal_a2a::{AuditEvent, Detail, Observer, Redactor, Report, Safe};
use hopseal_core::{Delivery, SignError, Signer, Submitter, Tenant, Verdict};
use tokio::sync::Mutex;

use crate::{Error, Instance, Receipt};

/// A task that has been quiet for longer than this many others goes on in a new trail.
const OPEN_TRAILS: usize = 32_768;

/// Records one agent's reports in one tenant. Clones share it, and calls made at once share their commits.
///
/// A task's events form one trail, which its terminal state closes. After a restart it goes on in a new trail.
///
/// ```
/// use hopseal_core::{Algorithm, Signer, SigningKey, Tenants};
/// use hopseal_engine::a2a::{Principal, Report, TaskState, Trigger};
/// use hopseal_engine::{Config, Instance};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let key = SigningKey::generate(Algorithm::Ed25519, "billing-1".parse()?);
/// let agent = Signer::new("https://billing.example".parse()?, key);
/// let trust = [agent.member(Tenants::All)?].into_iter().collect();
/// let instance = Instance::open(hopseal_store::Storage::memory(), Config::trusting(trust)).await?;
///
/// let recorder = instance.recorder(&"billing".parse()?, agent, "acme".parse()?);
/// let customer = Principal::person("ada@example.com");
/// recorder.record(Report::state("t-1", TaskState::Submitted, Trigger::Message).by(customer)).await?;
/// recorder.record(Report::action("t-1", "charge_card").body(b"4111 1111 1111 1111")).await?;
/// recorder.record(Report::state("t-1", TaskState::Completed, Trigger::Agent)).await?;
///
/// assert_eq!(instance.task(None, "t-1").await?[0].states(), [TaskState::Submitted, TaskState::Completed]);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
pub struct Recorder {
    instance: Instance,
    submitter: Submitter,
    signer: Signer,
    tenant: Tenant,
    tasks: Arc<Mutex<Tasks>>,
}

struct Tasks {
    observer: Observer,
    heads: LruCache<Safe, Delivery>,
}

impl Instance {
    /// A recorder for `agent`, which the trust file must list for `tenant`.
    pub fn recorder(&self, submitter: &Submitter, agent: Signer, tenant: Tenant) -> Recorder {
        let tasks = Arc::new(Mutex::new(Tasks { observer: Observer::default(), heads: LruCache::new(OPEN_TRAILS) }));
        Recorder { instance: self.clone(), submitter: submitter.clone(), signer: agent, tenant, tasks }
    }
}

impl Recorder {
    /// Records one report, and returns its events once they are on disk: none if it only repeats a state.
    ///
    /// A move out of a terminal state is no error. It comes back, and is stored, as [`Detail::Defect`].
    pub async fn record(&self, report: Report<'_>) -> Result<Vec<AuditEvent>, Error> {
        self.record_all(&[report]).await
    }

    /// Records reports in order, in one commit.
    pub async fn record_all(&self, reports: &[Report<'_>]) -> Result<Vec<AuditEvent>, Error> {
        let redactor = Redactor::new(self.instance.vault(), self.tenant.as_str());
        // What waits for the disk comes before the lock, so that calls made at once can share a sync.
        reports.iter().for_each(|report| report.make_keys(&redactor));
        self.instance.save_keys().await?;
        let agent = redactor.agent(self.signer.id().as_str());
        for task_id in reports.iter().filter_map(Report::continues) {
            self.recall(&agent, &redactor.id(task_id)).await?;
        }

        let mut tasks = self.tasks.clone().lock_owned().await;
        let now = self.instance.now();
        let observe = |report| tasks.observer.report(self.signer.id().as_str(), report, &redactor, now);
        let events: Vec<_> = reports.iter().flat_map(observe).collect();
        let hops = events.iter().map(|event| self.sign(event, &mut tasks)).collect::<Result<Vec<_>, _>>();
        let instance = self.instance.clone();
        let submitter = self.submitter.clone();
        let shared_tasks = self.tasks.clone();
        let task_ids: Vec<_> = events.iter().filter_map(|event| event.task_id.clone()).collect();
        // Later hops build on these, so they are stored even if the caller stops waiting.
        let stored = tokio::spawn(async move {
            let queued = async {
                let _in_order = tasks;
                instance.shared().running()?;
                instance.save_keys().await?;
                instance.enqueue(&submitter, hops.map_err(unsignable)?).await
            };
            let receipts = async { queued.await?.receipts().await }.await;
            if receipts.is_err() {
                // Only the log can tell what was stored. Otherwise a retry would be taken for a repeated state.
                let mut tasks = shared_tasks.lock().await;
                for id in &task_ids {
                    tasks.observer.forget(id);
                    tasks.heads.remove(id);
                }
            }
            receipts
        });
        stored.await.map_err(|_| Error::Closed)??.iter().try_for_each(require_accepted)?;
        Ok(events)
    }

    async fn recall(&self, agent: &Safe, task_id: &Safe) -> Result<(), Error> {
        if self.tasks.lock().await.observer.knows(agent, task_id) {
            return Ok(());
        }
        let mut histories = self.instance.histories(&self.tenant, task_id).await?;
        histories.retain(|history| history.agent == **agent && history.attested_by == self.signer.id().as_str());
        let observer = &mut self.tasks.lock().await.observer;
        if !observer.knows(agent, task_id) {
            observer.recall(
                agent,
                task_id,
                histories.iter().flat_map(|task| &task.timeline).map(|record| &record.event),
            );
        }
        Ok(())
    }

    fn sign(&self, event: &AuditEvent, tasks: &mut Tasks) -> Result<Delivery, SignError> {
        let head = event.task_id.as_ref().and_then(|id| tasks.heads.remove(id));
        let draft = match &head {
            Some(head) => self.signer.follow(head, event.to_event()),
            None => self.signer.start(&self.tenant, event.to_event()),
        };
        let ends =
            matches!(&event.detail, Detail::Transition(change) | Detail::Defect(change) if change.to.is_terminal());
        let open_task = event.task_id.clone().filter(|_| !ends);
        let hop =
            if open_task.is_some() { draft } else { draft.close() }.sign(event.observed_at.unwrap_or_default())?;
        open_task.map(|id| tasks.heads.insert(id, hop.clone()));
        Ok(hop)
    }
}

pub(super) fn unsignable(error: SignError) -> Error {
    Error::Invalid(format!("an event can't be signed: {error}"))
}

pub(super) fn require_accepted(receipt: &Receipt) -> Result<(), Error> {
    match receipt.verdict() {
        Verdict::Accept => Ok(()),
        _ => Err(Error::Invalid(format!("an event wasn't accepted: {receipt}"))),
    }
}
