//! One pass over a tenant's events.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::num::NonZeroU64;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hopseal_core::Timestamp;

use super::burst::{Occurrence, bursts};
use super::{Finding, Kind, Thresholds};
use crate::card::Verdict;
use crate::replay::Recorded;
use crate::wire::Operation;
use crate::{Channel, Detail, Incident, TaskState};

/// Goes through one tenant's events, keeping a few dozen bytes for each task.
///
/// [`see`](Self::see) every event, replay the [`suspects`](Self::suspects), and [`finish`](Self::finish) with those.
/// It may then see more events, and finish again.
#[derive(Default)]
pub struct Review {
    tenant: String,
    found: Vec<Finding>,
    hasher: RandomState,
    tasks: HashMap<u64, Course>,
    suspects: BTreeSet<String>,
    /// By kind, principal and, for failures and where there is no principal, agent.
    counted: BTreeMap<(Kind, Option<String>, Option<String>), Vec<Occurrence>>,
    first_signed_card: HashMap<String, Timestamp>,
    unsigned_cards: Vec<Finding>,
}

/// Just enough about a task to tell that it needs no replay.
struct Course {
    last_open: (Timestamp, u32),
    /// A hash of the trail that it was first seen in, or `None` once it has been in another.
    only_trail: Option<NonZeroU64>,
    /// As `only_trail`, for its branch. Branches arrive in any order, so that order says nothing about the task.
    only_branch: Option<NonZeroU64>,
    ended: bool,
}

impl Review {
    /// Takes the next event in the order of the log.
    pub fn see(&mut self, record: &Recorded) {
        if self.tenant.is_empty() {
            self.tenant.clone_from(&record.tenant);
        }
        self.found.extend(Finding::in_record(record));
        let event = &record.event;
        if event.method.as_deref() == Operation::Cancel.method()
            || matches!(&event.detail, Detail::Transition(change) if change.to == TaskState::Canceled
                && change.channel.is_none_or(|channel| channel == Channel::Agent)
                && change.trigger.as_deref() != Some("agent"))
        {
            self.count(Kind::CancellationBurst, record);
        }
        match (&event.detail, &event.task_id) {
            (Detail::Transition(change), Some(task_id)) => {
                let key = self.hasher.hash_one((record.agent(), task_id));
                let is_made_here =
                    change.to == TaskState::Submitted || change.from.is_none() && change.trigger.is_some();
                if is_made_here && !self.tasks.contains_key(&key) {
                    self.count(Kind::CreationBurst, record);
                }
                let trail = NonZeroU64::new(self.hasher.hash_one(&record.trail));
                let at = (record.at(), event.seq.unwrap_or_default());
                let branch = NonZeroU64::new(self.hasher.hash_one(&record.branch));
                let new = Course { last_open: at, only_trail: trail, only_branch: branch, ended: false };
                let course = self.tasks.entry(key).or_insert(new);
                course.only_branch.take_if(|first| Some(*first) != branch);
                course.only_trail.take_if(|first| Some(*first) != trail);
                // Within one trail the hashes fix the order, whatever the clock did.
                let may_be_reordered =
                    course.only_branch.is_none() || course.only_trail.is_none() && at < course.last_open;
                if course.ended
                    || change.to.is_terminal() && may_be_reordered
                    || change.to == TaskState::AuthRequired
                    || change.from.is_some_and(TaskState::is_terminal)
                {
                    self.suspects.insert(task_id.to_string());
                }
                course.last_open = course.last_open.max(at);
                course.ended |= change.to.is_terminal();
            }
            (Detail::Security { incident: Incident::AuthenticationFailed, .. }, _) => {
                self.count(Kind::AuthenticationFailureBurst, record);
            }
            (Detail::Card { outcome: Verdict::Unsigned, extended, .. }, _) => {
                let which = if *extended { "extended card" } else { "card" };
                let description = format!("served an unsigned {which} after a signed card");
                self.unsigned_cards.push(Finding::shown_by(record, Kind::CardUnsignedAfterSigned, description));
            }
            (Detail::Card { .. }, _) => {
                let first = self.first_signed_card.entry(record.agent().to_owned()).or_insert(record.at());
                *first = record.at().min(*first);
            }
            _ => {}
        }
    }

    /// The ids of the tasks that only a replay can judge.
    pub fn suspects(&self) -> impl Iterator<Item = &str> {
        self.suspects.iter().map(String::as_str)
    }

    /// Every finding, oldest first, given the [`findings`](crate::replay::TaskHistory::findings) of the suspects.
    pub fn finish(&mut self, of_suspects: Vec<Finding>, thresholds: &Thresholds) -> Vec<Finding> {
        let Self { found, first_signed_card, unsigned_cards, tenant, counted, .. } = self;
        let mut found = [found.clone(), of_suspects].concat();
        let follows_signed = |card: &&Finding| {
            card.agent.as_ref().and_then(|agent| first_signed_card.get(agent)).is_some_and(|signed| *signed <= card.at)
        };
        found.extend(unsigned_cards.iter().filter(follows_signed).cloned());

        let mut report = |kind, principal: Option<String>, agent, burst: &[Occurrence]| {
            let at = burst[0].0;
            let last = burst[burst.len() - 1].0;
            let what = match kind {
                Kind::CreationBurst => "tasks made",
                Kind::CancellationBurst => "cancellations",
                _ => "failed authentications",
            };
            let by = if principal.is_some() { "" } else { ", by unnamed or changing callers" };
            let description =
                format!("{} {what} in {} s{by}", burst.len(), (last.millis() - at.millis()).div_ceil(1000));
            found.push(Finding {
                at,
                kind,
                tenant: tenant.clone(),
                agent,
                task_id: None,
                principal,
                description,
                hop: None,
            });
        };
        // Someone who guesses tokens is a new principal each time, so the failures in no burst are pooled by agent.
        let mut pooled: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&(kind, ref principal, ref agent), events) in counted {
            let rate = match kind {
                Kind::CreationBurst => thresholds.creations,
                Kind::CancellationBurst => thresholds.cancellations,
                _ => thresholds.authentication_failures,
            };
            let found = bursts(events, rate);
            if found.is_empty() && kind == Kind::AuthenticationFailureBurst {
                pooled.entry(agent.clone()).or_default().extend(events.iter().copied());
            }
            for burst in found {
                report(kind, principal.clone(), agent.clone(), &events[burst]);
            }
        }
        for (agent, mut events) in pooled {
            for burst in bursts(&mut events, thresholds.authentication_failures) {
                report(Kind::AuthenticationFailureBurst, None, agent.clone(), &events[burst]);
            }
        }
        found.sort();
        // Captures that overlap show one thing in two hops.
        found.dedup_by(|later, first| *first == Finding { hop: first.hop.clone(), ..later.clone() });
        found
    }

    fn count(&mut self, kind: Kind, record: &Recorded) {
        let event = &record.event;
        let principal = event.caller.principal.as_deref().map(str::to_owned);
        let agent =
            (principal.is_none() || kind == Kind::AuthenticationFailureBurst).then(|| record.agent().to_owned());
        let capture = self.hasher.hash_one(&event.capture);
        self.counted.entry((kind, principal, agent)).or_default().push((record.at(), capture));
    }
}
