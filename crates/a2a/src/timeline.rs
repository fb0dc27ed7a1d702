//! Tells a change of state from a repeat, a stale state and a defect.
//!
//! A2A events have no sequence numbers. The evidence, from strongest to weakest, is the order within one stream, the
//! agent's timestamps, whether a request began after the current state was known, and the usual course of a task.

use hopseal_core::Timestamp;

use crate::{Change, Channel, TaskState};

/// Bounds the memory and time spent on a task that keeps switching between states.
const REMEMBERED_STEPS: usize = 32;

/// The agent's timestamp, in microseconds since 1970.
pub(crate) type AgentTime = i64;

pub(crate) fn agent_time(text: &str) -> Option<AgentTime> {
    // Python's `isoformat` leaves the offset out of a naive time. Only the order matters here.
    let time: jiff::Timestamp = text.parse().or_else(|_| format!("{text}Z").parse()).ok()?;
    Some(time.as_microsecond())
}

/// A point in the observer's own order of events, and on its clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub(crate) tick: u64,
    pub(crate) at: Timestamp,
}

/// One status, and how it came.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sighting {
    pub(crate) state: TaskState,
    pub(crate) time: Option<AgentTime>,
    pub(crate) channel: Channel,
    /// When the request that it answers began.
    pub(crate) asked: Moment,
    /// When it had certainly arrived.
    pub(crate) arrived: Moment,
    /// The state that the same stream, or the same task's webhooks, showed last.
    pub(crate) follows: Option<TaskState>,
}

impl Sighting {
    /// A change that is read from a record. Records don't say when the request began.
    pub(crate) fn recorded(change: &Change, channel: Channel, moment: Moment) -> Self {
        let time = change.agent_time.as_deref().and_then(agent_time);
        Self { state: change.to, time, channel, asked: moment, arrived: moment, follows: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    Transition,
    Repeat,
    Stale,
    Defect,
}

#[derive(Debug, Default)]
pub(crate) struct Timeline {
    steps: Vec<(TaskState, Option<AgentTime>)>,
    latest: Option<AgentTime>,
    /// When the current state was asked for, and when it arrived.
    asked: Moment,
    since: Moment,
    /// The states already reported as defects, one bit each.
    defects: u16,
}

impl Timeline {
    pub(crate) fn current(&self) -> Option<TaskState> {
        self.steps.last().map(|(state, _)| *state)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.current().is_some_and(TaskState::is_terminal)
    }

    pub(crate) fn see(&mut self, seen: Sighting) -> Ruling {
        if let Some((current, time)) = self.steps.last_mut() {
            let current = *current;
            if current == seen.state {
                if time.is_none() || !current.is_terminal() {
                    *time = time.or(seen.time);
                    self.latest = self.latest.max(seen.time);
                }
                return Ruling::Repeat;
            }
            // Of two terminal states one followed the other, whichever came first.
            if !(current.is_terminal() && seen.state.is_terminal()) && self.is_stale(current, &seen) {
                return Ruling::Stale;
            }
            if current.is_terminal() {
                let bit = 1 << seen.state as u16;
                let known = self.defects & bit != 0 || seen.state == TaskState::Unspecified;
                self.defects |= bit;
                return if known { Ruling::Repeat } else { Ruling::Defect };
            }
        }
        if self.steps.len() == REMEMBERED_STEPS {
            self.steps.remove(0);
        }
        self.steps.push((seen.state, seen.time));
        self.latest = seen.time.or(self.latest);
        (self.asked, self.since) = (seen.asked, seen.arrived);
        Ruling::Transition
    }

    fn is_stale(&self, current: TaskState, seen: &Sighting) -> bool {
        if seen.channel == Channel::Agent || seen.state.is_terminal() {
            return false;
        }
        let current_is_timed = self.steps.last().is_some_and(|(_, time)| time.is_some());
        let caught_up = seen.follows == Some(current);
        let in_order = caught_up && seen.channel == Channel::Stream;
        let seen_exactly = self.steps.contains(&(seen.state, seen.time));
        match (seen.time, self.latest) {
            (Some(time), Some(latest)) if time < latest => return seen_exactly || !in_order,
            (Some(time), Some(latest)) if time > latest && current_is_timed => return false,
            _ if in_order => return false,
            // With a clock of milliseconds, two states can have the same time. The request's start decides that case
            // below.
            (Some(_), _) if seen_exactly && !self.is_fresh(seen) => return true,
            // The Python SDKs put a timestamp on every state but the first.
            (None, _) if seen_exactly && current_is_timed && seen.state == TaskState::Submitted => return true,
            _ => {}
        }
        if self.is_fresh(seen) {
            return false;
        }
        if current.is_terminal() || seen.state == TaskState::Submitted {
            return true;
        }
        let seen_before = self.steps.iter().any(|(state, _)| *state == seen.state);
        match seen.channel {
            // A stream shows every state, so one that has yet to show the current state is behind.
            Channel::Stream if seen.follows.is_some() => true,
            Channel::Poll if seen.asked.tick < self.asked.tick => true,
            Channel::Webhook if caught_up => false,
            Channel::Reply if seen.state.is_interrupted() => false,
            _ => seen_before || current.is_interrupted() && !seen.state.is_interrupted(),
        }
    }

    /// Whether the request began after the current state was known. A webhook may be a retry of any age.
    fn is_fresh(&self, seen: &Sighting) -> bool {
        seen.channel != Channel::Webhook && seen.asked.tick > self.since.tick && seen.asked.at >= self.since.at
    }
}
