//! Taking each delivery to the process that writes its log, in order, and trying again while logs change hands.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use hopseal_core::{Submitter, Tenants};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::coordinator::Coordinator;
use super::roster::MemberId;
use super::{TIMEOUT_LEASES, link, wire};
use crate::error::Error;
use crate::logs::LogName;
use crate::submission::input::Input;
use crate::submission::receipt::Receipt;
use crate::write::intake::{Answer, Reply};
use crate::write::pipeline::{Awaited, CHUNK_BYTES, Pipeline, chunks};

/// How long a member is left alone after it couldn't decide all that it was sent.
const PAUSE: Duration = Duration::from_millis(50);

/// A chunk of one submission.
pub(super) struct RoutedChunk {
    pub(super) submitter: Submitter,
    pub(super) inputs: Vec<Input>,
    /// `None` if this process couldn't take it just then.
    pub(super) first_try: Option<Awaited<Answer>>,
    pub(super) reply: Reply,
}

/// Inputs in order, in runs by submitter.
pub(super) type ForwardBatch = Vec<(Submitter, Vec<Input>)>;

/// A receipt, or the log whose writer can give one.
pub(super) type Forwarded = Result<Receipt, LogName>;

/// Where an input has to go.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Destination {
    /// Not known yet. This process tries it, and so finds out.
    Here,
    To(LogName),
}

/// An input, by the number of its chunk and its position there.
type InputId = (u64, usize);

/// A chunk that still lacks receipts.
struct Unanswered {
    chunk: RoutedChunk,
    receipts: Vec<Option<Receipt>>,
    missing: usize,
    since: Instant,
}

struct Call {
    member: MemberId,
    slots: Vec<(Destination, InputId)>,
    attempts: Result<Vec<Forwarded>, Error>,
}

pub(super) struct Router {
    coordinator: Arc<Coordinator>,
    unanswered: BTreeMap<u64, Unanswered>,
    next_number: u64,
    waiting: BTreeMap<Destination, VecDeque<InputId>>,
    /// One call at a time to each member keeps the order, and what gathers meanwhile shares the next.
    busy: HashSet<MemberId>,
    calls: FuturesUnordered<BoxFuture<'static, Call>>,
    last_failure: Option<(Instant, String)>,
}

impl Router {
    pub(super) fn new(coordinator: Arc<Coordinator>) -> Self {
        Self {
            coordinator,
            unanswered: BTreeMap::new(),
            next_number: 0,
            waiting: BTreeMap::new(),
            busy: HashSet::default(),
            calls: FuturesUnordered::new(),
            last_failure: None,
        }
    }

    /// Ends once `incoming` has, and everything is answered.
    pub(super) async fn run(mut self, mut incoming: mpsc::UnboundedReceiver<RoutedChunk>) {
        let mut first_tries = FuturesOrdered::new();
        loop {
            tokio::select! {
                Some(mut chunk) = incoming.recv() => first_tries.push_back(async {
                    let answer = async { chunk.first_try.take()?.await.ok()?.ok() }.await;
                    (chunk, answer)
                }),
                Some((chunk, answer)) = first_tries.next() => self.admit(chunk, answer),
                Some(call) = self.calls.next() => self.finish_call(call),
                () = sleep(PAUSE), if !self.unanswered.is_empty() => {}
                else => return,
            }
            if incoming.is_closed() && self.coordinator.pipeline.shared.store_answers().is_err() {
                // The instance is closing, and won't wait for the database. Dropping the replies tells the callers.
                return;
            }
            self.time_out_old_chunks();
            self.dispatch();
        }
    }

    fn admit(&mut self, chunk: RoutedChunk, answer: Option<Answer>) {
        let number = self.next_number;
        let count = chunk.inputs.len();
        let attempts: Vec<_> = match answer {
            Some(answer) if answer.elsewhere.is_empty() => return chunk.reply.send(Ok(answer)),
            Some(answer) => attempts_in(answer).map(|attempt| attempt.map_err(Destination::To)).collect(),
            None => (0..count).map(|_| Err(Destination::Here)).collect(),
        };
        let mut receipts = Vec::with_capacity(count);
        for (at, attempt) in attempts.into_iter().enumerate() {
            match attempt {
                Ok(receipt) => receipts.push(Some(receipt)),
                Err(destination) => {
                    self.waiting.entry(destination).or_default().push_back((number, at));
                    receipts.push(None);
                }
            }
        }
        let missing = receipts.iter().filter(|receipt| receipt.is_none()).count();
        self.unanswered.insert(number, Unanswered { chunk, receipts, missing, since: Instant::now() });
        self.next_number += 1;
    }

    fn finish_call(&mut self, Call { member, slots, attempts }: Call) {
        self.busy.remove(&member);
        let mut attempts = match attempts {
            Ok(attempts) => attempts,
            Err(error) => {
                self.last_failure = Some((Instant::now(), error.cause()));
                Vec::new()
            }
        };
        // Backwards, so that what is left goes back to the front in order.
        for (destination, slot) in slots.into_iter().rev() {
            match attempts.pop().map_or(Err(destination), |attempt| attempt.map_err(Destination::To)) {
                Ok(receipt) => self.fill(slot, receipt),
                Err(destination) => self.waiting.entry(destination).or_default().push_front(slot),
            }
        }
    }

    fn fill(&mut self, (number, at): InputId, receipt: Receipt) {
        let Some(unanswered) = self.unanswered.get_mut(&number) else { return };
        unanswered.receipts[at] = Some(receipt);
        unanswered.missing -= 1;
        if unanswered.missing == 0
            && let Some(Unanswered { chunk, receipts, .. }) = self.unanswered.remove(&number)
        {
            chunk.reply.send(Ok(Answer { receipts: receipts.into_iter().flatten().collect(), elsewhere: Vec::new() }));
        }
    }

    fn time_out_old_chunks(&mut self) {
        let shared = &self.coordinator.pipeline.shared;
        let timeout = shared.config.lease * TIMEOUT_LEASES;
        let before = self.unanswered.len();
        while let Some(oldest) = self.unanswered.first_entry().filter(|oldest| oldest.get().since.elapsed() > timeout) {
            let failure = self.last_failure.as_ref().filter(|(at, _)| at.elapsed() < shared.config.lease);
            let cause = failure.map_or("another process has the log, and takes no deliveries", |(_, cause)| cause);
            oldest.remove().chunk.reply.send(shared.running().and(Err(Error::Unavailable(cause.to_owned()))));
        }
        if self.unanswered.len() < before {
            for slots in self.waiting.values_mut() {
                slots.retain(|(number, _)| self.unanswered.contains_key(number));
            }
        }
    }

    /// Sends each idle member what waits for its logs.
    fn dispatch(&mut self) {
        self.waiting.retain(|_, slots| !slots.is_empty());
        if self.waiting.is_empty() {
            return;
        }
        let roster = self.coordinator.roster.borrow().clone();
        let me = self.coordinator.id();
        let mut destinations: HashMap<&MemberId, Vec<Destination>> = HashMap::default();
        for destination in self.waiting.keys() {
            let member = match destination {
                Destination::Here => Some(&me),
                Destination::To(log_name) => {
                    roster.writer(log_name).filter(|id| **id == me || roster.members[*id].offer.is_some())
                }
            };
            if let Some(member) = member.filter(|member| !self.busy.contains(*member)) {
                destinations.entry(member).or_default().push(destination.clone());
            }
        }
        for (member, destinations) in destinations {
            let (slots, batch) = self.pack(destinations);
            let address = roster.address_of(member).filter(|_| *member != me).map(str::to_owned);
            self.busy.insert(member.clone());
            self.calls.push(call(self.coordinator.clone(), (member.clone(), address), slots, batch).boxed());
        }
    }

    /// Takes one call's worth of what waits for these ways, oldest first.
    fn pack(&mut self, destinations: Vec<Destination>) -> (Vec<(Destination, InputId)>, ForwardBatch) {
        let mut slots = Vec::new();
        for destination in destinations {
            slots.extend(
                self.waiting.remove(&destination).into_iter().flatten().map(|slot| (destination.clone(), slot)),
            );
        }
        slots.retain(|(_, (number, _))| self.unanswered.contains_key(number));
        slots.sort_unstable_by_key(|(_, slot)| *slot);
        let mut batch = ForwardBatch::new();
        let mut weight = 0;
        let mut taken = 0;
        let nowhere = Arc::new(Tenants::from_iter([]));
        for (destination, (number, at)) in slots.iter() {
            if weight >= CHUNK_BYTES {
                break;
            }
            let RoutedChunk { submitter, inputs, .. } = &self.unanswered[number].chunk;
            // Only a refused input is addressed to the instance's own log. Confining it makes the leader refuse it too.
            let input = inputs[*at].clone();
            let input = if *destination == Destination::To(None) { input.confined_to(&nowhere) } else { input };
            weight += input.weight();
            taken += 1;
            match batch.last_mut().filter(|(last, _)| last == submitter) {
                Some((_, run)) => run.push(input),
                None => batch.push((submitter.clone(), vec![input])),
            }
        }
        for (destination, slot) in slots.split_off(taken) {
            self.waiting.entry(destination).or_default().push_back(slot);
        }
        (slots, batch)
    }
}

/// Tries these inputs in this process, once.
pub(super) async fn attempt(pipeline: &Pipeline, batch: ForwardBatch) -> Result<Vec<Forwarded>, Error> {
    let mut awaited = Vec::new();
    let mut attempts = Vec::new();
    for (submitter, inputs) in batch {
        for items in chunks(inputs) {
            awaited.push(pipeline.submit(&submitter, items).await?);
        }
    }
    for answer in awaited {
        attempts.extend(attempts_in(answer.await.map_err(|_| Error::Closed)??));
    }
    Ok(attempts)
}

fn attempts_in(Answer { receipts, elsewhere }: Answer) -> impl Iterator<Item = Forwarded> {
    let mut receipts = receipts.into_iter();
    let mut elsewhere = elsewhere.into_iter().peekable();
    (0..).map_while(move |at| match elsewhere.next_if(|(other, _)| *other == at) {
        Some((_, log_name)) => Some(Err(log_name)),
        None => receipts.next().map(Ok),
    })
}

/// Without an address, the member is this process.
async fn call(
    coordinator: Arc<Coordinator>,
    (member, address): (MemberId, Option<String>),
    slots: Vec<(Destination, InputId)>,
    batch: ForwardBatch,
) -> Call {
    let mut roster = coordinator.roster.subscribe();
    let attempts = match &address {
        None => attempt(&coordinator.pipeline, batch).await,
        // Stop waiting once the member is evicted. A frozen one might never answer.
        Some(address) => tokio::select! {
            attempts = forward(&coordinator.pipeline, address, batch) => attempts,
            _ = roster.wait_for(|roster| !roster.members.contains_key(&member)).map(drop) => Ok(Vec::new()),
        },
    };
    if !attempts.as_ref().is_ok_and(|attempts| attempts.iter().all(Result::is_ok)) {
        sleep(PAUSE).await;
    }
    Call { member, slots, attempts }
}

async fn forward(pipeline: &Pipeline, address: &str, batch: ForwardBatch) -> Result<Vec<Forwarded>, Error> {
    let answer = link::call(&pipeline.shared, address, wire::write_request(&batch)?).await?;
    wire::read_answer(&answer, &batch)
        .ok_or_else(|| link::failed(address, "its answer can't be read; run one release on every server"))
}
