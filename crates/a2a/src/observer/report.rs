//! What an agent says of itself, which includes much that never crosses the wire.

use hopseal_core::Timestamp;

use super::Observer;
use super::task::Delivery;
use crate::card::Verification;
use crate::wire::Status;
use crate::{
    AuditEvent, Authorization, Channel, Detail, Incident, Principal, Redactor, Refusal, Safe, TaskState, Trigger,
};

/// One statement by an agent, in clear text. It is redacted on its way into an event.
///
/// ```
/// # use hopseal_a2a::{Principal, Report, TaskState, Trigger};
/// let report = Report::state("t-1", TaskState::Canceled, Trigger::Cancel)
///     .context("c-9")
///     .by(Principal::person("ada@example.com"));
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Report<'a> {
    what: What<'a>,
    task_id: Option<&'a str>,
    context_id: Option<&'a str>,
    principal: Option<Principal<'a>>,
    traceparent: Option<&'a str>,
    references: &'a [&'a str],
    body: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
enum What<'a> {
    State(TaskState, Trigger),
    Action(&'a str),
    Artifact { id: &'a str, name: &'a str },
    Approval { scope: &'a str },
    Refused(Refusal),
    Security(Incident),
    Card { agent: &'a str, verification: &'a Verification, extended: bool },
}

impl<'a> Report<'a> {
    fn new(task_id: Option<&'a str>, what: What<'a>) -> Self {
        Self { what, task_id, context_id: None, principal: None, traceparent: None, references: &[], body: None }
    }

    /// The task is now in `state`. Give the status's message as the [`body`](Self::body).
    pub fn state(task_id: &'a str, state: TaskState, trigger: Trigger) -> Self {
        Self::new(Some(task_id), What::State(state, trigger))
    }

    /// The agent did something for the task, such as calling a tool.
    pub fn action(task_id: &'a str, name: &'a str) -> Self {
        Self::new(Some(task_id), What::Action(name))
    }

    /// The task produced an artifact.
    pub fn artifact(task_id: &'a str, artifact_id: &'a str, name: &'a str, content: &'a [u8]) -> Self {
        Self::new(Some(task_id), What::Artifact { id: artifact_id, name }).body(content)
    }

    /// `approver` allowed the task to go on within `scope`. Only a digest of `evidence`, a token or a code, is kept.
    pub fn approval(task_id: &'a str, approver: Principal<'a>, scope: &'a str, evidence: &'a [u8]) -> Self {
        Self::new(Some(task_id), What::Approval { scope }).by(approver).body(evidence)
    }

    /// The agent turned down a request about the task.
    pub fn refused(task_id: &'a str, reason: Refusal) -> Self {
        Self::new(Some(task_id), What::Refused(reason))
    }

    /// A request failed authentication, was denied or was malformed.
    pub fn security(task_id: Option<&'a str>, incident: Incident) -> Self {
        Self::new(task_id, What::Security(incident))
    }

    /// The agent checked the card that another `agent` served.
    pub fn card(agent: &'a str, served: &'a [u8], verification: &'a Verification, extended: bool) -> Self {
        Self::new(None, What::Card { agent, verification, extended }).body(served)
    }

    /// Names the task's context. Once is enough.
    pub fn context(self, context_id: &'a str) -> Self {
        Self { context_id: Some(context_id), ..self }
    }

    /// Names who caused it. Unless this is a security event, that also says that the agent authorized them.
    pub fn by(self, principal: Principal<'a>) -> Self {
        Self { principal: Some(principal), ..self }
    }

    /// Gives the request's `traceparent` header.
    pub fn traceparent(self, header: &'a str) -> Self {
        Self { traceparent: Some(header), ..self }
    }

    /// Names the tasks that this one follows from.
    pub fn references(self, task_ids: &'a [&'a str]) -> Self {
        Self { references: task_ids, ..self }
    }

    /// Gives the content, of which a digest is kept.
    pub fn body(self, body: &'a [u8]) -> Self {
        Self { body: Some(body), ..self }
    }

    /// The task whose history is needed to judge this statement. A task that was just submitted has none.
    pub fn continues(&self) -> Option<&'a str> {
        self.task_id.filter(|_| !matches!(self.what, What::State(TaskState::Submitted, _)))
    }

    /// Makes the keys that its events will need, so that they can be saved ahead of time.
    pub fn make_keys(&self, redactor: &Redactor<'_>) {
        if let Some(principal) = self.principal {
            redactor.named_caller(principal, None);
        }
    }
}

impl Observer {
    /// Takes a statement by `agent`. A repeated state yields no transition, and a move out of a terminal one a defect.
    pub fn report(
        &mut self,
        agent: &str,
        report: &Report<'_>,
        redactor: &Redactor<'_>,
        at: Timestamp,
    ) -> Vec<AuditEvent> {
        let mut events = self.reported_events(redactor.agent(agent), report, redactor, at);
        let mut caller = report.principal.map(|principal| redactor.named_caller(principal, None));
        let traceparent = report.traceparent.map(|header| redactor.traceparent(header));
        let references: Vec<_> = report.references.iter().map(|id| redactor.id(id)).collect();
        let Some(event) = events.last_mut() else { return events };
        event.authorization = match report.what {
            What::Security(Incident::AuthenticationFailed) => Some(Authorization::Unauthenticated),
            What::Security(Incident::Denied) => Some(Authorization::Denied),
            What::Security(_) | What::Refused(_) => None,
            _ => caller.as_ref().map(|_| Authorization::Allowed).or(event.authorization),
        };
        let traceparent = traceparent.or(event.caller.traceparent.take());
        if let Some(caller) = caller.take() {
            event.caller = caller;
        }
        event.caller.traceparent = traceparent;
        if let (Detail::Transition(change) | Detail::Defect(change), What::State(_, trigger)) =
            (&mut event.detail, report.what)
        {
            change.trigger = Some(trigger.into());
        }
        let event = event.clone();
        events.extend(event.references(&references));
        if let (Some(agent), Some(task_id)) = (&event.agent, &event.task_id) {
            self.recall(agent, task_id, [&event]);
        }
        events
    }

    fn reported_events(
        &mut self,
        mut agent: Safe,
        report: &Report<'_>,
        redactor: &Redactor<'_>,
        at: Timestamp,
    ) -> Vec<AuditEvent> {
        let now = self.moment(at);
        let digest = report.body.map(|body| redactor.digest(body));
        let mut task = report.task_id.map(|id| self.task(&agent, &redactor.id(id)));
        if let (Some(task), Some(id)) = (&mut task, report.context_id) {
            task.context_id = Some(redactor.id(id));
        }
        let detail = match report.what {
            What::State(state, _) => {
                let status = Status { state: Ok(state), time: None, message_digest: digest, metadata_digest: None };
                let how = Delivery { channel: Channel::Agent, asked: now, arrived: now, at, follows: None };
                let mut events = Vec::new();
                if let Some(task) = task {
                    task.status(status, how, &mut events);
                }
                return events;
            }
            What::Action(name) => Detail::Action { name: redactor.name(name), digest },
            What::Artifact { id, name } => Detail::Artifact {
                artifact_id: Some(redactor.id(id)),
                name: Some(redactor.artifact_name(name)),
                digest: digest.unwrap_or_default(),
                metadata_digest: None,
                append: false,
            },
            What::Approval { scope } => Detail::Approval { scope: Some(redactor.name(scope)), digest, inferred: false },
            What::Refused(reason) => Detail::Refused { reason, code: None, digest },
            What::Security(incident) => Detail::Security { incident, code: None },
            What::Card { agent: other, verification, extended } => {
                agent = redactor.id(other);
                verification.to_detail(extended, digest.unwrap_or_default())
            }
        };
        let by_itself = matches!(detail, Detail::Action { .. } | Detail::Artifact { .. });
        vec![match task {
            Some(task) if by_itself => task.by_agent(detail, at),
            Some(task) => task.event(detail, at),
            None => AuditEvent { agent: Some(agent), observed_at: Some(at), ..AuditEvent::new(detail) },
        }]
    }
}
