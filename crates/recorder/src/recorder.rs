//! Records what a Rust agent says of its own tasks, signed with its own key.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use hopseal_a2a::{AuditEvent, Detail, Observer, Redactor, Report, Safe};
use hopseal_core::{Delivery, SignError, Signer, Submitter, Tenant, Timestamp};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{AuditLog, HopOutcome, RecordError, join};

/// A task that has been quiet for longer than this many others goes on in a new trail.
const OPEN_TRAILS: usize = 32_768;
/// How many failed calls are remembered, so that their retries are recognised.
const FAILED_CALLS: usize = 4096;
/// This long after the last failure, the same report is taken for a new event.
const RETRY_WINDOW: Duration = Duration::from_secs(300);

/// Records one agent's reports in one tenant. Clones share it, and calls made at once share their commits.
///
/// A task's events form one trail, which its terminal state closes. After a restart it goes on in a new trail.
///
/// If the log fails, the recorder keeps the hops that it has signed, and its next call sends those same hops before
/// anything new. Repeat a failed call with the same reports within five minutes, and its events are stored exactly once.
#[derive(Clone)]
pub struct Recorder<L> {
    log: L,
    submitter: Submitter,
    signer: Signer,
    tenant: Tenant,
    /// Locked from observing a report until its hops are queued, so that hops reach the log in order.
    state: Arc<Mutex<State>>,
}

struct State {
    observer: Observer,
    /// The last hop of each task's open trail.
    heads: LruCache<Safe, Delivery>,
    next_batch: u64,
    /// The hops whose write failed, and may or may not have happened, by the number of their batch.
    unacknowledged: BTreeMap<u64, Vec<Delivery>>,
    /// Oldest first.
    failed_calls: VecDeque<FailedCall>,
    last_failure: Timestamp,
}

/// A call that returned an error after its events were signed.
struct FailedCall {
    /// See [`Recorder::fingerprint`].
    fingerprint: Vec<AuditEvent>,
    events: Vec<AuditEvent>,
}

impl<L: AuditLog> Recorder<L> {
    /// A recorder for `agent`, which `log` must trust in `tenant`.
    pub fn new(log: L, submitter: Submitter, agent: Signer, tenant: Tenant) -> Self {
        let state = State {
            observer: Observer::default(),
            heads: LruCache::new(OPEN_TRAILS),
            next_batch: 0,
            unacknowledged: BTreeMap::new(),
            failed_calls: VecDeque::new(),
            last_failure: Timestamp::default(),
        };
        Self { log, submitter, signer: agent, tenant, state: Arc::new(state.into()) }
    }

    /// Records one report, and returns its events once they are on disk: none if it only repeats a state.
    ///
    /// A move out of a terminal state is no error. It comes back, and is stored, as [`Detail::Defect`].
    pub async fn record(&self, report: Report<'_>) -> Result<Vec<AuditEvent>, L::Error> {
        self.record_all(&[report]).await
    }

    /// Records reports in order, in one commit.
    pub async fn record_all(&self, reports: &[Report<'_>]) -> Result<Vec<AuditEvent>, L::Error> {
        let redactor = Redactor::new(self.log.redaction_keys(), self.tenant.as_str());
        // What waits for the disk comes before the lock, so that calls made at once can share a sync.
        for report in reports {
            report.make_keys(&redactor);
        }
        self.log.save_redaction_keys().await?;
        let agent = redactor.agent(self.signer.id().as_str());
        for task_id in reports.iter().filter_map(Report::continues) {
            self.recall(&agent, &redactor.id(task_id)).await?;
        }

        let mut state = self.state.clone().lock_owned().await;
        let now = self.log.event_time();
        if now > state.last_failure.after(RETRY_WINDOW) {
            state.failed_calls.clear();
        }
        self.resend(&mut state).await.inspect_err(|_| state.last_failure = self.log.event_time())?;
        if !state.failed_calls.is_empty()
            && let Some(events) = state.take_failed_call(&self.fingerprint(reports, &redactor))
        {
            return Ok(events);
        }
        let mut events = Vec::new();
        for report in reports {
            events.extend(state.observer.report(self.signer.id().as_str(), report, &redactor, now));
        }
        let hops = self.sign_all(&events, &mut state)?;

        // Later hops build on these, so they are stored even if the caller stops waiting.
        match join(tokio::spawn(self.clone().store(hops, state))).await? {
            Ok(outcomes) => {
                require_accepted(outcomes)?;
                Ok(events)
            }
            Err(error) => {
                let call = FailedCall { fingerprint: self.fingerprint(reports, &redactor), events };
                self.state.lock().await.remember(call, self.log.event_time());
                Err(error)
            }
        }
    }

    /// Reads a task's state from the log, unless the observer has it.
    async fn recall(&self, agent: &Safe, task_id: &Safe) -> Result<(), L::Error> {
        if self.state.lock().await.observer.knows(agent, task_id) {
            return Ok(());
        }
        let mut histories = self.log.recall_task(&self.tenant, task_id).await?;
        histories.retain(|history| history.agent == **agent && history.attested_by == self.signer.id().as_str());
        let observer = &mut self.state.lock().await.observer;
        if !observer.knows(agent, task_id) {
            let events = histories.iter().flat_map(|task| &task.timeline).map(|record| &record.event);
            observer.recall(agent, task_id, events);
        }
        Ok(())
    }

    /// What tells one call's reports from another's: the events that they give with no earlier state, at a fixed time.
    fn fingerprint(&self, reports: &[Report<'_>], redactor: &Redactor<'_>) -> Vec<AuditEvent> {
        let agent = self.signer.id().as_str();
        reports
            .iter()
            .flat_map(|report| Observer::default().report(agent, report, redactor, Timestamp::default()))
            .collect()
    }

    /// Queues hops, releases the lock, and waits for their outcomes. If that fails, it keeps the hops.
    async fn store(self, hops: Vec<Delivery>, mut state: OwnedMutexGuard<State>) -> Result<Vec<HopOutcome>, L::Error> {
        let batch = state.next_batch;
        state.next_batch += 1;
        let queued = async {
            self.log.check_writable()?;
            self.log.save_redaction_keys().await?;
            self.log.queue_hops(&self.submitter, hops.clone()).await
        };
        let outcomes = match queued.await {
            Ok(outcomes) => outcomes,
            Err(error) => {
                state.unacknowledged.insert(batch, hops);
                return Err(error);
            }
        };
        drop(state);
        let outcomes = outcomes.await;
        if outcomes.is_err() {
            self.state.lock().await.unacknowledged.insert(batch, hops);
        }
        outcomes
    }

    /// Sends the unacknowledged hops again. Those that were stored after all are duplicates, which change nothing.
    async fn resend(&self, state: &mut State) -> Result<(), L::Error> {
        if state.unacknowledged.is_empty() {
            return Ok(());
        }
        self.log.check_writable()?;
        let hops = state.unacknowledged.values().flatten().cloned().collect();
        self.log.save_redaction_keys().await?;
        let outcomes = self.log.queue_hops(&self.submitter, hops).await?.await?;
        state.unacknowledged.clear();
        if let Err(error) = require_accepted(outcomes) {
            // A retry mustn't be told that its events are recorded.
            state.failed_calls.clear();
            return Err(error.into());
        }
        Ok(())
    }

    fn sign_all(&self, events: &[AuditEvent], state: &mut State) -> Result<Vec<Delivery>, RecordError> {
        let hops: Result<Vec<_>, _> = events.iter().map(|event| self.sign(event, state)).collect();
        if hops.is_err() {
            // None of these events is stored, so their tasks are read from the log again.
            for task_id in events.iter().filter_map(|event| event.task_id.as_ref()) {
                state.observer.forget(task_id);
                state.heads.remove(task_id);
            }
        }
        hops.map_err(RecordError::Unsignable)
    }

    fn sign(&self, event: &AuditEvent, state: &mut State) -> Result<Delivery, SignError> {
        let head = event.task_id.as_ref().and_then(|id| state.heads.remove(id));
        let draft = match &head {
            Some(head) => self.signer.follow(head, event.to_event()),
            None => self.signer.start(&self.tenant, event.to_event()),
        };
        let at = event.observed_at.unwrap_or_default();
        let ends_task =
            matches!(&event.detail, Detail::Transition(change) | Detail::Defect(change) if change.to.is_terminal());
        match &event.task_id {
            Some(task_id) if !ends_task => {
                let hop = draft.sign(at)?;
                state.heads.insert(task_id.clone(), hop.clone());
                Ok(hop)
            }
            _ => draft.close().sign(at),
        }
    }
}

impl State {
    fn remember(&mut self, call: FailedCall, now: Timestamp) {
        self.last_failure = now;
        if self.failed_calls.len() == FAILED_CALLS {
            self.failed_calls.pop_front();
        }
        self.failed_calls.push_back(call);
    }

    /// If a call with this fingerprint is the retry of a failed one, returns the events of that.
    ///
    /// Otherwise its caller has moved on, so the failed calls for the same tasks are no longer expected to be retried.
    fn take_failed_call(&mut self, fingerprint: &[AuditEvent]) -> Option<Vec<AuditEvent>> {
        if let Some(at) = self.failed_calls.iter().position(|call| call.fingerprint == fingerprint) {
            return self.failed_calls.remove(at).map(|call| call.events);
        }
        let tasks = Vec::from_iter(fingerprint.iter().filter_map(|event| event.task_id.as_ref()));
        let is_of_those = |event: &AuditEvent| event.task_id.as_ref().is_some_and(|id| tasks.contains(&id));
        self.failed_calls.retain(|call| !call.fingerprint.iter().any(is_of_those));
        None
    }
}

fn require_accepted(outcomes: Vec<HopOutcome>) -> Result<(), RecordError> {
    for outcome in outcomes {
        if let HopOutcome::NotAccepted(reason) = outcome {
            return Err(RecordError::NotAccepted(reason));
        }
    }
    Ok(())
}
