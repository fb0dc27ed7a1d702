//! What the agent's tasks are known to have done, and which branches are open for them.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashlink::LruCache;
use hopseal_core::{Event, Tenant};
use hopseal_engine::a2a::{AuditEvent, Caller, Detail, Observer, Redactor, Safe, TaskState};
use hopseal_engine::{Field, Query};
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use crate::Error;
use crate::branches::{Hold, Place};
use crate::sidecar::Shared;

const TURNS: usize = 8192;
/// The unfinished tasks whose branches are remembered.
const OPEN_TASKS: usize = 100_000;

pub(crate) struct Tasks {
    observers: Mutex<HashMap<Tenant, Observer>>,
    open: Mutex<LruCache<(Tenant, Safe), Vec<Place>>>,
    turns: Box<[tokio::sync::Mutex<()>]>,
    hasher: RandomState,
}

/// Held from judging a state until it is on disk. Otherwise a second exchange would take it for a repeat, and pass it
/// on before it is recorded.
pub(crate) type Turn<'a> = Vec<MutexGuard<'a, ()>>;

impl Default for Tasks {
    fn default() -> Self {
        Self {
            observers: Mutex::default(),
            open: LruCache::new(OPEN_TASKS).into(),
            turns: (0..TURNS).map(|_| ().into()).collect(),
            hasher: RandomState::default(),
        }
    }
}

impl Tasks {
    pub(crate) fn observe<T>(&self, tenant: &Tenant, with: impl FnOnce(&mut Observer) -> T) -> T {
        with(self.observers.lock().entry(tenant.clone()).or_default())
    }

    /// After a failed write, has these tasks read from the log again. Otherwise a state that was never stored would
    /// count as a repeat the next time that it is seen.
    pub(crate) fn forget<'a>(&self, tenant: &Tenant, ids: impl IntoIterator<Item = &'a Safe>) {
        self.observe(tenant, |observer| ids.into_iter().for_each(|id| observer.forget(id)));
    }

    pub(crate) async fn turn(&self, ids: &[Safe]) -> Turn<'_> {
        let mut numbers: Vec<_> = ids.iter().map(|id| self.hasher.hash_one(id) as usize % TURNS).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut turn = Vec::with_capacity(numbers.len());
        for number in numbers {
            turn.push(self.turns[number].lock().await);
        }
        turn
    }

    /// The task's open branches, oldest first.
    pub(crate) fn places(&self, tenant: &Tenant, id: &Safe) -> Vec<Place> {
        self.open.lock().get(&(tenant.clone(), id.clone())).cloned().unwrap_or_default()
    }

    pub(crate) fn note_open(&self, id: &Safe, place: &Place) {
        let (mut open, key) = (self.open.lock(), (place.trail.tenant.clone(), id.clone()));
        let mut places = open.remove(&key).unwrap_or_default();
        if !places.contains(place) {
            places.push(place.clone());
        }
        open.insert(key, places);
    }

    pub(crate) fn note_closed(&self, id: &Safe, place: &Place) {
        let (mut open, key) = (self.open.lock(), (place.trail.tenant.clone(), id.clone()));
        let mut places = open.remove(&key).unwrap_or_default();
        places.retain(|other| other != place);
        if !places.is_empty() {
            open.insert(key, places);
        }
    }

    pub(crate) fn unfinished(&self) -> usize {
        self.open.lock().len()
    }
}

impl Shared {
    /// Reads the past of those tasks that aren't in memory, as after a restart.
    pub(crate) async fn recall(&self, tenant: &Tenant, agent: &Safe, ids: &[Safe]) -> Result<(), Error> {
        for id in ids {
            if self.tasks.observe(tenant, |observer| observer.knows(agent, id)) {
                continue;
            }
            let mut trails =
                self.recovered_instance()?.trails(Query::default().tenant(tenant.clone()).with(Field::Task, id));
            let mut events = Vec::new();
            while let Some(history) = trails.next().await? {
                let closed: Vec<_> = self.own_hops(&history).filter(|hop| hop.hop().closes()).collect();
                for hop in self.own_hops(&history) {
                    let event = AuditEvent::from_event(&hop.hop().event());
                    if event.task_id.as_ref() != Some(id) || event.agent.as_ref().is_some_and(|about| about != agent) {
                        continue;
                    }
                    if closed.iter().all(|last| last.branch() != hop.branch()) {
                        self.tasks.note_open(id, &Place::of(hop));
                    }
                    events.push(event);
                }
            }
            events.sort_by_key(|event| (event.observed_at, event.seq));
            if !events.is_empty() {
                self.tasks.observe(tenant, |observer| observer.recall(agent, id, &events));
            }
        }
        Ok(())
    }

    /// Closes the branches that these changes leave behind: all of a task's when it ends, and those before the latest
    /// when it goes on from an interruption.
    pub(crate) async fn retire(&self, tenant: &Tenant, events: &[AuditEvent]) -> Result<(), Error> {
        for event in events {
            let (Detail::Transition(change), Some(id)) = (&event.detail, &event.task_id) else { continue };
            let (key, is_over) = ((tenant.clone(), id.clone()), change.to.is_terminal());
            let left = if is_over {
                self.tasks.open.lock().remove(&key)
            } else if change.from.is_some_and(TaskState::is_interrupted) {
                self.tasks.open.lock().get_mut(&key).map(|open| open.drain(..open.len().saturating_sub(1)).collect())
            } else {
                None
            };
            for place in left.unwrap_or_default() {
                if let Some(hold) = self.hold(&place).await? {
                    hold.0.mark_done();
                    self.release(hold, Vec::new()).await?;
                }
            }
        }
        Ok(())
    }

    /// Records what the agent showed outside any exchange: on the branch of `context`, or else on the task's latest,
    /// or else in a trail of its own.
    pub(crate) async fn record_aside(
        &self,
        tenant: &Tenant,
        context: Option<&Place>,
        events: &[AuditEvent],
    ) -> Result<(), Error> {
        let written = self.write_aside(tenant, context, events).await;
        written.inspect_err(|_| self.tasks.forget(tenant, events.iter().filter_map(|event| event.task_id.as_ref())))
    }

    async fn write_aside(&self, tenant: &Tenant, context: Option<&Place>, events: &[AuditEvent]) -> Result<(), Error> {
        self.instance.health()?;
        let Some(first) = events.first() else { return Ok(()) };
        let own = first.task_id.iter().flat_map(|id| self.tasks.places(tenant, id).into_iter().rev());
        for place in context.cloned().into_iter().chain(own.collect::<Vec<_>>()) {
            let Some(hold) = self.hold(&place).await? else { continue };
            // A handle that has strayed from another task's request says nothing of this one.
            let known = hold.0.about.lock().task_id.clone();
            if known.is_some() && first.task_id.is_some() && known != first.task_id {
                self.release(hold, Vec::new()).await?;
                continue;
            }
            let events = &if context == Some(&place) { self.under_request(events, &hold) } else { events.to_vec() };
            let entries = flatten(events, Some(&hold), &self.redactor(tenant)).into_iter().map(Into::into).collect();
            self.release(hold, entries).await?;
            return self.retire(tenant, events).await;
        }
        self.write_trail(tenant, flatten(events, None, &self.redactor(tenant))).await?;
        self.retire(tenant, events).await
    }

    /// Until a blocking call is answered, only the handle says which task it made and who is behind that task's states.
    fn under_request(&self, events: &[AuditEvent], hold: &Hold) -> Vec<AuditEvent> {
        let (mut about, mut events) = (hold.0.about.lock(), events.to_vec());
        for event in &mut events {
            if let (Detail::Transition(_), Some(id), None) = (&event.detail, &event.task_id, &about.task_id) {
                self.tasks.note_open(id, &hold.0.place);
                about.task_id = Some(id.clone());
            }
            if event.caller == Caller::default() && event.task_id == about.task_id && !is_cancellation(event) {
                event.caller = about.caller.clone();
            }
        }
        events
    }
}

/// Someone other than the sender of the message may be behind it.
pub(crate) fn is_cancellation(event: &AuditEvent) -> bool {
    matches!(&event.detail, Detail::Transition(change) if change.to == TaskState::Canceled) && event.method.is_none()
}

/// Events as they go into hops on the branch of `hold`.
pub(crate) fn flatten(events: &[AuditEvent], hold: Option<&Hold>, redactor: &Redactor<'_>) -> Vec<Event> {
    let flat = |event: &AuditEvent| {
        let vouched = hold.and_then(|hold| crate::principal::as_vouched(event, &mut hold.0.about.lock()));
        let flat = vouched.as_ref().unwrap_or(event).to_event();
        // The hop may be compared with the agent's task at a server, which has other keys.
        if matches!(event.detail, Detail::Artifact { .. }) {
            flat.with("digest_key", &*redactor.key_id())
        } else {
            flat
        }
    };
    events.iter().map(flat).collect()
}
