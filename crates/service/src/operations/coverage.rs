//! What the sidecars' trails leave out. It reads every hop with a valid signature that wasn't rejected.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use hopseal_api::Error;
use hopseal_api::tasks::{Coverage, GetCoverage, Tally, Unfinished};
use hopseal_core::{AgentId, Branch, Delivery, Event, Hash, Hop, Timestamp, Verdict};
use hopseal_engine::a2a::TaskState;
use hopseal_engine::{History, Query};

use super::{Call, Execute};

impl Execute for GetCoverage {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let quiet_since = Timestamp::from_millis(call.instance.now().millis().saturating_sub(self.older_than_millis));
        let mut survey = Survey { quiet_since, ..Survey::default() };
        let mut trails = std::pin::pin!(call.trails(self.tenant.clone(), Query::default()));
        while let Some(history) = trails.try_next().await? {
            survey.read(&history);
        }
        let tenants = call.tenants_with_logs(self.tenant.as_ref()).await?;
        let position = call.instance.export_position().await?;
        Ok(Coverage {
            spool_backlog: position.map(|position| position.backlog(&call.instance, &tenants)),
            ..survey.finish()
        })
    }
}

#[derive(Default)]
struct Survey {
    /// What began after this may still be in progress, and isn't called unfinished or unanswered.
    quiet_since: Timestamp,
    counts: Coverage,
    unlinked: Tallies,
    without_sidecar: Tallies,
    unanswered: Tallies,
    /// Tasks by the hash of their agent and id.
    unfinished: HashMap<Hash, Unfinished>,
    ended: HashSet<Hash>,
    trail: OpenTrail,
}

/// The requests and calls of the trail that is being read, which may come in several parts.
#[derive(Default)]
struct OpenTrail {
    /// Each branch's first request, or `None` once it has an outcome.
    requests: HashMap<Branch, Option<Source>>,
    calls: Vec<(Hash, Source)>,
    answered: HashSet<String>,
}

/// Who recorded something, when, and in which trail.
struct Source {
    agent: AgentId,
    at: Timestamp,
    trail: Hash,
}

/// For each agent and kind of gap, a count and the latest trail that shows it.
#[derive(Default)]
struct Tallies(BTreeMap<(AgentId, String), (u64, Hash)>);

impl Survey {
    fn read(&mut self, history: &History) {
        let mut views: Vec<_> = history.view.branches.iter().flat_map(|branch| branch.deliveries()).collect();
        views.retain(|view| view.decision.signature_checked && view.decision.verdict() != Verdict::Reject);
        views.sort_by_key(|view| view.number);
        for delivery in views.iter().filter_map(|view| history.delivery(view.number)) {
            let event = delivery.hop().event();
            self.read_exchange(delivery, &event);
            self.read_transition(delivery.hop(), &event);
        }
        if history.view.part.is_none_or(|part| part.number == part.of) {
            self.end_trail();
        }
    }

    fn read_exchange(&mut self, delivery: &Delivery, event: &Event) {
        let hop = delivery.hop();
        if let Some(cause) = event.text("link_error") {
            self.unlinked.add(Source::of(hop), cause);
        }
        match event.kind() {
            "request" => {
                self.counts.requests += 1;
                self.trail.requests.entry(delivery.branch().clone()).or_insert_with(|| Some(Source::of(hop)));
            }
            "call" => {
                self.counts.calls += 1;
                if event.get("outcome").is_none() {
                    self.trail.calls.push((hop.hash(), Source::of(hop)));
                }
            }
            "result" => {
                self.trail.answered.extend(event.text("call").map(str::to_owned));
                self.counts.joined += u64::from(event.get("callee_hop").is_some());
                if let Some(callee) = event.get("no_sidecar").and(event.text("callee")) {
                    self.without_sidecar.add(Source::of(hop), callee);
                }
            }
            _ => {}
        }
        if hop.closes() || !matches!(event.kind(), "request" | "call" | "result" | "principal") {
            self.trail.requests.insert(delivery.branch().clone(), None);
        }
    }

    fn read_transition(&mut self, hop: &Hop, event: &Event) {
        let state = event.text("to").filter(|_| event.kind() == "transition").and_then(|to| to.parse().ok());
        let Some((state, id)): Option<(TaskState, _)> = state.zip(event.text("task_id")) else { return };
        let agent = event.text("agent").and_then(|agent| agent.parse().ok()).unwrap_or_else(|| hop.author().clone());
        let task = Hash::of(&[agent.as_str().as_bytes(), b"\n", id.as_bytes()]);
        let since = hop.claimed_time();
        if state.is_terminal() {
            self.ended.insert(task);
            self.unfinished.remove(&task);
        } else if !self.ended.contains(&task) && self.unfinished.get(&task).is_none_or(|last| last.since <= since) {
            self.unfinished.insert(task, Unfinished { agent, task_id: id.to_owned(), state, since });
        }
    }

    fn end_trail(&mut self) {
        let OpenTrail { requests, calls, answered } = std::mem::take(&mut self.trail);
        let requests = requests.into_values().flatten().map(|source| (source, "request"));
        let calls = calls.into_iter().filter(|(hash, _)| !answered.contains(&hash.to_string()));
        for (source, kind) in requests.chain(calls.map(|(_, source)| (source, "call"))) {
            if source.at <= self.quiet_since {
                self.unanswered.add(source, kind);
            }
        }
    }

    fn finish(self) -> Coverage {
        let mut unfinished: Vec<_> =
            self.unfinished.into_values().filter(|task| task.since <= self.quiet_since).collect();
        unfinished.sort_by(|one, other| (one.since, &one.task_id).cmp(&(other.since, &other.task_id)));
        Coverage {
            unlinked: self.unlinked.finish(),
            without_sidecar: self.without_sidecar.finish(),
            unanswered: self.unanswered.finish(),
            unfinished,
            ..self.counts
        }
    }
}

impl Source {
    fn of(hop: &Hop) -> Self {
        Self { agent: hop.author().clone(), at: hop.claimed_time(), trail: hop.trail().root }
    }
}

impl Tallies {
    fn add(&mut self, source: Source, what: &str) {
        let (count, trail) = self.0.entry((source.agent, what.to_owned())).or_insert((0, source.trail));
        *count += 1;
        *trail = source.trail;
    }

    fn finish(self) -> Vec<Tally> {
        self.0.into_iter().map(|((agent, what), (count, trail))| Tally { agent, what, count, trail }).collect()
    }
}
