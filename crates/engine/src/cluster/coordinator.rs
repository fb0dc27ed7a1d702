//! The duties of one member: to send heartbeats, to evict silent members, and to write the logs assigned to it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopseal_api::instance::Offer;
use hopseal_log::LogError;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::roster::{Applied, MEMBERS, MemberEntry, MemberId, Roster, StoredRoster};
use crate::error::Error;
use crate::logs::LogName;
use crate::shared::Shared;
use crate::shared::lease::Lease;
use crate::shared::state_cell::StateCell;
use crate::write::pipeline::Pipeline;

const BEATS_PER_LEASE: u32 = 10;
const POLLS_PER_LEASE: u32 = 25;

pub(super) struct Coordinator {
    pub(super) pipeline: Arc<Pipeline>,
    /// The roster as it was last seen.
    pub(super) roster: watch::Sender<Arc<Roster>>,
    me: Mutex<OwnState>,
    heartbeat_due: Notify,
    poll_due: Notify,
}

#[derive(Default)]
struct OwnState {
    id: MemberId,
    offer: Option<Offer>,
    /// For each log, how many local tasks need to write it.
    wants: BTreeMap<LogName, usize>,
    applied: Option<Applied>,
}

/// For each member: its last heartbeat, when this process first saw that, and how many polls have seen it since.
type Heartbeats = BTreeMap<MemberId, (u64, Instant, u32)>;

impl Coordinator {
    pub(super) fn new(pipeline: Arc<Pipeline>) -> Self {
        let me = OwnState { id: new_id(), ..OwnState::default() }.into();
        Self { pipeline, roster: watch::Sender::default(), me, heartbeat_due: Notify::new(), poll_due: Notify::new() }
    }

    pub(super) fn id(&self) -> MemberId {
        self.me.lock().id.clone()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.me.lock().applied.is_some()
    }

    pub(super) fn offer(&self, offer: Option<Offer>) {
        self.me.lock().offer = offer;
        self.wake();
    }

    pub(super) fn want(&self, log_names: &[LogName]) {
        let wants = &mut self.me.lock().wants;
        for log_name in log_names {
            *wants.entry(log_name.clone()).or_default() += 1;
        }
        self.wake();
    }

    pub(super) fn stop_wanting(&self, log_names: &[LogName]) {
        let wants = &mut self.me.lock().wants;
        for log_name in log_names {
            *wants.entry(log_name.clone()).or_insert(1) -= 1;
        }
        wants.retain(|_, guards| *guards > 0);
        self.wake();
    }

    /// Sends a heartbeat and polls the roster now, without the usual pause.
    pub(super) fn wake(&self) {
        self.heartbeat_due.notify_one();
        self.poll_due.notify_one();
    }

    /// Acts as a member until `work` ends. It then hands its logs over, if the database answers.
    pub(super) async fn serve_until(self: &Arc<Self>, work: impl Future<Output = ()>) {
        let serve = async {
            tokio::select! {
                () = work => {}
                never = self.follow_roster() => match never {},
            }
            // A database that doesn't answer would only delay the shutdown.
            self.shared().store_answers()?;
            self.hand_over().await
        };
        let handed_over = tokio::select! {
            result = serve => result,
            never = self.send_heartbeats() => match never {},
        };
        let signed_off = match self.shared().lease.as_ref().map(Lease::check) {
            Some(Err(error)) => Err(error),
            _ => self.sign_off().await,
        };
        if let Err(cause) = handed_over.and(signed_off) {
            tracing::warn!(%cause, "this process leaves without a handover; its logs are taken when its lease ends");
        }
    }

    fn shared(&self) -> &Shared {
        &self.pipeline.shared
    }

    fn lease(&self) -> Duration {
        self.shared().config.lease
    }

    fn key(&self) -> String {
        format!("{MEMBERS}{}", self.id())
    }

    fn entry(&self, beat: u64) -> MemberEntry {
        let me = self.me.lock();
        let is_ready = self.shared().running().is_ok();
        let wants = me.wants.keys().cloned().collect();
        let applied = me.applied.filter(|_| is_ready);
        MemberEntry { beat, lease: self.lease(), offer: me.offer.clone(), is_ready, wants, applied }
    }

    async fn send_heartbeats(&self) -> Infallible {
        let mut cell = StateCell::absent(self.shared(), self.key());
        loop {
            // A member that has halted falls silent, so that the others take its logs.
            if self.shared().not_halted().is_ok()
                && let Err(error) = self.beat(&mut cell).await
            {
                self.shared().stop(error);
            }
            let _ = timeout(self.lease() / BEATS_PER_LEASE, self.heartbeat_due.notified()).await;
        }
    }

    async fn beat(&self, cell: &mut StateCell<MemberEntry>) -> Result<(), Error> {
        loop {
            let started = Instant::now();
            let beat = cell.value.as_ref().map_or(0, |entry| entry.beat + 1);
            if cell.swap(Some(self.entry(beat))).await? {
                if let Some(lease) = &self.shared().lease {
                    lease.extend(started + self.lease());
                }
                if beat == 0 {
                    self.poll_due.notify_one();
                }
                return Ok(());
            }
            // The swap lost. Either a heartbeat that seemed to fail was stored, or the others have evicted this member.
            *cell = self.shared().cell(self.key()).await?;
            if cell.value.is_none() {
                self.shared().stop(evicted());
                self.me.lock().id = new_id();
                *cell = StateCell::absent(self.shared(), self.key());
            }
        }
    }

    async fn follow_roster(self: &Arc<Self>) -> Infallible {
        let mut heartbeats = Heartbeats::new();
        let mut last_check: Option<Instant> = None;
        loop {
            let round = async {
                self.shared().not_halted()?;
                if self.shared().running().is_err() {
                    self.me.lock().applied = None;
                    self.pipeline.with_writer_even_if_stopped(|writer| Box::pin(writer.reset())).await?;
                }
                while !self.take_next_step(&mut heartbeats).await? {}
                if last_check.is_none_or(|at| at.elapsed() >= self.lease()) {
                    self.shared().check_cosigned().await?;
                    last_check = Some(Instant::now());
                }
                Ok(())
            };
            if let Err(error) = round.await {
                // No heartbeat could be seen while the store was unavailable, so that time doesn't count as silence.
                heartbeats.clear();
                // Report what prevents recovery now, and not the first failure.
                self.shared().replace_failure(error);
            }
            let _ = timeout(self.lease() / POLLS_PER_LEASE, self.poll_due.notified()).await;
        }
    }

    /// Does the next thing that the roster calls for, and says whether all is done.
    async fn take_next_step(self: &Arc<Self>, heartbeats: &mut Heartbeats) -> Result<bool, Error> {
        let shared = self.shared();
        let id = self.id();
        let (mut roster, mut stored) = Roster::read(shared).await?;
        let Some(entry) = roster.members.get_mut(&id) else { return Ok(true) };
        *entry = self.entry(entry.beat);
        self.roster.send_replace(roster.clone().into());
        if self.evict_silent(&mut stored, heartbeats).await? {
            return Ok(false);
        }
        if roster.assignments.tenants.keys().any(|tenant| shared.tenant_log(tenant).is_err()) {
            shared.discover().await?;
        }
        let logs: BTreeSet<_> = shared.logs().iter().map(|log| log.tenant.clone()).collect();
        if self.reassign(&roster, &mut stored, &logs, &id).await? {
            return Ok(false);
        }
        let writable = self.writable();
        let due = logs.iter().filter(|log_name| roster.writer(log_name) == Some(&id) && !writable.contains(*log_name));
        let due: Vec<_> = due.cloned().collect();
        if !due.is_empty() {
            self.take(due, &id).await?;
            return Ok(false);
        }
        match self.apply_trust(&roster, &logs, &id).await {
            // The leader is rebuilding its index, which is no reason to give up our logs.
            Ok(()) | Err(Error::Log(LogError::Reindexing(_))) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Evicts a member whose heartbeat hasn't changed for a lease. Says whether it tried.
    async fn evict_silent(&self, stored: &mut StoredRoster, heartbeats: &mut Heartbeats) -> Result<bool, Error> {
        heartbeats.retain(|id, (beat, ..)| {
            stored.members.get(id).and_then(|cell| cell.value.as_ref()).is_some_and(|entry| entry.beat == *beat)
        });
        let me = self.id();
        for (id, cell) in stored.members.iter_mut().filter(|(id, _)| **id != me) {
            let Some(&MemberEntry { beat, lease, .. }) = cell.value.as_ref() else { continue };
            let (_, since, polls) = heartbeats.entry(id.clone()).or_insert((beat, Instant::now(), 0));
            *polls += 1;
            // Polls count as well as time, because every process may have been paused at once.
            if since.elapsed() >= lease && *polls >= POLLS_PER_LEASE / 2 {
                if cell.swap(None).await? {
                    tracing::warn!(member = id, "a member has been silent for its lease, and its logs are taken over");
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes this member's part of the planned changes to the assignments. Says whether it tried.
    async fn reassign(
        self: &Arc<Self>,
        roster: &Roster,
        stored: &mut StoredRoster,
        logs: &BTreeSet<LogName>,
        id: &MemberId,
    ) -> Result<bool, Error> {
        let plan = roster.plan(logs);
        let leaving = plan.iter().filter(|(log_name, to)| roster.writer(log_name) == Some(id) && **to != id);
        let leaving = self.release(leaving.map(|(log_name, _)| (*log_name).clone()).collect()).await?;
        let coming = plan
            .iter()
            .filter(|(log_name, to)| roster.writer(log_name).is_none() && **to == id)
            .map(|(log_name, _)| *log_name);

        let mut assignments = roster.assignments.clone();
        assignments.places = roster.places();
        // A copy of a store may assign a log that it lacks, if that log was created while the copy was made.
        assignments.tenants.retain(|tenant, _| logs.contains(&Some(tenant.clone())));
        for log_name in &leaving {
            assignments.assign(log_name, plan[log_name]);
        }
        // Assign each log that we still write explicitly. Otherwise a new log would move with the instance's own.
        let writable = self.writable();
        let kept = writable.iter().filter(|log_name| roster.writer(log_name) == Some(id));
        for log_name in kept.chain(coming) {
            assignments.assign(log_name, id);
        }
        if assignments == roster.assignments {
            return Ok(false);
        }
        assignments.generation += 1;
        stored.assignments.swap(Some(assignments)).await.map(|_| true)
    }

    /// Applies the recorded trust to the logs that this member writes. The leader records when every member has done
    /// so.
    async fn apply_trust(&self, roster: &Roster, logs: &BTreeSet<LogName>, id: &MemberId) -> Result<(), Error> {
        let shared = self.shared();
        let before = self.me.lock().applied;
        shared.refresh_log(None).await?;
        let own = shared.own_log();
        let mut revision = None;
        // A member that has just joined may have missed a whole change.
        if before.is_none() || own.is_unsettled().await? {
            revision = Some(own.trust_revision(own.raw.size()).await?);
            if before.is_none_or(|before| before.revision != revision) {
                revision = Some(self.pipeline.with_writer(|writer| Box::pin(writer.follow_trust())).await?);
            }
        }
        let applied = Some(Applied { generation: roster.assignments.generation, revision });
        self.me.lock().applied = applied;
        let Some(revision) = revision else { return Ok(()) };
        if applied != before {
            self.heartbeat_due.notify_one();
        }
        let all_have = roster.members.iter().all(|(other, entry)| other == id || entry.applied == applied)
            && logs.iter().all(|log_name| roster.writer(log_name).is_some());
        if all_have && own.is_writable() && own.is_unsettled().await? {
            self.pipeline.with_writer(move |writer| Box::pin(writer.settle(revision))).await?;
        }
        Ok(())
    }

    fn writable(&self) -> BTreeSet<LogName> {
        self.shared().logs().iter().filter(|log| log.is_writable()).map(|log| log.tenant.clone()).collect()
    }

    async fn take(&self, log_names: Vec<LogName>, id: &MemberId) -> Result<(), Error> {
        tracing::info!(logs = log_names.len(), "this process takes up logs");
        let state = self.shared().storage.state.clone();
        let key = format!("{MEMBERS}{id}");
        let confirm = async move { state.get(key.as_bytes()).await?.map(drop).ok_or_else(evicted) };
        self.pipeline.with_writer(|writer| Box::pin(async move { writer.take(&log_names, confirm).await })).await
    }

    /// Returns the logs that were released. One that a local task has asked for meanwhile stays.
    async fn release(self: &Arc<Self>, mut log_names: Vec<LogName>) -> Result<Vec<LogName>, Error> {
        if log_names.is_empty() {
            return Ok(log_names);
        }
        let coordinator = self.clone();
        let release = self.pipeline.with_writer(move |writer| {
            log_names.retain(|log_name| !coordinator.me.lock().wants.contains_key(log_name));
            Box::pin(async move { writer.release(&log_names).await.map(|()| log_names) })
        });
        release.await
    }

    async fn hand_over(self: &Arc<Self>) -> Result<(), Error> {
        self.offer(None);
        self.pipeline.with_writer(|writer| Box::pin(writer.report_quotas())).await?;
        while !self.take_next_step(&mut Heartbeats::new()).await? {}
        self.release(Vec::from_iter(self.writable())).await.map(drop)
    }

    async fn sign_off(&self) -> Result<(), Error> {
        // A last beat may still be on its way.
        while !self.shared().cell::<MemberEntry>(self.key()).await?.swap(None).await? {}
        Ok(())
    }
}

fn new_id() -> MemberId {
    format!("{:016x}", rand::random::<u64>())
}

fn evicted() -> Error {
    Error::Unavailable("this server was silent for too long, and others have taken its logs".to_owned())
}
