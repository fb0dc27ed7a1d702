//! What the trails leave out.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use hopseal_core::{AgentId, Delivery, Hash, Tenant, Timestamp, Verdict};
use hopseal_engine::a2a::TaskState;
use hopseal_engine::{Instance, Query};
use serde::Serialize;

use crate::Error;

/// The gaps in what sidecars recorded, at one of them or at their server.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Requests to agents.
    pub requests: u64,
    /// Calls by agents.
    pub calls: u64,
    /// Calls whose callee's hop was joined.
    pub joined: u64,
    /// Requests, calls and results that couldn't be linked, by cause.
    pub unlinked: Vec<Tally>,
    /// Calls that came back with no hop, by callee.
    pub without_sidecar: Vec<Tally>,
    /// Requests and calls with no outcome on record, as after a crash, by type.
    pub unanswered: Vec<Tally>,
    /// Tasks that weren't seen to end, oldest first.
    pub unfinished: Vec<Unfinished>,
    /// Records that haven't been sent on, if this is a sidecar's folder and it has a server or a broker.
    pub spool_backlog: Option<u64>,
}

/// How often one agent met one kind of gap.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// Who recorded it.
    pub agent: AgentId,
    /// The cause, the callee or the type.
    pub what: String,
    /// How often.
    pub count: u64,
    /// The latest trail that shows it.
    pub trail: Hash,
}

/// A task whose last known state isn't terminal.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// Whose it is.
    pub agent: AgentId,
    /// Its id.
    pub task_id: String,
    /// Its last known state.
    pub state: TaskState,
    /// When that was seen.
    pub since: Timestamp,
}

#[derive(Default)]
struct Tallies(BTreeMap<(AgentId, String), (u64, Option<Hash>)>);

impl Tallies {
    fn add(&mut self, delivery: &Delivery, what: &str) {
        let (count, trail) = self.0.entry((delivery.hop().author().clone(), what.to_owned())).or_default();
        (*count, *trail) = (*count + 1, Some(delivery.hop().trail().root));
    }

    fn finish(self) -> Vec<Tally> {
        let tally =
            |((agent, what), (count, trail)): (_, (_, Option<_>))| Some(Tally { agent, what, count, trail: trail? });
        self.0.into_iter().filter_map(tally).collect()
    }
}

impl Coverage {
    /// Reads every hop whose signature held, accepted or not. What began after `quiet_since` may still be in progress,
    /// and isn't called unfinished or unanswered.
    pub async fn of(instance: &Instance, tenant: Option<Tenant>, quiet_since: Timestamp) -> Result<Self, Error> {
        let (mut coverage, [mut unlinked, mut without_sidecar, mut unanswered]) =
            (Self::default(), <[Tallies; 3]>::default());
        let (mut open, mut ended) = (HashMap::default(), HashSet::default());
        let mut trails = instance.trails(Query::default().tenant(tenant));
        while let Some(history) = trails.next().await? {
            let mut views: Vec<_> = history.view.branches.iter().flat_map(|branch| branch.deliveries()).collect();
            views.retain(|view| view.decision.signature_checked && view.decision.verdict() != Verdict::Reject);
            views.sort_by_key(|view| view.number);
            let (mut requests, mut calls, mut answered) = (HashMap::default(), Vec::new(), HashSet::default());
            for delivery in views.iter().filter_map(|view| history.delivery(view.number)) {
                let (hop, event) = (delivery.hop(), delivery.hop().event());
                event.text("link_error").into_iter().for_each(|cause| unlinked.add(delivery, cause));
                match event.kind() {
                    "request" => {
                        coverage.requests += 1;
                        requests.entry(delivery.branch()).or_insert(Some(delivery).filter(|_| !hop.closes()));
                    }
                    "call" => {
                        coverage.calls += 1;
                        calls.extend(event.get("outcome").is_none().then_some(delivery));
                    }
                    "result" => {
                        answered.extend(event.text("call").map(str::to_owned));
                        coverage.joined += u64::from(event.get("callee_hop").is_some());
                        let callee = event.get("no_sidecar").and(event.text("callee"));
                        callee.into_iter().for_each(|callee| without_sidecar.add(delivery, callee));
                    }
                    _ => {}
                }
                if hop.closes() || !matches!(event.kind(), "request" | "call" | "result" | "principal") {
                    requests.insert(delivery.branch(), None);
                }
                let state = event.text("to").filter(|_| event.kind() == "transition").and_then(|to| to.parse().ok());
                let Some((state, id)): Option<(TaskState, _)> = state.zip(event.text("task_id")) else { continue };
                let agent =
                    event.text("agent").and_then(|agent| agent.parse().ok()).unwrap_or_else(|| hop.author().clone());
                let (key, since) = (Hash::of(&[agent.as_str().as_bytes(), b"\n", id.as_bytes()]), hop.claimed_time());
                if state.is_terminal() {
                    ended.insert(key);
                    open.remove(&key);
                } else if !ended.contains(&key) && open.get(&key).is_none_or(|last: &Unfinished| last.since <= since) {
                    open.insert(key, Unfinished { agent, task_id: id.to_owned(), state, since });
                }
            }
            calls.retain(|call| !answered.contains(&call.hop().hash().to_string()));
            let waiting = requests.into_values().flatten().chain(calls);
            for delivery in waiting.filter(|delivery| delivery.hop().claimed_time() <= quiet_since) {
                unanswered.add(delivery, delivery.hop().event().kind());
            }
        }
        let mut unfinished: Vec<_> = open.into_values().filter(|task| task.since <= quiet_since).collect();
        unfinished.sort_by(|one, other| (one.since, &one.task_id).cmp(&(other.since, &other.task_id)));
        Ok(Self {
            unlinked: unlinked.finish(),
            without_sidecar: without_sidecar.finish(),
            unanswered: unanswered.finish(),
            unfinished,
            spool_backlog: instance
                .export_position()
                .await?
                .map(|position| position.backlog(instance, &instance.tenants())),
            ..coverage
        })
    }

    /// Whether anything is missing. A backlog is only late.
    pub fn has_gaps(&self) -> bool {
        self.unlinked.len() + self.without_sidecar.len() + self.unanswered.len() + self.unfinished.len() > 0
    }
}
