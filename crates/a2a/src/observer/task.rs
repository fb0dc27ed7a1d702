//! What the observer remembers of one task, and the events that an update to it yields.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use hopseal_core::Timestamp;

use crate::timeline::{Moment, Ruling, Sighting, Timeline};
use crate::wire::{Artifact, Status, Update};
use crate::{Anomaly, AuditEvent, Authorization, Caller, Change, Channel, Detail, Safe, TaskState, Trigger};

/// Bounds a task's memory. Past this many notes, a repeat is recorded again.
const MAX_NOTED: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Task {
    pub(super) agent: Safe,
    pub(super) id: Safe,
    pub(super) context_id: Option<Safe>,
    pub(super) timeline: Timeline,
    /// The request that the agent is working on.
    pub(super) driver: Option<Cause>,
    /// A message or a cancellation that has yet to show an effect.
    pub(super) message: Option<Cause>,
    pub(super) cancel: Option<Cause>,
    /// Identifies the URL at which the task was created.
    pub(super) made_at: Option<(bool, u64)>,
    pub(super) a2a_tenant: Option<Safe>,
    pub(super) last_pushed: Option<TaskState>,
    /// What has been recorded already, and in which exchange.
    noted: HashMap<u64, u64>,
    last_event: (Timestamp, u32),
}

#[derive(Clone, Debug)]
pub(super) struct Cause {
    pub(super) caller: Arc<Caller>,
    pub(super) scope: Option<Safe>,
    pub(super) exchange: u64,
    /// Whether the agent has answered without refusing.
    pub(super) served: bool,
}

/// How an update came.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub(super) channel: Channel,
    pub(super) asked: Moment,
    pub(super) arrived: Moment,
    pub(super) at: Timestamp,
    pub(super) follows: Option<TaskState>,
}

pub(super) fn hash(what: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(what)
}

impl Task {
    pub(super) fn new(agent: Safe, id: Safe) -> Self {
        Self { agent, id, ..Self::default() }
    }

    /// Applies one snapshot of the task. Its artifacts are recorded before a terminal state, and after any other state.
    pub(super) fn update(&mut self, update: Update, how: Delivery, out: &mut Vec<AuditEvent>) {
        let ends = update.state().is_some_and(TaskState::is_terminal);
        let Update { context_id, mut status, artifacts, .. } = update;
        self.context_id = self.context_id.take().or(context_id);
        if !ends && let Some(status) = status.take() {
            self.status(status, how, out);
        }
        for artifact in artifacts {
            self.artifact(artifact, how, out);
        }
        if let Some(status) = status {
            self.status(status, how, out);
        }
    }

    /// Whether `what` is recorded for the first time.
    pub(super) fn note(&mut self, what: impl std::hash::Hash) -> bool {
        self.note_in(0, what).is_none()
    }

    fn note_in(&mut self, exchange: u64, what: impl std::hash::Hash) -> Option<u64> {
        if self.noted.len() == MAX_NOTED {
            self.noted.clear();
        }
        let key = hash(what);
        let earlier = self.noted.get(&key).copied();
        self.noted.entry(key).or_insert(exchange);
        earlier
    }

    /// An event about this task, after all earlier ones even if the clock went back.
    pub(super) fn event(&mut self, detail: Detail, at: Timestamp) -> AuditEvent {
        let (last, count) = self.last_event;
        let seq = if at > last { 0 } else { count };
        self.last_event = (at.max(last), seq.saturating_add(1));
        AuditEvent {
            agent: Some(self.agent.clone()),
            task_id: Some(self.id.clone()),
            context_id: self.context_id.clone(),
            observed_at: Some(at.max(last)),
            seq: (seq > 0).then_some(seq),
            ..AuditEvent::new(detail)
        }
    }

    /// Continues after an event that an earlier observer recorded.
    pub(super) fn follow(&mut self, event: &AuditEvent) {
        let next = (event.observed_at.unwrap_or_default(), event.seq.unwrap_or_default().saturating_add(1));
        self.last_event = self.last_event.max(next);
        self.context_id = self.context_id.take().or_else(|| event.context_id.clone());
        match &event.detail {
            Detail::Transition(change) | Detail::Defect(change) => {
                self.timeline.see(Sighting::recorded(change, Channel::Agent, Moment::default()));
                self.note((change.to, &change.message_digest));
                self.a2a_tenant = self.a2a_tenant.take().or_else(|| event.caller.a2a_tenant.clone());
                let served = event.authorization == Some(Authorization::Allowed);
                self.driver = Some(Cause { caller: Arc::new(event.caller.clone()), scope: None, exchange: 0, served });
            }
            Detail::Artifact { artifact_id, digest, .. } => {
                self.note((artifact_id, digest));
            }
            _ => {}
        }
    }

    fn caused(&mut self, detail: Detail, cause: Option<&Cause>, at: Timestamp) -> AuditEvent {
        AuditEvent {
            caller: cause.map(|cause| Caller::clone(&cause.caller)).unwrap_or_default(),
            authorization: cause.filter(|cause| cause.served).map(|_| Authorization::Allowed),
            ..self.event(detail, at)
        }
    }

    pub(super) fn by_agent(&mut self, detail: Detail, at: Timestamp) -> AuditEvent {
        self.caused(detail, self.message.clone().or_else(|| self.driver.clone()).as_ref(), at)
    }

    fn artifact(&mut self, artifact: Artifact, how: Delivery, out: &mut Vec<AuditEvent>) {
        let Artifact { id, name, digest, metadata_digest, append } = artifact;
        // One stream may well append the same piece twice.
        if self.note_in(how.asked.tick, (&id, &digest)).is_none_or(|exchange| append && exchange == how.asked.tick) {
            out.push(
                self.by_agent(Detail::Artifact { artifact_id: id, name, digest, metadata_digest, append }, how.at),
            );
        }
    }

    pub(super) fn status(&mut self, status: Status, how: Delivery, out: &mut Vec<AuditEvent>) {
        let unknown = match &status.state {
            Ok(TaskState::Unspecified) => Some(Safe::vetted(TaskState::Unspecified.name())),
            other => other.clone().err(),
        };
        if unknown.is_some() && self.note(&unknown) {
            out.push(self.by_agent(Detail::Finding { anomaly: Anomaly::UnknownState, value: unknown }, how.at));
        }
        let Ok(to) = status.state else { return };
        let (time, agent_time) = status.time.unzip();
        let from = self.timeline.current();
        let Delivery { channel, asked, arrived, follows, at } = how;
        let ruling = self.timeline.see(Sighting { state: to, time, channel, asked, arrived, follows });
        let says_more = status.message_digest.is_some() && self.note((to, &status.message_digest));
        if matches!(ruling, Ruling::Repeat | Ruling::Stale) {
            if says_more {
                let name = Safe::vetted("status_message");
                out.push(self.by_agent(Detail::Action { name, digest: status.message_digest }, at));
            }
            return;
        }
        let (trigger, cause) = self.explain(from, to, at, out);
        let change = Change {
            from,
            to,
            trigger: trigger.map(Safe::from),
            channel: Some(channel),
            agent_time,
            message_digest: status.message_digest,
            metadata_digest: status.metadata_digest,
        };
        let detail = if ruling == Ruling::Defect { Detail::Defect(change) } else { Detail::Transition(change) };
        out.push(self.caused(detail, cause.as_ref(), at));
    }

    /// Finds the request behind a change. Whoever merely polled for it didn't cause it.
    fn explain(
        &mut self,
        from: Option<TaskState>,
        to: TaskState,
        at: Timestamp,
        out: &mut Vec<AuditEvent>,
    ) -> (Option<Trigger>, Option<Cause>) {
        if let Some(cancel) = self.cancel.take_if(|_| to == TaskState::Canceled) {
            return (Some(Trigger::Cancel), Some(cancel));
        }
        let was_waiting = from.is_none_or(|from| from.is_interrupted() || from.is_terminal());
        let message = self.message.take_if(|message| was_waiting || message.served);
        let goes_on = to.goes_on();
        if let Some(message) = &message {
            let credential = |cause: &Cause| cause.caller.credential.clone().or_else(|| cause.caller.principal.clone());
            let digest = credential(message);
            let is_new = self.driver.as_ref().is_some_and(|driver| credential(driver) != digest);
            if from == Some(TaskState::AuthRequired) && goes_on && digest.is_some() && is_new {
                let approval = Detail::Approval { scope: message.scope.clone(), digest, inferred: true };
                out.push(self.caused(approval, Some(message), at));
            }
            self.driver = Some(message.clone());
        }
        let trigger = match to {
            TaskState::AuthRequired => Some(Trigger::AuthChallenge),
            _ if message.is_some() && was_waiting && goes_on => Some(Trigger::Message),
            // A task that is first seen in a poll has an earlier history that wasn't observed.
            _ => (from.is_some() || message.is_some()).then_some(Trigger::Agent),
        };
        (trigger, self.driver.clone())
    }

    /// Settles the requests of one exchange, once the agent has served or refused it.
    pub(super) fn settle(&mut self, exchange: u64, served: bool) {
        for slot in [&mut self.message, &mut self.cancel] {
            slot.take_if(|cause| cause.exchange == exchange && !served);
        }
        for cause in [&mut self.message, &mut self.cancel, &mut self.driver].into_iter().flatten() {
            cause.served |= served && cause.exchange == exchange;
        }
    }
}
