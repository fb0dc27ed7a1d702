//! The known states of the agent's tasks, and the branches that are open for them.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashlink::LruCache;
use hopseal_core::{Event, Tenant};
use hopseal_engine::a2a::{AuditEvent, Caller, Detail, Observer, Redactor, Safe, TaskState};
use hopseal_engine::{Field, Query};
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use crate::Error;
use crate::branches::{BranchGuard, BranchId, Branches, NewHop};
use crate::principal::with_vouched_caller;
use crate::writer::HopWriter;

/// Task ids are hashed onto this many locks.
const TASK_LOCKS: usize = 8192;
/// The number of unfinished tasks whose open branches are remembered.
const MAX_OPEN_TASKS: usize = 100_000;

pub(crate) struct Tasks {
    writer: Arc<HopWriter>,
    branches: Arc<Branches>,
    observers: Mutex<HashMap<Tenant, Observer>>,
    open_branches: Mutex<LruCache<(Tenant, Safe), Vec<BranchId>>>,
    task_locks: Box<[tokio::sync::Mutex<()>]>,
    hasher: RandomState,
    /// Counts the calls of [`Tasks::forget`], each of which invalidates every [`RecalledTasks`].
    generation: AtomicU64,
}

/// The tasks that one exchange needn't read from the log again, although the observer has no state for them.
///
/// A stream may carry artifacts for a task that has no state yet. Without this, each batch would load the task's
/// trails.
#[derive(Default)]
pub(crate) struct RecalledTasks {
    stateless: HashSet<Safe>,
    generation: u64,
}

impl Tasks {
    pub(crate) fn new(writer: Arc<HopWriter>, branches: Arc<Branches>) -> Self {
        Self {
            writer,
            branches,
            observers: Mutex::default(),
            open_branches: Mutex::new(LruCache::new(MAX_OPEN_TASKS)),
            task_locks: (0..TASK_LOCKS).map(|_| tokio::sync::Mutex::default()).collect(),
            hasher: RandomState::default(),
            generation: AtomicU64::new(0),
        }
    }

    pub(crate) fn with_observer<T>(&self, tenant: &Tenant, action: impl FnOnce(&mut Observer) -> T) -> T {
        action(self.observers.lock().entry(tenant.clone()).or_default())
    }

    /// Locks these tasks. Keep the guards from observing a state until it is on disk. Otherwise a second exchange would
    /// take that state for a repeat, and pass it on before it is recorded.
    pub(crate) async fn lock(&self, ids: &[Safe]) -> Vec<MutexGuard<'_, ()>> {
        let mut indexes: Vec<_> = ids.iter().map(|id| self.hasher.hash_one(id) as usize % TASK_LOCKS).collect();
        // Locking in a fixed order prevents deadlock.
        indexes.sort_unstable();
        indexes.dedup();
        let mut guards = Vec::with_capacity(indexes.len());
        for index in indexes {
            guards.push(self.task_locks[index].lock().await);
        }
        guards
    }

    /// Drops these tasks from memory after a failed write, so that they are read from the log again. Otherwise a state
    /// that was never stored would count as a repeat the next time that it is seen.
    pub(crate) fn forget<'a>(&self, tenant: &Tenant, ids: impl IntoIterator<Item = &'a Safe>) {
        self.with_observer(tenant, |observer| {
            for id in ids {
                observer.forget(id);
            }
        });
        self.generation.fetch_add(1, SeqCst);
    }

    /// Reads from the log the history of those tasks that aren't in memory, as after a restart.
    pub(crate) async fn recall(
        &self,
        tenant: &Tenant,
        agent: &Safe,
        ids: &[Safe],
        recalled: &RecalledTasks,
    ) -> Result<(), Error> {
        let is_current = recalled.generation == self.generation.load(SeqCst);
        for id in ids {
            let was_recalled = is_current && recalled.stateless.contains(id);
            if !was_recalled && !self.with_observer(tenant, |observer| observer.knows(agent, id)) {
                self.load_task(tenant, agent, id).await?;
            }
        }
        Ok(())
    }

    /// Notes that the observer is up to date with the log for these tasks, which the caller must have locked.
    pub(crate) fn mark_recalled(&self, tenant: &Tenant, agent: &Safe, ids: &[Safe]) -> RecalledTasks {
        // A task that has a state is left out, so it is read again if the observer evicts it.
        let stateless = self
            .with_observer(tenant, |observer| ids.iter().filter(|id| !observer.knows(agent, id)).cloned().collect());
        RecalledTasks { stateless, generation: self.generation.load(SeqCst) }
    }

    async fn load_task(&self, tenant: &Tenant, agent: &Safe, id: &Safe) -> Result<(), Error> {
        let query = Query::default().tenant(tenant.clone()).with(Field::Task, id);
        let mut trails = self.writer.healthy_instance()?.trails(query);
        let mut events = Vec::new();
        while let Some(history) = trails.next().await? {
            let closing_hops: Vec<_> = self.writer.own_hops(&history).filter(|hop| hop.hop().closes()).collect();
            for hop in self.writer.own_hops(&history) {
                let event = AuditEvent::from_event(&hop.hop().event());
                if event.task_id.as_ref() != Some(id) || event.agent.as_ref().is_some_and(|owner| owner != agent) {
                    continue;
                }
                if closing_hops.iter().all(|closing| closing.branch() != hop.branch()) {
                    self.add_open_branch(id, &BranchId::of(hop));
                }
                events.push(event);
            }
        }
        events.sort_by_key(|event| (event.observed_at, event.seq));
        if !events.is_empty() {
            self.with_observer(tenant, |observer| observer.recall(agent, id, &events));
        }
        Ok(())
    }

    /// The task's open branches, oldest first.
    pub(crate) fn open_branches(&self, tenant: &Tenant, id: &Safe) -> Vec<BranchId> {
        self.open_branches.lock().get(&(tenant.clone(), id.clone())).cloned().unwrap_or_default()
    }

    pub(crate) fn add_open_branch(&self, id: &Safe, branch: &BranchId) {
        let key = (branch.trail.tenant.clone(), id.clone());
        let mut open = self.open_branches.lock();
        let mut branches = open.remove(&key).unwrap_or_default();
        if !branches.contains(branch) {
            branches.push(branch.clone());
        }
        open.insert(key, branches);
    }

    pub(crate) fn remove_open_branch(&self, id: &Safe, branch: &BranchId) {
        let key = (branch.trail.tenant.clone(), id.clone());
        let mut open = self.open_branches.lock();
        let mut branches = open.remove(&key).unwrap_or_default();
        branches.retain(|other| other != branch);
        if !branches.is_empty() {
            open.insert(key, branches);
        }
    }

    pub(crate) fn count_unfinished(&self) -> usize {
        self.open_branches.lock().len()
    }

    /// Closes all of a task's branches when it ends, and all but its latest when it resumes after an interruption.
    pub(crate) async fn close_finished_branches(&self, tenant: &Tenant, events: &[AuditEvent]) -> Result<(), Error> {
        for event in events {
            for id in self.take_finished_branches(tenant, event) {
                if let Some(guard) = self.branches.acquire(&id).await? {
                    guard.mark_done();
                    self.branches.release(guard, Vec::new()).await?;
                }
            }
        }
        Ok(())
    }

    fn take_finished_branches(&self, tenant: &Tenant, event: &AuditEvent) -> Vec<BranchId> {
        let (Detail::Transition(change), Some(id)) = (&event.detail, &event.task_id) else { return Vec::new() };
        let key = (tenant.clone(), id.clone());
        let mut open = self.open_branches.lock();
        if change.to.is_terminal() {
            return open.remove(&key).unwrap_or_default();
        }
        if change.from.is_some_and(TaskState::is_interrupted)
            && let Some(branches) = open.get_mut(&key)
        {
            let all_but_latest = branches.len().saturating_sub(1);
            return branches.drain(..all_but_latest).collect();
        }
        Vec::new()
    }

    /// Records events from the agent's reports and webhooks, which are part of no exchange.
    ///
    /// They go on the branch `context`, or else on the task's latest open branch, or else into a trail of their own.
    pub(crate) async fn record_out_of_band(
        &self,
        tenant: &Tenant,
        context: Option<&BranchId>,
        events: &[AuditEvent],
    ) -> Result<(), Error> {
        let written = self.write_out_of_band(tenant, context, events).await;
        if written.is_err() {
            self.forget(tenant, events.iter().filter_map(|event| event.task_id.as_ref()));
        }
        written
    }

    async fn write_out_of_band(
        &self,
        tenant: &Tenant,
        context: Option<&BranchId>,
        events: &[AuditEvent],
    ) -> Result<(), Error> {
        self.writer.instance.health()?;
        let Some(first) = events.first() else { return Ok(()) };
        let mut candidates = Vec::from_iter(context.cloned());
        if let Some(id) = &first.task_id {
            candidates.extend(self.open_branches(tenant, id).into_iter().rev());
        }
        for candidate in candidates {
            let Some(guard) = self.branches.acquire(&candidate).await? else { continue };
            // The agent may have passed the handle of another task's request.
            let branch_task = guard.request().task_id.clone();
            if branch_task.is_some() && first.task_id.is_some() && branch_task != first.task_id {
                self.branches.release(guard, Vec::new()).await?;
                continue;
            }
            let mut events = events.to_vec();
            if context == Some(&candidate) {
                self.attribute_to_request(&mut events, &guard);
            }
            let hop_events = to_hop_events(&events, Some(&guard), &self.writer.redactor(tenant));
            self.branches.release(guard, hop_events.into_iter().map(NewHop::from).collect()).await?;
            return self.close_finished_branches(tenant, &events).await;
        }
        self.writer.write_trail(tenant, to_hop_events(events, None, &self.writer.redactor(tenant))).await?;
        self.close_finished_branches(tenant, events).await
    }

    /// Gives the branch the events' task, and gives the events the branch's caller.
    ///
    /// Until a blocking call is answered, only the context handle ties its task and that task's states to the request.
    fn attribute_to_request(&self, events: &mut [AuditEvent], guard: &BranchGuard) {
        let mut request = guard.request();
        for event in events {
            if let (Detail::Transition(_), Some(id), None) = (&event.detail, &event.task_id, &request.task_id) {
                self.add_open_branch(id, guard.id());
                request.task_id = Some(id.clone());
            }
            let has_no_caller = event.caller == Caller::default();
            if has_no_caller && event.task_id == request.task_id && !is_unattributed_cancellation(event) {
                event.caller = request.caller.clone();
            }
        }
    }
}

/// Whether the event is a cancellation whose request wasn't seen. It may come from someone other than the task's
/// caller.
pub(crate) fn is_unattributed_cancellation(event: &AuditEvent) -> bool {
    matches!(&event.detail, Detail::Transition(change) if change.to == TaskState::Canceled) && event.method.is_none()
}

/// Converts audit events to the events of hops on the branch of `guard`.
pub(crate) fn to_hop_events(events: &[AuditEvent], guard: Option<&BranchGuard>, redactor: &Redactor<'_>) -> Vec<Event> {
    let convert = |event: &AuditEvent| {
        let vouched = guard.and_then(|guard| with_vouched_caller(event, &mut guard.request()));
        let converted = vouched.as_ref().unwrap_or(event).to_event();
        // A server that compares the hop with the agent's task has other keys, so say which key made the digest.
        if matches!(event.detail, Detail::Artifact { .. }) {
            converted.with("digest_key", &*redactor.key_id())
        } else {
            converted
        }
    };
    events.iter().map(convert).collect()
}

#[cfg(test)]
mod tests {
    use hopseal_core::{Algorithm, Signer, SigningKey};
    use hopseal_engine::{Config, Instance};
    use hopseal_store::fault::{Disk, Failure};

    use super::*;

    #[tokio::test]
    async fn a_task_with_no_state_is_read_from_the_log_again_only_after_a_failed_write() {
        let disk = Disk::default();
        let instance = Instance::open(disk.open().unwrap(), Config::default()).await.unwrap();
        let signer = Signer::new("a".parse().unwrap(), SigningKey::generate(Algorithm::Ed25519, "k".parse().unwrap()));
        let writer = Arc::new(HopWriter::new(instance, signer, Default::default()).unwrap());
        let tasks = Tasks::new(writer.clone(), Arc::new(Branches::new(writer.clone())));
        let tenant: Tenant = "default".parse().unwrap();
        let agent = writer.redactor(&tenant).agent("a");
        let ids = [writer.redactor(&tenant).id("t-1")];
        tasks.recall(&tenant, &agent, &ids, &RecalledTasks::default()).await.unwrap();
        let recalled = tasks.mark_recalled(&tenant, &agent, &ids);

        // From here on, an attempt to read the log shows as an error.
        disk.fail_write(0, Failure::Lost);
        writer.register_agent().await.unwrap_err();
        tasks.recall(&tenant, &agent, &ids, &recalled).await.unwrap();
        tasks.forget(&tenant, &ids);
        tasks.recall(&tenant, &agent, &ids, &recalled).await.unwrap_err();
    }
}
