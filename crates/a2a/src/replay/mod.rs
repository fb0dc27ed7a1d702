//! Rebuilds tasks from recorded events alone, across trails, captures and observers.

mod compare;
mod links;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use hopseal_core::{BranchStatus, Delivery, Event, Timestamp};

pub use self::compare::{Difference, NotATask, ReportedTask};
pub use self::links::{Link, LinkBasis, Relation};
pub use self::view::{EventView, TaskView};
use crate::timeline::{Moment, Ruling, Sighting, Timeline};
use crate::{AuditEvent, Change, Channel, Detail, TaskState};

/// An event, with what its hop says about it.
#[derive(Clone, Debug)]
pub struct Recorded {
    /// The hop's tenant.
    pub tenant: String,
    /// The hop's author, who alone attests it.
    pub signer: String,
    /// The hop's trail.
    pub trail: String,
    /// The hop's branch.
    pub branch: String,
    /// That branch's status.
    pub provenance: BranchStatus,
    /// The hop's content hash.
    pub hop: String,
    /// The hop's `ts`.
    pub signed_at: Timestamp,
    /// When the instance first saw the hop, by its own clock.
    pub stored_at: Timestamp,
    /// The event as it is in the hop.
    pub raw: Event,
    /// The same, typed.
    pub event: AuditEvent,
}

impl Recorded {
    /// The event of an accepted delivery, on a branch of this status, first seen at `stored_at`.
    pub fn of(delivery: &Delivery, provenance: BranchStatus, stored_at: Timestamp) -> Self {
        let hop = delivery.hop();
        let raw = delivery.hop().event();
        Self {
            tenant: hop.tenant().to_string(),
            signer: hop.author().to_string(),
            trail: hop.trail().root.to_string(),
            branch: delivery.branch().to_string(),
            provenance,
            hop: hop.hash().to_string(),
            signed_at: hop.claimed_time(),
            stored_at,
            event: AuditEvent::from_event(&raw),
            raw,
        }
    }

    /// The agent that the event is about.
    pub fn agent(&self) -> &str {
        self.event.agent.as_deref().unwrap_or(&self.signer)
    }

    /// When its author says that it happened.
    pub fn at(&self) -> Timestamp {
        self.event.observed_at.unwrap_or(self.signed_at)
    }

    /// Its change of state, if it is a transition or a defect.
    pub fn change(&self) -> Option<&Change> {
        match &self.event.detail {
            Detail::Transition(change) | Detail::Defect(change) => Some(change),
            _ => None,
        }
    }

    /// Its type. A replay may rule that a signer's transition is a defect, or no change at all.
    pub fn kind(&self) -> &str {
        match self.event.detail {
            Detail::Defect(_) => "defect",
            Detail::Request => "request",
            Detail::Finding { .. } => "finding",
            _ => self.raw.kind(),
        }
    }

    fn states_something(&self) -> bool {
        matches!(self.event.detail, Detail::Transition(_) | Detail::Defect(_))
    }
}

/// One agent's task, as one signer tells it. Another signer's account of the same task is another history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskHistory {
    /// The tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The task's id.
    pub task_id: String,
    /// Who signed its states.
    pub attested_by: String,
    /// Everything on record, in order. A transition that repeats or trails another is left out, and one that leaves
    /// a terminal state is a [`Detail::Defect`] here, whatever its signer called it.
    pub timeline: Vec<Recorded>,
    /// What is amiss with its requests for authorization, by position in `timeline`.
    pub notes: Vec<(usize, Note)>,
    /// The tasks before and after it, among the events that were given.
    pub links: Vec<Link>,
}

/// Something amiss with a request for authorization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// The task went to `AUTH_REQUIRED` with no message to say what it needs.
    AskedWithoutExplanation,
    /// It went on from there with no approval on record since it asked.
    ResumedWithoutAuthorization,
}

/// Rebuilds every task that `records` tell of. Give them in the order of the log.
pub fn tasks(records: impl IntoIterator<Item = Recorded>) -> Vec<TaskHistory> {
    let mut by_task: BTreeMap<_, Vec<Recorded>> = BTreeMap::new();
    for record in records {
        if let Some(id) = &record.event.task_id {
            by_task.entry((record.tenant.clone(), record.agent().to_owned(), id.to_string())).or_default().push(record);
        }
    }
    let mut histories = Vec::new();
    for ((tenant, agent, task_id), records) in by_task {
        let records = in_order(records);
        let mut signers: BTreeSet<_> =
            records.iter().filter(|record| record.states_something()).map(|record| &record.signer).collect();
        if signers.is_empty() {
            signers.extend(records.first().map(|record| &record.signer));
        }
        for signer in signers {
            let timeline = fold(records.iter().filter(|record| record.signer == *signer || !record.states_something()));
            let tenant = tenant.clone();
            let agent = agent.clone();
            let task_id = task_id.clone();
            let attested_by = signer.clone();
            histories.push(TaskHistory {
                tenant,
                agent,
                task_id,
                attested_by,
                notes: notes(&timeline),
                timeline,
                links: Vec::new(),
            });
        }
    }
    histories
}

/// Rebuilds the tasks that have this id, and links them to the other tasks in `records`.
pub fn task(task_id: &str, records: impl IntoIterator<Item = Recorded>) -> Vec<TaskHistory> {
    let all = tasks(records);
    let linked = |task: &TaskHistory| TaskHistory { links: links::of(task, &all), ..task.clone() };
    all.iter().filter(|task| task.task_id == task_id).map(linked).collect()
}

/// Within a trail the hashes fix the order, whatever the clock did. Between trails there is only the clock.
fn in_order(records: Vec<Recorded>) -> Vec<Recorded> {
    let mut latest: HashMap<String, (Timestamp, u32)> = HashMap::default();
    let mut seen = HashSet::default();
    let mut keyed = Vec::new();
    for record in records {
        // Captures that overlap show one event twice.
        let observed = record.event.observed_at.map(|_| AuditEvent { capture: None, ..record.event.clone() });
        if observed.is_none_or(|event| seen.insert((record.signer.clone(), serde_json::to_string(&event).ok()))) {
            let latest = latest.entry(record.trail.clone()).or_default();
            *latest = (record.at(), record.event.seq.unwrap_or_default()).max(*latest);
            keyed.push((*latest, record));
        }
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed.into_iter().map(|(_, record)| record).collect()
}

fn fold<'r>(records: impl Iterator<Item = &'r Recorded>) -> Vec<Recorded> {
    let mut states = Timeline::default();
    let mut timeline = Vec::new();
    for (record, tick) in records.zip(1..) {
        let mut record = record.clone();
        if let Detail::Transition(change) = &record.event.detail {
            let current = states.current();
            // An observer that knew the current state has already filtered out stale ones. Any other may have recorded
            // one.
            let channel = change.channel.filter(|_| change.from != current).unwrap_or(Channel::Agent);
            let admits_defect = change.from.is_some_and(|from| from.is_terminal() && from != change.to);
            let mut change = change.clone();
            let ruling = match admits_defect {
                true => Ruling::Defect,
                false => states.see(Sighting::recorded(&change, channel, Moment { tick, at: Timestamp::default() })),
            };
            record.event.detail = match ruling {
                Ruling::Repeat | Ruling::Stale if record.event.method.is_none() => continue,
                Ruling::Repeat | Ruling::Stale => Detail::Request,
                Ruling::Transition => {
                    change.from = change.from.or(current);
                    Detail::Transition(change)
                }
                Ruling::Defect => {
                    change.from = if admits_defect { change.from } else { current };
                    Detail::Defect(change)
                }
            };
        }
        timeline.push(record);
    }
    timeline
}

fn notes(timeline: &[Recorded]) -> Vec<(usize, Note)> {
    let mut notes = Vec::new();
    let mut unapproved = false;
    for (position, record) in timeline.iter().enumerate() {
        match &record.event.detail {
            Detail::Approval { .. } => unapproved = false,
            Detail::Other if record.raw.kind() == "approval" => unapproved = false,
            Detail::Transition(change) => {
                if unapproved && change.to.goes_on() {
                    notes.push((position, Note::ResumedWithoutAuthorization));
                }
                unapproved = change.to == TaskState::AuthRequired;
                // Only our own events are known to give the digest of a message where there was one.
                if unapproved && change.message_digest.is_none() && change.channel.is_some() {
                    notes.push((position, Note::AskedWithoutExplanation));
                }
            }
            _ => {}
        }
    }
    notes
}

impl TaskHistory {
    /// The changes that make up its history.
    pub fn transitions(&self) -> impl Iterator<Item = (&Recorded, &Change)> {
        self.timeline.iter().filter_map(|record| match &record.event.detail {
            Detail::Transition(change) => Some((record, change)),
            _ => None,
        })
    }

    /// Its moves out of a terminal state.
    pub fn defects(&self) -> impl Iterator<Item = (&Recorded, &Change)> {
        self.timeline.iter().filter_map(|record| match &record.event.detail {
            Detail::Defect(change) => Some((record, change)),
            _ => None,
        })
    }

    /// The states that it was seen in, in order.
    pub fn states(&self) -> Vec<TaskState> {
        self.transitions().map(|(_, change)| change.to).collect()
    }

    /// Its context.
    pub fn context_id(&self) -> Option<&str> {
        let mut stated = self.transitions().map(|(record, _)| record).chain(&self.timeline);
        stated.find_map(|record| record.event.context_id.as_deref())
    }

    /// The ids of the traces that it was part of.
    pub fn trace_ids(&self) -> BTreeSet<&str> {
        self.transitions().filter_map(|(record, _)| record.event.trace_id()).collect()
    }

    /// The ids of the tasks that its messages referred to.
    pub fn references(&self) -> BTreeSet<&str> {
        let details = self.timeline.iter().map(|record| &record.event.detail);
        details.filter_map(|detail| if let Detail::Reference { to } = detail { Some(&**to) } else { None }).collect()
    }

    /// The status of the worst branch that its events are on.
    pub fn provenance(&self) -> BranchStatus {
        let is_on = |status| self.timeline.iter().any(|record| record.provenance == status);
        let doubtful = [BranchStatus::Forked, BranchStatus::ProvenanceUnconfirmed];
        doubtful.into_iter().find(|status| is_on(*status)).unwrap_or(BranchStatus::Confirmed)
    }
}
