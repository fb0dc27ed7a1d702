//! Several processes on one store. Each log has one writer, and the others follow it.
//!
//! Safety rests on the store alone: a claim fences the earlier writer, and an append names the length that it expects.
//! The roster only keeps processes from fencing each other for nothing, so it needs no consensus and no common clock.

mod link;
mod loan;
mod roster;
mod router;
mod steward;
mod wire;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use async_trait::async_trait;
pub use hopseal_api::instance::{Member, Offer};
use hopseal_core::{Event, Submitter, Tenant};
use hopseal_evidence::exchange::Credential;
use hopseal_store::Storage;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::loan::Logs;
use self::roster::Roster;
use self::router::{Parcel, Router};
use self::steward::Steward;
use self::wire::Request;
use crate::intake::{Answer, Reply};
use crate::pipeline::{Awaited, Pipeline, Room, spawn_async};
use crate::shared::Shared;
use crate::{Error, Input, Instance, LinkError};

/// A wait for other members ends after this many leases.
const PATIENCE: u32 = 6;
const POLL: Duration = Duration::from_millis(20);

/// A tenant's log, or with `None` the instance's own.
pub(crate) type Seat = Option<Tenant>;

/// The way to other members. What it carries is evidence and a bearer token, so it must be private.
#[async_trait]
pub trait MemberLink: Send + Sync {
    /// Has the member at `address` check `token` with [`Instance::is_member`], and call [`Instance::decide_forwarded`].
    async fn forward(&self, address: &str, token: &str, request: Vec<u8>) -> Result<Vec<u8>, LinkError>;
}

/// Until when the others can't have taken this process for dead.
#[derive(Default)]
pub(crate) struct Lease(Mutex<Option<Instant>>);

pub(crate) struct Membership {
    steward: Arc<Steward>,
    /// Apart from the pipeline's, or two members could each fill up with what waits for the other.
    room: Room,
    parcels: RwLock<Option<mpsc::UnboundedSender<Parcel>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Lease {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_current = self.0.lock().is_some_and(|until| Instant::now() < until);
        is_current.then_some(()).ok_or_else(|| {
            Error::Unavailable("the database hasn't answered this process's heartbeat for a whole lease".into())
        })
    }
}

impl Membership {
    pub(crate) fn start(pipeline: &Arc<Pipeline>) -> Result<Self, Error> {
        let (steward, (parcels, incoming)) = (Arc::new(Steward::new(pipeline.clone())), mpsc::unbounded_channel());
        let member = steward.clone();
        let work = async move {
            tokio::select! {
                () = Router::new(member.clone()).run(incoming) => {}
                never = link::probe(&member) => match never {},
            }
        };
        let member = steward.clone();
        let run = async move { member.serve_until(work).await };
        let thread = Some(spawn_async("hopseal-member", &pipeline.shared, run)?).into();
        Ok(Self { steward, room: Room::new(), parcels: Some(parcels).into(), thread })
    }

    /// Tries a chunk here at once, and leaves to the router whatever that doesn't decide.
    pub(crate) async fn route(&self, submitter: &Submitter, inputs: Vec<Input>) -> Result<Awaited<Answer>, Error> {
        self.steward.pipeline.shared.not_halted()?;
        let (answer, awaited) = oneshot::channel();
        let reply = Reply { answer, _room: self.room.take(&inputs).await? };
        let first_try = self.steward.pipeline.pass(submitter, inputs.clone()).await.ok();
        let parcel = Parcel { submitter: submitter.clone(), inputs, first_try, reply };
        self.parcels.read().as_ref().and_then(|parcels| parcels.send(parcel).ok()).ok_or(Error::Closed)?;
        Ok(awaited)
    }

    /// Has the lead record a note, which spares it from lending its log. Says whether that worked.
    pub(crate) async fn pass_note(&self, submitter: &Submitter, note: &Event) -> bool {
        let roster = self.steward.roster.borrow().clone();
        let lead = roster.holder(&None).filter(|lead| **lead != self.steward.id());
        let Some(address) = lead.and_then(|lead| roster.address_of(lead)) else { return false };
        let Ok(request) = wire::write_note(submitter, note) else { return false };
        link::call_briefly(&self.steward.pipeline.shared, address, request)
            .await
            .is_ok_and(|answer| answer == wire::RECORDED)
    }

    /// Blocks until what is queued is answered, and the logs are handed over.
    pub(crate) fn leave(&self) {
        self.parcels.write().take();
        if let Some(thread) = self.thread.lock().take() {
            // A panic has already halted the instance.
            let _ = thread.join();
        }
    }
}

impl Instance {
    /// The most bytes that a [`MemberLink`] is given to carry.
    pub const MAX_FORWARDED_BYTES: usize = 8 << 20;

    /// Whether other processes may use its store at the same time. It is then a [`Member`].
    pub fn is_shared(&self) -> bool {
        self.shared().is_shared()
    }

    /// Whether this process writes the instance's own log. Work that only one member should do goes by this.
    pub fn leads(&self) -> bool {
        self.shared().own().is_held() && self.shared().store_answers().is_ok()
    }

    /// Offers to write a share of the logs, or with `None` hands them to other servers.
    pub fn offer(&self, offer: Option<Offer>) {
        self.membership().into_iter().for_each(|membership| membership.steward.offer(offer.clone()));
    }

    /// The processes that use a shared store, this one included. One that died is listed until its lease ends.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let Some(membership) = self.membership() else { return Ok(Vec::new()) };
        Ok(Roster::read(self.shared()).await?.0.describe(&membership.steward.id()))
    }

    /// Takes in what other members have committed to a tenant's log, or with `None` to any. Every query does that by
    /// itself, but for those that don't wait: [`Instance::tenants`], [`Instance::checkpoint`] and [`Instance::heads`].
    pub async fn refresh(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        self.shared().refresh(tenant).await
    }

    /// Whether this token from a [`MemberLink`] was made lately, with the instance's own key.
    pub fn is_member(&self, token: &str) -> bool {
        let key = self.key();
        self.is_shared() && Credential::parse(token).and_then(|one| one.verify(&key, key.name(), self.now())).is_some()
    }

    /// Decides what a member forwarded, as far as this process writes its logs, and returns the answer for it.
    pub async fn decide_forwarded(&self, request: &[u8]) -> Result<Vec<u8>, Error> {
        let membership = self.membership().ok_or_else(|| Error::Invalid("this store isn't shared".to_owned()))?;
        match wire::read_request(request)? {
            Request::Deliveries(load) => wire::write_answer(router::attempt(&membership.steward.pipeline, load).await?),
            Request::Note(submitter, note) => self.note_own(submitter, note).await.map(|()| wire::RECORDED.to_vec()),
            Request::Probe => Ok(membership.steward.id().into_bytes()),
        }
    }

    /// Waits until this process has its share of the logs, and applies the configured trust.
    pub(crate) async fn join(&self, membership: &Membership) -> Result<(), Error> {
        while !membership.steward.is_in_place() {
            self.shared().running()?;
            tokio::time::sleep(POLL / 10).await;
        }
        if self.shared().own().log.size() == 0 {
            self.borrow(&Logs::Own).await?;
        }
        #[cfg(feature = "a2a")]
        self.keep_custody().await?;
        match self.config().trust.clone() {
            Some(file) => self.load_trust(&Submitter::INSTANCE, file, None).await.map(drop),
            None => Ok(()),
        }
    }

    /// Waits until every member goes by the trust on record.
    pub(crate) async fn trust_settled(&self) -> Result<(), Error> {
        let Some(membership) = self.membership() else { return Ok(()) };
        membership.steward.hurry();
        let what =
            "the change is recorded, but a server has yet to take it up, or a retention run has to be started again";
        self.patiently(what, || self.shared().settled_revision()).await.map(drop)
    }

    /// Repeats `attempt` until it has a result. `trouble` is what to say if that takes too long.
    pub(crate) async fn patiently<T, F: Future<Output = Result<Option<T>, Error>>>(
        &self,
        trouble: &str,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error> {
        let started = Instant::now();
        while started.elapsed() < self.config().lease * PATIENCE {
            if let Some(result) = attempt().await? {
                return Ok(result);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Error::Unavailable(trouble.to_owned()))
    }
}

impl Shared {
    /// The revision of the trust on record, if every log has taken it up.
    pub(crate) async fn settled_revision(&self) -> Result<Option<u64>, Error> {
        self.refresh_log(None).await?;
        let own = self.own();
        let revision = own.trust_revision(own.log.size()).await?;
        Ok((!own.is_unsettled().await?).then_some(revision))
    }
}

pub(crate) async fn has_members(storage: &Storage) -> Result<bool, Error> {
    Ok(storage.store.is_shared() && !storage.state.scan(roster::MEMBERS.as_bytes()).await?.is_empty())
}
