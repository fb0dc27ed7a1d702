//! One request and its replies.

use hopseal_core::Timestamp;

use super::task::Cause;
use crate::timeline::Moment;
use crate::wire::{Call, Operation};
use crate::{AuditEvent, Caller, Detail, Safe, TaskState};

/// A request that an [`Observer`](super::Observer) is following. Events gather here until they are taken.
#[derive(Debug)]
#[must_use = "give it to `Observer::finish`, or its events are lost"]
pub struct Exchange {
    pub(super) call: Call,
    pub(super) agent: Safe,
    pub(super) started: Moment,
    pub(super) is_a2a: bool,
    /// Whether the agent answered at all, and whether with a result.
    pub(super) answered: bool,
    pub(super) served: bool,
    /// The task that the request or its first reply names.
    pub(super) task_id: Option<Safe>,
    pub(super) last_shown: Option<TaskState>,
    /// Whether an event carries the request's details yet.
    pub(super) described: bool,
    pub(super) events: Vec<AuditEvent>,
}

impl Exchange {
    /// The events since the last call. A proxy stores them before it forwards the reply that they describe.
    pub fn take_events(&mut self) -> Vec<AuditEvent> {
        std::mem::take(&mut self.events)
    }

    /// How many events wait to be taken.
    pub(crate) fn waiting_events(&self) -> usize {
        self.events.len()
    }

    /// Whether the request, the place or a reply has shown this to be A2A. Until then nothing is recorded.
    pub(crate) fn is_a2a(&self) -> bool {
        self.is_a2a
    }

    /// A `request` event, for a proxy that must have one on disk before it forwards the request.
    pub fn request_event(&self) -> AuditEvent {
        let mut event = self.event(Detail::Request, self.started.at);
        self.call.describe(&mut event);
        event
    }

    /// The task that the request or its first reply names.
    pub fn task_id(&self) -> Option<&Safe> {
        self.task_id.as_ref()
    }

    pub(crate) fn lacks_body(&self) -> bool {
        self.call.operation == Operation::Unknown && self.call.request_digest.is_none()
    }

    pub(super) fn cause(&self) -> Cause {
        let caller = self.call.caller.clone();
        let scope = self.call.scope.clone();
        Cause { caller, scope, exchange: self.started.tick, served: self.served }
    }

    pub(super) fn event(&self, detail: Detail, at: Timestamp) -> AuditEvent {
        AuditEvent {
            agent: Some(self.agent.clone()),
            task_id: self.task_id.clone(),
            context_id: self.call.context_id.clone(),
            observed_at: Some(at),
            caller: Caller::clone(&self.call.caller),
            ..AuditEvent::new(detail)
        }
    }

    /// Adds the request's details to one of the caller's events from index `from` on, preferring a change of state.
    pub(super) fn describe_once(&mut self, from: usize) {
        if self.described {
            return;
        }
        let own = (from..self.events.len()).filter(|position| self.events[*position].caller == *self.call.caller);
        let is_change =
            |position: &usize| matches!(self.events[*position].detail, Detail::Transition(_) | Detail::Defect(_));
        let Some(position) = own.min_by_key(|position| !is_change(position)) else { return };
        self.described = true;
        self.call.describe(&mut self.events[position]);
        let references = self.events[position].references(&self.call.references);
        self.events.extend(references);
    }
}

impl Call {
    /// A `request` event that names no agent and no task, for a request that no observer follows.
    pub fn to_event(&self, at: Timestamp) -> AuditEvent {
        let caller = Caller::clone(&self.caller);
        let mut event = AuditEvent { observed_at: Some(at), caller, ..AuditEvent::new(Detail::Request) };
        self.describe(&mut event);
        event
    }

    fn describe(&self, event: &mut AuditEvent) {
        event.method = self.operation.method().map(Safe::vetted);
        event.request_digest = self.request_digest.clone();
        event.input_digest = self.input_digest.clone();
    }
}
