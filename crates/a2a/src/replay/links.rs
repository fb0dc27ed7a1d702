//! Which tasks came before and after one.

use hopseal_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::TaskHistory;
use crate::TaskState;

/// Another task that has to do with this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Link {
    /// Which way round.
    pub relation: Relation,
    /// The other task's agent.
    pub agent: String,
    /// The other task.
    pub task_id: String,
    /// What ties them.
    pub basis: LinkBasis,
    /// `false` only where signed hops show the link.
    pub inferred: bool,
    /// Whether the later task asked for authorization, and the earlier then asked its own client.
    pub passes_auth_upstream: bool,
}

/// Where the other task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// It led to this one.
    Before,
    /// This one led to it.
    After,
    /// They share a trace, which doesn't say who called whom.
    Related,
}

/// What ties two tasks, from the strongest evidence to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LinkBasis {
    /// The later task is on a branch that was opened from the earlier one's.
    Branch,
    /// A message of the later task has the earlier in `referenceTaskIds`, which names no agent.
    Reference,
    /// They follow each other in one context of one agent.
    Context,
    /// They share a trace id.
    Trace,
}

pub(super) fn of(task: &TaskHistory, all: &[TaskHistory]) -> Vec<Link> {
    let is_other = |other: &&TaskHistory| {
        other.tenant == task.tenant && (other.agent != task.agent || other.task_id != task.task_id)
    };
    let others: Vec<_> = all.iter().filter(is_other).filter(|other| began(other).is_some()).collect();
    let in_context = others.iter().filter(|other| {
        other.agent == task.agent && task.context_id().is_some() && other.context_id() == task.context_id()
    });
    let (earlier, later): (Vec<_>, Vec<_>) =
        in_context.map(|other| place(other)).partition(|other| *other < place(task));
    let previous = earlier.into_iter().max();
    let next = later.into_iter().min();
    let traces = task.trace_ids();

    let link = |other: &&TaskHistory| {
        let shares_trace = !traces.is_disjoint(&other.trace_ids());
        let (relation, basis) = match (leads_to(other, task), leads_to(task, other)) {
            (Some(basis), _) => (Relation::Before, basis),
            (_, Some(basis)) => (Relation::After, basis),
            _ if previous == Some(place(other)) => (Relation::Before, LinkBasis::Context),
            _ if next == Some(place(other)) => (Relation::After, LinkBasis::Context),
            _ if shares_trace && passes_auth(other, task) => (Relation::Before, LinkBasis::Trace),
            _ if shares_trace && passes_auth(task, other) => (Relation::After, LinkBasis::Trace),
            _ if shares_trace => (Relation::Related, LinkBasis::Trace),
            _ => return None,
        };
        Some(Link {
            relation,
            agent: other.agent.clone(),
            task_id: other.task_id.clone(),
            basis,
            inferred: basis != LinkBasis::Branch,
            passes_auth_upstream: match relation {
                Relation::Before => passes_auth(other, task),
                Relation::After => passes_auth(task, other),
                Relation::Related => false,
            },
        })
    };
    let mut links: Vec<_> = others.iter().filter_map(link).collect();
    links.dedup();
    links.sort_by_key(|link| (link.relation, link.basis));
    links
}

fn began(task: &TaskHistory) -> Option<Timestamp> {
    task.transitions().next().map(|(record, _)| record.at())
}

fn place(task: &TaskHistory) -> (Option<Timestamp>, &str, &str) {
    (began(task), &task.agent, &task.task_id)
}

fn leads_to(earlier: &TaskHistory, later: &TaskHistory) -> Option<LinkBasis> {
    let opened = later.transitions().any(|(child, _)| {
        let parent = child.branch.rsplit_once('/').map(|(parent, _)| parent);
        earlier.transitions().any(|(record, _)| record.trail == child.trail && Some(&*record.branch) == parent)
    });
    let referred_to = || later.references().contains(&*earlier.task_id).then_some(LinkBasis::Reference);
    opened.then_some(LinkBasis::Branch).or_else(referred_to)
}

/// Whether `caller` went to `AUTH_REQUIRED` while `callee`, at another agent, was waiting there.
fn passes_auth(caller: &TaskHistory, callee: &TaskHistory) -> bool {
    let changes: Vec<_> = callee.transitions().map(|(record, change)| (record.at(), change.to)).collect();
    let waits_at =
        |at| changes.iter().rfind(|(since, _)| *since <= at).is_some_and(|(_, to)| *to == TaskState::AuthRequired);
    caller.agent != callee.agent
        && caller.transitions().any(|(record, change)| change.to == TaskState::AuthRequired && waits_at(record.at()))
}
