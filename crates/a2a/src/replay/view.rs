//! Events and tasks as they are shown to programs.

use hopseal_core::{BranchStatus, Event, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Difference, Link, Recorded, TaskHistory};
use crate::TaskState;
use crate::findings::Finding;

/// One accepted event, with what its hop says about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct EventView {
    /// The hop's tenant.
    pub tenant: String,
    /// The agent that the event is about.
    pub agent: String,
    /// The task that it is about.
    pub task_id: Option<String>,
    /// Its type. A replay may rule that a signer's transition is a defect, or no change at all.
    #[serde(rename = "type")]
    pub kind: String,
    /// For a transition or a defect, the state before, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<TaskState>,
    /// For a transition or a defect, the state after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<TaskState>,
    /// What brought that change about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// Who caused it.
    pub principal: Option<String>,
    /// The W3C trace context of the request.
    pub traceparent: Option<String>,
    /// When its author says that it happened.
    pub at: Timestamp,
    /// When the instance first saw the hop.
    pub stored_at: Timestamp,
    /// The hop's author, who alone attests it.
    pub signed_by: String,
    /// The hop's trail.
    pub trail: String,
    /// The hop's branch.
    pub branch: String,
    /// That branch's status.
    pub provenance: BranchStatus,
    /// The hop's content hash.
    pub hash: String,
    /// The event as it was signed.
    pub event: Event,
}

/// One agent's task, as one signer tells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TaskView {
    /// The task's id.
    pub task_id: String,
    /// The tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The task's A2A context.
    pub context_id: Option<String>,
    /// The W3C trace ids of its requests.
    pub trace_ids: Vec<String>,
    /// Who signed its states.
    pub attested_by: String,
    /// Whether the instance signed it, from a capture.
    pub imported: bool,
    /// Whether the agent itself signed it.
    pub signed_by_agent: bool,
    /// The status of the worst branch that it is on.
    pub provenance: BranchStatus,
    /// The states that it went through.
    pub states: Vec<TaskState>,
    /// Its changes of state.
    pub transitions: Vec<EventView>,
    /// Its moves out of a terminal state.
    pub defects: Vec<EventView>,
    /// Everything on record, in order.
    pub timeline: Vec<EventView>,
    /// What is wrong with it.
    pub findings: Vec<Finding>,
    /// The tasks before and after it.
    pub links: Vec<Link>,
    /// Where the agent's own report departs from it, if one was compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differences: Option<Vec<Difference>>,
}

impl EventView {
    /// The view of a recorded event.
    pub fn of(record: &Recorded) -> Self {
        let change = record.change();
        let caller = &record.event.caller;
        Self {
            tenant: record.tenant.clone(),
            agent: record.agent().to_owned(),
            task_id: record.event.task_id.as_deref().map(str::to_owned),
            kind: record.kind().to_owned(),
            from: change.and_then(|change| change.from),
            to: change.map(|change| change.to),
            trigger: change.and_then(|change| change.trigger.as_deref()).map(str::to_owned),
            principal: caller.principal.as_deref().map(str::to_owned),
            traceparent: caller.traceparent.as_deref().map(str::to_owned),
            at: record.at(),
            stored_at: record.stored_at,
            signed_by: record.signer.clone(),
            trail: record.trail.clone(),
            branch: record.branch.clone(),
            provenance: record.provenance,
            hash: record.hop.clone(),
            event: record.raw.clone(),
        }
    }
}

impl TaskView {
    /// The view of a task. `imported` says that the instance itself signed it, from a capture.
    pub fn of(task: &TaskHistory, imported: bool) -> Self {
        Self {
            task_id: task.task_id.clone(),
            tenant: task.tenant.clone(),
            agent: task.agent.clone(),
            context_id: task.context_id().map(str::to_owned),
            trace_ids: task.trace_ids().into_iter().map(str::to_owned).collect(),
            attested_by: task.attested_by.clone(),
            imported,
            signed_by_agent: task.attested_by == task.agent,
            provenance: task.provenance(),
            states: task.states(),
            transitions: task.transitions().map(|(record, _)| EventView::of(record)).collect(),
            defects: task.defects().map(|(record, _)| EventView::of(record)).collect(),
            timeline: task.timeline.iter().map(EventView::of).collect(),
            findings: task.findings(),
            links: task.links.clone(),
            differences: None,
        }
    }
}
