//! Several processes on one store. Each log has one writer, and the others follow it.
//!
//! Safety rests on the store alone: a claim fences the earlier writer, and an append names the length that it expects.
//! The roster only keeps processes from fencing each other for nothing, so it needs no consensus and no common clock.

mod coordinator;
mod link;
pub(crate) mod ownership;
mod roster;
mod router;
mod wire;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hopseal_api::instance::{Member, Offer};
use hopseal_core::{Event, Submitter};
use hopseal_store::Storage;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot};

use self::coordinator::Coordinator;
use self::roster::Roster;
use self::router::{RoutedChunk, Router};
use self::wire::Request;
use crate::error::Error;
use crate::shared::Shared;
use crate::submission::input::Input;
use crate::write::WriteScope;
use crate::write::intake::{Answer, Reply};
use crate::write::pipeline::{Awaited, InFlightBudget, Pipeline, spawn_async};

/// A wait for other members ends after this many leases.
const TIMEOUT_LEASES: u32 = 6;
const POLL: Duration = Duration::from_millis(20);

/// This process as one of several on a shared store.
pub(crate) struct Membership {
    coordinator: Arc<Coordinator>,
    /// Separate from the pipeline's budget. With one budget, two members that forward to each other could deadlock.
    budget: InFlightBudget,
    chunks: RwLock<Option<mpsc::UnboundedSender<RoutedChunk>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Membership {
    pub(crate) fn start(pipeline: &Arc<Pipeline>) -> Result<Self, Error> {
        let coordinator = Arc::new(Coordinator::new(pipeline.clone()));
        let (chunks, incoming) = mpsc::unbounded_channel();
        let member = coordinator.clone();
        let work = async move {
            tokio::select! {
                () = Router::new(member.clone()).run(incoming) => {}
                never = link::probe(&member) => match never {},
            }
        };
        let member = coordinator.clone();
        let run = async move { member.serve_until(work).await };
        let thread = Some(spawn_async("hopseal-member", &pipeline.shared, run)?).into();
        Ok(Self { coordinator, budget: InFlightBudget::new(), chunks: Some(chunks).into(), thread })
    }

    /// Tries a chunk here at once, and leaves to the router whatever that doesn't decide.
    pub(crate) async fn route(&self, submitter: &Submitter, inputs: Vec<Input>) -> Result<Awaited<Answer>, Error> {
        self.coordinator.pipeline.shared.not_halted()?;
        let (answer, awaited) = oneshot::channel();
        let reply = Reply { answer, _budget: self.budget.take(&inputs).await? };
        let first_try = self.coordinator.pipeline.submit(submitter, inputs.clone()).await.ok();
        let chunk = RoutedChunk { submitter: submitter.clone(), inputs, first_try, reply };
        self.chunks.read().as_ref().and_then(|chunks| chunks.send(chunk).ok()).ok_or(Error::Closed)?;
        Ok(awaited)
    }

    /// Asks the leader to record a note, so that its log needn't move here. Says whether that worked.
    pub(crate) async fn pass_note(&self, submitter: &Submitter, note: &Event) -> bool {
        let roster = self.coordinator.roster.borrow().clone();
        let leader = roster.writer(&None).filter(|leader| **leader != self.coordinator.id());
        let Some(address) = leader.and_then(|leader| roster.address_of(leader)) else { return false };
        let Ok(request) = wire::write_note(submitter, note) else { return false };
        link::call_with_timeout(&self.coordinator.pipeline.shared, address, request)
            .await
            .is_ok_and(|answer| answer == wire::RECORDED)
    }

    pub(crate) fn offer(&self, offer: Option<Offer>) {
        self.coordinator.offer(offer);
    }

    pub(crate) async fn members(&self) -> Result<Vec<Member>, Error> {
        let (roster, _) = Roster::read(self.shared()).await?;
        Ok(roster.describe(&self.coordinator.id()))
    }

    /// Answers another member's request. `record_note` adds a note to the instance's own log.
    pub(crate) async fn answer<F: Future<Output = Result<(), Error>>>(
        &self,
        request: &[u8],
        record_note: impl FnOnce(Submitter, Event) -> F,
    ) -> Result<Vec<u8>, Error> {
        match wire::read_request(request)? {
            Request::Deliveries(batch) => wire::write_answer(router::attempt(&self.coordinator.pipeline, batch).await?),
            Request::Note(submitter, note) => record_note(submitter, note).await.map(|()| wire::RECORDED.to_vec()),
            Request::Probe => Ok(self.coordinator.id().into_bytes()),
        }
    }

    /// Waits until this process is on the roster, and the store has its first record.
    pub(crate) async fn wait_until_joined(&self) -> Result<(), Error> {
        while !self.coordinator.has_joined() {
            self.shared().running()?;
            tokio::time::sleep(POLL / 10).await;
        }
        if self.shared().own_log().raw.size() == 0 {
            self.acquire(&WriteScope::Own).await?;
        }
        Ok(())
    }

    /// Waits until every member has applied the recorded trust.
    pub(crate) async fn wait_until_trust_settles(&self) -> Result<(), Error> {
        self.coordinator.wake();
        let message =
            "the change is recorded, but a server has yet to take it up, or a retention run has to be started again";
        poll_until(self.shared(), message, || self.shared().settled_revision()).await?;
        Ok(())
    }

    fn shared(&self) -> &Shared {
        &self.coordinator.pipeline.shared
    }

    /// Blocks until what is queued is answered, and the logs are handed over.
    pub(crate) fn leave(&self) {
        self.chunks.write().take();
        if let Some(thread) = self.thread.lock().take() {
            // A panic has already halted the instance.
            let _ = thread.join();
        }
    }
}

pub(crate) async fn has_members(storage: &Storage) -> Result<bool, Error> {
    Ok(storage.store.is_shared() && !storage.state.scan(roster::MEMBERS.as_bytes()).await?.is_empty())
}

/// Repeats `attempt` until it has a result. After a few leases it fails with `timeout_message`.
pub(crate) async fn poll_until<T, F: Future<Output = Result<Option<T>, Error>>>(
    shared: &Shared,
    timeout_message: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error> {
    let started = Instant::now();
    while started.elapsed() < shared.config.lease * TIMEOUT_LEASES {
        if let Some(result) = attempt().await? {
            return Ok(result);
        }
        tokio::time::sleep(POLL).await;
    }
    Err(Error::Unavailable(timeout_message.to_owned()))
}
