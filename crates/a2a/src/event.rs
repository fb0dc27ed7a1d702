//! Audit events, and their flat form in a hop.

use hopseal_core::{Event, Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::card::Verdict;
use crate::{Basis, Safe, TaskState};

/// One thing that was observed. Only the members listed here can reach a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEvent {
    /// The agent that it is about. Without one, that is the hop's author.
    pub agent: Option<Safe>,
    /// Unique only within the agent.
    pub task_id: Option<Safe>,
    /// The task's context.
    pub context_id: Option<Safe>,
    /// The observer's clock, or the capture's.
    pub observed_at: Option<Timestamp>,
    /// Orders a task's events within one millisecond.
    pub seq: Option<u32>,
    /// Who caused it.
    #[serde(flatten)]
    pub caller: Caller,
    /// What the agent made of the caller's credentials.
    pub authorization: Option<Authorization>,
    /// The operation, in v1.0's spelling. This and the next two are on one event of each exchange.
    pub method: Option<Safe>,
    /// The digest of the request's body, as sent.
    pub request_digest: Option<Safe>,
    /// The digest of the content of the request's message.
    pub input_digest: Option<Safe>,
    /// The SHA-256 of the capture that it was imported from.
    pub capture: Option<Safe>,
    /// What happened.
    #[serde(flatten)]
    pub detail: Detail,
}

/// Who made a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// A service's name, a person's pseudonym or a credential's fingerprint.
    pub principal: Option<Safe>,
    /// How the principal is known.
    pub principal_basis: Option<Basis>,
    /// The fingerprint of the credential that a named principal presented.
    pub credential: Option<Safe>,
    /// The request's W3C trace context.
    pub traceparent: Option<Safe>,
    /// A2A's `tenant` field, which the client chooses and which proves nothing.
    pub a2a_tenant: Option<Safe>,
}

/// The event's `type`, with the members that belong to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Detail {
    /// A request that left no other event.
    Request,
    /// A message of this task had another in its `referenceTaskIds`.
    Reference {
        /// The other task's id. Under this key it can be searched for.
        to: Safe,
    },
    /// A task changed state.
    Transition(Change),
    /// A task left a terminal state. This is evidence, and no part of the task's history.
    Defect(Change),
    /// The agent turned a request down.
    Refused {
        /// Why.
        reason: Refusal,
        /// The JSON-RPC code or the HTTP status.
        code: Option<i32>,
        /// The digest of the error's text.
        digest: Option<Safe>,
    },
    /// The agent failed, or a stream ended in an error. The request may well have had its effect.
    Error {
        /// The JSON-RPC code or the HTTP status.
        code: Option<i32>,
        /// The digest of the error's text.
        digest: Option<Safe>,
    },
    /// The agent did or said something.
    Action {
        /// What; on the wire, `message` or `status_message`.
        name: Safe,
        /// The digest of the content.
        digest: Option<Safe>,
    },
    /// The agent produced an artifact, or a piece of one.
    Artifact {
        /// Unique within the task.
        artifact_id: Option<Safe>,
        /// The artifact's name.
        name: Option<Safe>,
        /// The digest of the content.
        digest: Safe,
        /// The digest of the artifact's metadata.
        metadata_digest: Option<Safe>,
        /// Whether this piece extends earlier ones.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        append: bool,
    },
    /// The event's principal authorized a task to go on.
    Approval {
        /// What was allowed.
        scope: Option<Safe>,
        /// The digest or fingerprint of the evidence.
        digest: Option<Safe>,
        /// Nobody reported it: the task went on after a message that came with a new credential.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        inferred: bool,
    },
    /// A request that a security team would want to know of.
    Security {
        /// What kind.
        incident: Incident,
        /// The JSON-RPC code or the HTTP status.
        code: Option<i32>,
    },
    /// An Agent Card was checked.
    Card {
        /// The result.
        outcome: Verdict,
        /// The key that verified it, or else the first that it names.
        kid: Option<Safe>,
        /// The form in which it was signed.
        profile: Option<Safe>,
        /// How many served members the signature leaves out.
        uncovered: Option<u32>,
        /// Whether this is the extended card.
        extended: bool,
        /// The digest of the card as served.
        digest: Safe,
    },
    /// Something that shouldn't be on the wire.
    Finding {
        /// What kind.
        anomaly: Anomaly,
        /// The unknown state, or the tenant that the task belongs to.
        value: Option<Safe>,
    },
    /// An event of another type, or one whose members this crate can't read.
    #[serde(other)]
    Other,
}

/// A move from one state to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The state last observed. The wire shows only a sample, so the task may have been in others between.
    pub from: Option<TaskState>,
    /// The new state.
    pub to: TaskState,
    /// One of [`Trigger`]'s names, unless another signer chose its own.
    pub trigger: Option<Safe>,
    /// Where it was seen.
    pub channel: Option<Channel>,
    /// The status's timestamp, as the agent wrote it.
    pub agent_time: Option<Safe>,
    /// The digest of the content of the status's message.
    pub message_digest: Option<Safe>,
    /// The digest of the task's or the update's metadata.
    pub metadata_digest: Option<Safe>,
}

/// What brought a change about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A message started or resumed the task.
    Message,
    /// A client canceled it.
    Cancel,
    /// The agent decided.
    Agent,
    /// The agent asked for authorization.
    AuthChallenge,
}

impl From<Trigger> for Safe {
    fn from(trigger: Trigger) -> Self {
        Self::vetted(match trigger {
            Trigger::Message => "message",
            Trigger::Cancel => "cancel",
            Trigger::Agent => "agent",
            Trigger::AuthChallenge => "auth_challenge",
        })
    }
}

/// Where a state was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// The reply to a message or a cancellation.
    Reply,
    /// An SSE stream.
    Stream,
    /// A read of one task or of a list.
    Poll,
    /// A push notification.
    Webhook,
    /// The agent's own report.
    Agent,
}

/// The agent's decision on a caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Authorization {
    /// It served the request.
    Allowed,
    /// It didn't accept the credentials.
    Unauthenticated,
    /// It knew the caller and said no.
    Denied,
}

/// Why a request was turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// The task is in a terminal state.
    TaskOver,
    /// The agent has no such task, or none that this caller may see.
    TaskNotFound,
    /// The task can't be canceled.
    NotCancelable,
    /// The agent doesn't offer the operation, version, extension or content type.
    Unsupported,
    /// The caller sent too many requests.
    RateLimited,
    /// Some other reason; see the code.
    Other,
}

/// A kind of security event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Incident {
    /// HTTP 401.
    AuthenticationFailed,
    /// HTTP 403.
    Denied,
    /// Not valid A2A.
    MalformedRequest,
}

/// A kind of recorded finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Anomaly {
    /// A state that A2A doesn't define, or the unspecified one.
    UnknownState,
    /// The agent showed a task under another A2A tenant than the one that it was made under.
    TenantMismatch,
}

impl AuditEvent {
    pub(crate) fn new(detail: Detail) -> Self {
        Self {
            agent: None,
            task_id: None,
            context_id: None,
            observed_at: None,
            seq: None,
            caller: Caller::default(),
            authorization: None,
            method: None,
            request_digest: None,
            input_digest: None,
            capture: None,
            detail,
        }
    }

    /// The flat form that goes into a hop.
    pub fn to_event(&self) -> Event {
        use serde_json::Value as Json;
        let Ok(Json::Object(members)) = serde_json::to_value(self) else { return Event::new("other") };
        members.into_iter().fold(Event::new("other"), |event, (key, value)| match value {
            Json::String(text) => event.with(&key, text),
            Json::Bool(flag) => event.with(&key, flag),
            other => match other.as_i64() {
                Some(number) => event.with(&key, number),
                None => event,
            },
        })
    }

    /// Reads any hop's event, whoever wrote it. A transition to a state that A2A doesn't define becomes a finding.
    pub fn from_event(event: &Event) -> Self {
        serde_json::to_value(event).and_then(serde_json::from_value).unwrap_or_else(|_| Self::from_foreign(event))
    }

    /// Other signers may give our keys other meanings, so this takes only what the hop format defines.
    fn from_foreign(event: &Event) -> Self {
        let text = |key| event.get(key).map(Value::to_string).as_deref().map(Safe::vetted);
        let state = |key| text(key)?.parse().ok();
        let detail = match (event.kind(), state("to")) {
            ("transition", Some(to)) => {
                Detail::Transition(Change { from: state("from"), trigger: text("trigger"), ..Change::to(to) })
            }
            ("transition", None) => Detail::Finding { anomaly: Anomaly::UnknownState, value: text("to") },
            _ => Detail::Other,
        };
        Self {
            agent: text("agent"),
            task_id: text("task_id"),
            context_id: text("context_id"),
            caller: Caller { principal: text("principal"), traceparent: text("traceparent"), ..Caller::default() },
            ..Self::new(detail)
        }
    }

    /// The trace id in the `traceparent`.
    pub fn trace_id(&self) -> Option<&str> {
        self.caller.traceparent.as_ref()?.split('-').nth(1)
    }

    /// A `reference` event like this one for each of `ids`.
    pub(crate) fn references(&self, ids: &[Safe]) -> Vec<Self> {
        let bare = |to: &Safe| Self {
            method: None,
            request_digest: None,
            input_digest: None,
            detail: Detail::Reference { to: to.clone() },
            ..self.clone()
        };
        ids.iter().map(bare).collect()
    }
}

impl Change {
    pub(crate) fn to(to: TaskState) -> Self {
        Self {
            from: None,
            to,
            trigger: None,
            channel: None,
            agent_time: None,
            message_digest: None,
            metadata_digest: None,
        }
    }
}
