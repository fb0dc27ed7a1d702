//! Looks through a tenant's events for what an operator should see.
//!
//! Findings are worked out from the record each time, so new thresholds apply to old traffic, and a pattern is found
//! even if it spans captures or signers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::BuildHasher;
use std::str::FromStr;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hopseal_core::Timestamp;
use serde::{Deserialize, Serialize};

use crate::card::Verdict;
use crate::replay::{Note, Recorded, TaskHistory};
use crate::wire::Operation;
use crate::{Anomaly, Detail, Incident, TaskState};

/// A kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A task left a terminal state.
    Defect,
    /// A state that A2A doesn't define.
    UnknownState,
    /// A task was shown under another A2A tenant.
    TenantMismatch,
    /// A task asked for authorization and didn't say for what.
    AskedWithoutExplanation,
    /// A task went on with no approval on record.
    ResumedWithoutAuthorization,
    /// An agent that had served a signed card served an unsigned one.
    CardUnsignedAfterSigned,
    /// A card's signature failed, or the card is ambiguous.
    CardInvalid,
    /// One principal made many tasks.
    CreationBurst,
    /// One principal canceled, or tried to cancel, many tasks.
    CancellationBurst,
    /// Many requests failed authentication.
    AuthenticationFailureBurst,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that an operator should see.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// When it happened or began.
    pub at: Timestamp,
    /// What kind.
    pub kind: Kind,
    /// The tenant.
    pub tenant: String,
    /// The agent, unless it spans several.
    pub agent: Option<String>,
    /// The task.
    pub task_id: Option<String>,
    /// The principal.
    pub principal: Option<String>,
    /// What happened, in words.
    pub description: String,
    /// The hop that shows it, unless it takes many.
    pub hop: Option<String>,
}

impl Finding {
    fn shown_by(record: &Recorded, kind: Kind, description: String) -> Self {
        Self {
            at: record.at(),
            kind,
            tenant: record.tenant.clone(),
            agent: Some(record.agent().to_owned()),
            task_id: record.event.task_id.as_deref().map(str::to_owned),
            principal: record.event.caller.principal.as_deref().map(str::to_owned),
            description,
            hop: Some(record.hop.clone()),
        }
    }

    /// What one event shows by itself.
    fn in_record(record: &Recorded) -> Option<Self> {
        let or_none = |text: Option<&str>| text.unwrap_or("none").to_owned();
        let (kind, description) = match &record.event.detail {
            Detail::Defect(change) => {
                let from = change.from.map_or("a terminal state", TaskState::name);
                (Kind::Defect, format!("moved to {} after {from}", change.to))
            }
            Detail::Finding { anomaly: Anomaly::UnknownState, value } => {
                (Kind::UnknownState, format!("reported the state {}", or_none(value.as_deref())))
            }
            Detail::Finding { anomaly: Anomaly::TenantMismatch, value } => {
                let (owner, asker) = (or_none(value.as_deref()), or_none(record.event.caller.a2a_tenant.as_deref()));
                (Kind::TenantMismatch, format!("a task of A2A tenant {owner} was shown under {asker}"))
            }
            Detail::Card { outcome: outcome @ (Verdict::Invalid | Verdict::Ambiguous), .. } => {
                (Kind::CardInvalid, format!("served a card that is {outcome}"))
            }
            _ => return None,
        };
        Some(Self::shown_by(record, kind, description))
    }
}

impl TaskHistory {
    /// Its defects, unknown states and the like.
    pub fn findings(&self) -> Vec<Finding> {
        let noted = self.notes.iter().map(|(position, note)| {
            let record = &self.timeline[*position];
            let (kind, description) = match note {
                Note::AskedWithoutExplanation => {
                    (Kind::AskedWithoutExplanation, "asked for authorization with no explanation")
                }
                Note::ResumedWithoutAuthorization => {
                    (Kind::ResumedWithoutAuthorization, "resumed with no authorization on record")
                }
            };
            Finding::shown_by(record, kind, description.to_owned())
        });
        let mut findings: Vec<_> = self.timeline.iter().filter_map(Finding::in_record).chain(noted).collect();
        findings.sort();
        findings
    }
}

/// So many events within so long are a burst. Written as `20/1m` or `5/30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// At least 1.
    pub count: usize,
    /// The longest time from the first to the last.
    pub within: Duration,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (count, within) = text.split_once('/')?;
            let within = within.parse::<jiff::SignedDuration>().ok()?.try_into().ok()?;
            Some(Self { count: count.parse().ok().filter(|count| *count > 0)?, within })
        };
        read().ok_or("expected a count and a time in hours, minutes or seconds, such as 20/1m or 5/30s")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}s", self.count, self.within.as_secs_f64())
    }
}

/// What counts as a burst by one principal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thresholds {
    /// By default 100 a minute.
    pub creations: Rate,
    /// By default 20 a minute.
    pub cancellations: Rate,
    /// By default 10 a minute.
    pub authentication_failures: Rate,
}

impl Default for Thresholds {
    fn default() -> Self {
        let a_minute = |count| Rate { count, within: Duration::from_secs(60) };
        Self { creations: a_minute(100), cancellations: a_minute(20), authentication_failures: a_minute(10) }
    }
}

/// Goes through one tenant's events, keeping a few dozen bytes for each task.
///
/// [`see`](Self::see) every event, replay the [`suspects`](Self::suspects), and [`finish`](Self::finish) with those.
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

/// When something happened, and a hash of the capture that shows it.
type Occurrence = (Timestamp, u64);

/// Just enough of a task to tell that it is in order.
#[derive(Default)]
struct Course {
    last_open: (Timestamp, u32),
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
                && change.channel.is_none_or(|channel| channel == crate::Channel::Agent)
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
                let (course, at) = (self.tasks.entry(key).or_default(), (record.at(), event.seq.unwrap_or_default()));
                if course.ended
                    || change.to.is_terminal() && at < course.last_open
                    || change.to == TaskState::AuthRequired
                    || change.from.is_some_and(TaskState::is_terminal)
                {
                    self.suspects.insert(task_id.to_string());
                }
                *course =
                    Course { last_open: course.last_open.max(at), ended: course.ended || change.to.is_terminal() };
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

    /// Every finding, oldest first, given the [`findings`](TaskHistory::findings) of the suspects.
    pub fn finish(self, of_suspects: Vec<Finding>, thresholds: &Thresholds) -> Vec<Finding> {
        let Self { mut found, first_signed_card, unsigned_cards, tenant, counted, .. } = self;
        found.extend(of_suspects);
        let follows_signed = |card: &Finding| {
            card.agent.as_ref().and_then(|agent| first_signed_card.get(agent)).is_some_and(|signed| *signed <= card.at)
        };
        found.extend(unsigned_cards.into_iter().filter(follows_signed));

        let mut report = |kind, principal: Option<String>, agent, burst: &[Occurrence]| {
            let (at, last) = (burst[0].0, burst[burst.len() - 1].0);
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
        for ((kind, principal, agent), mut events) in counted {
            let rate = match kind {
                Kind::CreationBurst => thresholds.creations,
                Kind::CancellationBurst => thresholds.cancellations,
                _ => thresholds.authentication_failures,
            };
            let found = bursts(&mut events, rate);
            if found.is_empty() && kind == Kind::AuthenticationFailureBurst {
                pooled.entry(agent.clone()).or_default().extend(&events);
            }
            found.into_iter().for_each(|burst| report(kind, principal.clone(), agent.clone(), &events[burst]));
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

/// The runs of `events` in which each is among `rate.count` that came within `rate.within`.
fn bursts(events: &mut Vec<Occurrence>, rate: Rate) -> Vec<std::ops::Range<usize>> {
    events.sort_unstable();
    // Captures that overlap show the same instant twice.
    events.dedup_by(|later, first| later.0 == first.0 && later.1 != first.1);
    let count = rate.count.max(1);
    let mut runs: Vec<std::ops::Range<usize>> = Vec::new();
    for (first, window) in events.windows(count).enumerate() {
        if window[count - 1].0 <= window[0].0.after(rate.within) {
            match runs
                .last_mut()
                .filter(|run| first < run.end || window[0].0 <= events[run.end - 1].0.after(rate.within))
            {
                Some(run) => run.end = first + count,
                None => runs.push(first..first + count),
            }
        }
    }
    runs
}
