//! One member's duties: to show that it lives, to notice who doesn't, and to hold the logs that the roster gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopseal_log::LogError;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::roster::{Applied, Entry, Id, MEMBERS, Roster, Stored};
use super::{Lease, Offer, Seat};
use crate::Error;
use crate::pipeline::Pipeline;
use crate::saved::Saved;
use crate::shared::Shared;

const BEATS_A_LEASE: u32 = 10;
const LOOKS_A_LEASE: u32 = 25;

pub(super) struct Steward {
    pub(super) pipeline: Arc<Pipeline>,
    /// The roster as it was last seen.
    pub(super) roster: watch::Sender<Arc<Roster>>,
    me: Mutex<Me>,
    has_news: Notify,
    has_work: Notify,
}

#[derive(Default)]
struct Me {
    id: Id,
    offer: Option<Offer>,
    /// How many loans there are of each log.
    wants: BTreeMap<Seat, usize>,
    applied: Option<Applied>,
}

/// Each member's last heartbeat, when we first saw it, and at how many looks since.
type Heard = BTreeMap<Id, (u64, Instant, u32)>;

impl Steward {
    pub(super) fn new(pipeline: Arc<Pipeline>) -> Self {
        let me = Me { id: new_id(), ..Me::default() }.into();
        Self { pipeline, roster: watch::Sender::default(), me, has_news: Notify::new(), has_work: Notify::new() }
    }

    pub(super) fn id(&self) -> Id {
        self.me.lock().id.clone()
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.me.lock().applied.is_some()
    }

    pub(super) fn offer(&self, offer: Option<Offer>) {
        self.me.lock().offer = offer;
        self.hurry();
    }

    pub(super) fn want(&self, seats: &[Seat]) {
        let wants = &mut self.me.lock().wants;
        seats.iter().for_each(|seat| *wants.entry(seat.clone()).or_default() += 1);
        self.hurry();
    }

    pub(super) fn stop_wanting(&self, seats: &[Seat]) {
        let wants = &mut self.me.lock().wants;
        seats.iter().for_each(|seat| *wants.entry(seat.clone()).or_insert(1) -= 1);
        wants.retain(|_, loans| *loans > 0);
        self.hurry();
    }

    /// Tells the others, and looks at the roster, without the usual pause.
    pub(super) fn hurry(&self) {
        self.has_news.notify_one();
        self.has_work.notify_one();
    }

    /// Is a member until `work` ends, and then leaves in good order if it can.
    pub(super) async fn serve_until(self: &Arc<Self>, work: impl Future<Output = ()>) {
        let serve = async {
            tokio::select! {
                () = work => {}
                never = self.steer() => match never {},
            }
            // A database that doesn't answer would only delay the shutdown.
            self.shared().store_answers()?;
            self.hand_over().await
        };
        let handed_over = tokio::select! {
            result = serve => result,
            never = self.live() => match never {},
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

    fn entry(&self, beat: u64) -> Entry {
        let (me, is_ready) = (self.me.lock(), self.shared().running().is_ok());
        let (wants, applied) = (me.wants.keys().cloned().collect(), me.applied.filter(|_| is_ready));
        Entry { beat, lease: self.lease(), offer: me.offer.clone(), is_ready, wants, applied }
    }

    async fn live(&self) -> Infallible {
        let mut saved = Saved::absent(self.shared(), self.key());
        loop {
            // A member that has halted falls silent, so that the others take its logs.
            if self.shared().not_halted().is_ok()
                && let Err(error) = self.beat(&mut saved).await
            {
                self.shared().stop(error);
            }
            let _ = timeout(self.lease() / BEATS_A_LEASE, self.has_news.notified()).await;
        }
    }

    async fn beat(&self, saved: &mut Saved<Entry>) -> Result<(), Error> {
        loop {
            let (started, beat) = (Instant::now(), saved.value.as_ref().map_or(0, |entry| entry.beat + 1));
            if saved.swap(Some(self.entry(beat))).await? {
                self.shared().lease.iter().for_each(|lease| *lease.0.lock() = Some(started + self.lease()));
                (beat == 0).then(|| self.has_work.notify_one());
                return Ok(());
            }
            // Either a beat that seemed to fail was stored, or we were taken for dead.
            *saved = self.shared().saved(self.key()).await?;
            if saved.value.is_none() {
                self.shared().stop(evicted());
                self.me.lock().id = new_id();
                *saved = Saved::absent(self.shared(), self.key());
            }
        }
    }

    async fn steer(self: &Arc<Self>) -> Infallible {
        let mut heard = Heard::new();
        let mut last_check: Option<Instant> = None;
        loop {
            let round = async {
                self.shared().not_halted()?;
                if self.shared().running().is_err() {
                    self.me.lock().applied = None;
                    self.pipeline.with_writer_as_it_is(|writer| Box::pin(writer.reset())).await?;
                }
                while !self.look(&mut heard).await? {}
                if last_check.is_none_or(|at| at.elapsed() >= self.lease()) {
                    self.shared().check_cosigned().await?;
                    last_check = Some(Instant::now());
                }
                Ok(())
            };
            if let Err(error) = round.await {
                // While the store was out of reach, nobody could be heard.
                heard.clear();
                // What keeps it from recovering says more than what first went wrong.
                self.shared().keep_stopped(error);
            }
            let _ = timeout(self.lease() / LOOKS_A_LEASE, self.has_work.notified()).await;
        }
    }

    /// Does the next thing that the roster calls for, and says whether all is done.
    async fn look(self: &Arc<Self>, heard: &mut Heard) -> Result<bool, Error> {
        let (shared, id) = (self.shared(), self.id());
        let (mut roster, mut stored) = Roster::read(shared).await?;
        let Some(entry) = roster.members.get_mut(&id) else { return Ok(true) };
        *entry = self.entry(entry.beat);
        self.roster.send_replace(roster.clone().into());
        if self.evict_silent(&mut stored, heard).await? {
            return Ok(false);
        }
        if roster.seats.tenants.keys().any(|tenant| shared.book(tenant).is_err()) {
            shared.discover().await?;
        }
        let logs: BTreeSet<_> = shared.books().iter().map(|book| book.tenant.clone()).collect();
        if self.move_seats(&roster, &mut stored, &logs, &id).await? {
            return Ok(false);
        }
        let held = self.held();
        let due = logs.iter().filter(|seat| roster.holder(seat) == Some(&id) && !held.contains(*seat));
        if let due @ [_, ..] = &due.cloned().collect::<Vec<_>>()[..] {
            return self.take(due.to_vec(), &id).await.map(|()| false);
        }
        match self.keep_trust(&roster, &logs, &id).await {
            // The lead is rebuilding its index, which is no reason to give up our logs.
            Ok(()) | Err(Error::Log(LogError::Reindexing(_))) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Removes a member whose heartbeat has stood still for a lease, as we watched. Says whether it tried.
    async fn evict_silent(&self, stored: &mut Stored, heard: &mut Heard) -> Result<bool, Error> {
        heard.retain(|id, (beat, ..)| {
            stored.members.get(id).and_then(|saved| saved.value.as_ref()).is_some_and(|entry| entry.beat == *beat)
        });
        let me = self.id();
        for (id, saved) in stored.members.iter_mut().filter(|(id, _)| **id != me) {
            let Some(&Entry { beat, lease, .. }) = saved.value.as_ref() else { continue };
            let (_, since, looks) = heard.entry(id.clone()).or_insert((beat, Instant::now(), 0));
            *looks += 1;
            // The looks count too, since all of us may have been paused together.
            if since.elapsed() >= lease && *looks >= LOOKS_A_LEASE / 2 {
                if saved.swap(None).await? {
                    tracing::warn!(member = id, "a member has been silent for its lease, and its logs are taken over");
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives away and takes the seats that the plan has for this member. Says whether it tried.
    async fn move_seats(
        self: &Arc<Self>,
        roster: &Roster,
        stored: &mut Stored,
        logs: &BTreeSet<Seat>,
        id: &Id,
    ) -> Result<bool, Error> {
        let plan = roster.plan(logs);
        let leaving = plan.iter().filter(|(seat, to)| roster.holder(seat) == Some(id) && **to != id);
        let leaving = self.release(leaving.map(|(seat, _)| (*seat).clone()).collect()).await?;
        let coming =
            plan.iter().filter(|(seat, to)| roster.holder(seat).is_none() && **to == id).map(|(seat, _)| *seat);

        let mut seats = roster.seats.clone();
        seats.places = roster.places();
        // A copy of a store may have a seat for a log that came after its records were read.
        seats.tenants.retain(|tenant, _| logs.contains(&Some(tenant.clone())));
        leaving.iter().for_each(|seat| seats.give(seat, plan[seat]));
        // Listed after the release, so that no new log follows the instance's own to another member unasked.
        let held = self.held();
        held.iter().filter(|seat| roster.holder(seat) == Some(id)).chain(coming).for_each(|seat| seats.give(seat, id));
        if seats == roster.seats {
            return Ok(false);
        }
        seats.generation += 1;
        stored.seats.swap(Some(seats)).await.map(|_| true)
    }

    /// Brings the logs that we hold to the trust on record. The lead records when every member has.
    async fn keep_trust(&self, roster: &Roster, logs: &BTreeSet<Seat>, id: &Id) -> Result<(), Error> {
        let (shared, before) = (self.shared(), self.me.lock().applied);
        shared.refresh_log(None).await?;
        let (own, mut revision) = (shared.own(), None);
        // Someone who has only just come may have missed a whole change.
        if before.is_none() || own.is_unsettled().await? {
            revision = Some(own.trust_revision(own.log.size()).await?);
            if before.is_none_or(|before| before.revision != revision) {
                revision = Some(self.pipeline.with_writer(|writer| Box::pin(writer.follow_trust())).await?);
            }
        }
        let applied = Some(Applied { generation: roster.seats.generation, revision });
        self.me.lock().applied = applied;
        let Some(revision) = revision else { return Ok(()) };
        if applied != before {
            self.has_news.notify_one();
        }
        let all_have = roster.members.iter().all(|(other, entry)| other == id || entry.applied == applied)
            && logs.iter().all(|seat| roster.holder(seat).is_some());
        if all_have && own.is_held() && own.is_unsettled().await? {
            self.pipeline.with_writer(move |writer| Box::pin(writer.settle(revision))).await?;
        }
        Ok(())
    }

    fn held(&self) -> BTreeSet<Seat> {
        self.shared().books().iter().filter(|book| book.is_held()).map(|book| book.tenant.clone()).collect()
    }

    async fn take(&self, seats: Vec<Seat>, id: &Id) -> Result<(), Error> {
        tracing::info!(logs = seats.len(), "this process takes up logs");
        let (state, key) = (self.shared().storage.state.clone(), format!("{MEMBERS}{id}"));
        let confirm = async move { state.get(key.as_bytes()).await?.map(drop).ok_or_else(evicted) };
        self.pipeline.with_writer(|writer| Box::pin(async move { writer.take(&seats, confirm).await })).await
    }

    /// Returns those that were let go: one that has been borrowed meanwhile stays.
    async fn release(self: &Arc<Self>, mut seats: Vec<Seat>) -> Result<Vec<Seat>, Error> {
        if seats.is_empty() {
            return Ok(seats);
        }
        let steward = self.clone();
        let release = self.pipeline.with_writer(move |writer| {
            seats.retain(|seat| !steward.me.lock().wants.contains_key(seat));
            Box::pin(async move { writer.release(&seats).await.map(|()| seats) })
        });
        release.await
    }

    async fn hand_over(self: &Arc<Self>) -> Result<(), Error> {
        self.offer(None);
        self.pipeline.with_writer(|writer| Box::pin(writer.report_quotas())).await?;
        while !self.look(&mut Heard::new()).await? {}
        self.release(Vec::from_iter(self.held())).await.map(drop)
    }

    async fn sign_off(&self) -> Result<(), Error> {
        // A last beat may still be on its way.
        while !self.shared().saved::<Entry>(self.key()).await?.swap(None).await? {}
        Ok(())
    }
}

fn new_id() -> Id {
    format!("{:016x}", rand::random::<u64>())
}

fn evicted() -> Error {
    Error::Unavailable("this server was silent for too long, and others have taken its logs".to_owned())
}
