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

use super::roster::Id;
use super::steward::Steward;
use super::{PATIENCE, Seat, link, wire};
use crate::intake::{Answer, Reply};
use crate::pipeline::{Awaited, CHUNK_BYTES, Pipeline};
use crate::{Error, Input, Receipt};

/// How long a member is left alone after it couldn't decide all that it was sent.
const PAUSE: Duration = Duration::from_millis(50);

/// A chunk of one submission.
pub(super) struct Parcel {
    pub(super) submitter: Submitter,
    pub(super) inputs: Vec<Input>,
    /// `None` if this process couldn't take it just then.
    pub(super) first_try: Option<Awaited<Answer>>,
    pub(super) reply: Reply,
}

/// Inputs in order, in runs by submitter.
pub(super) type Load = Vec<(Submitter, Vec<Input>)>;

/// A receipt, or the log whose writer can give one.
pub(super) type Attempt = Result<Receipt, Seat>;

/// Where an input has to go.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    /// Through this process, to find out.
    Here,
    To(Seat),
}

/// An input, by its parcel's number and its position there.
type Slot = (u64, usize);

/// A parcel that lacks receipts.
struct Open {
    parcel: Parcel,
    receipts: Vec<Option<Receipt>>,
    missing: usize,
    since: Instant,
}

struct Call {
    member: Id,
    slots: Vec<(Way, Slot)>,
    attempts: Result<Vec<Attempt>, Error>,
}

pub(super) struct Router {
    steward: Arc<Steward>,
    open: BTreeMap<u64, Open>,
    numbered: u64,
    waiting: BTreeMap<Way, VecDeque<Slot>>,
    /// One call at a time to each member keeps the order, and what gathers meanwhile shares the next.
    busy: HashSet<Id>,
    calls: FuturesUnordered<BoxFuture<'static, Call>>,
    last_failure: Option<(Instant, String)>,
}

impl Router {
    pub(super) fn new(steward: Arc<Steward>) -> Self {
        let (open, waiting, busy, calls) = Default::default();
        Self { steward, open, numbered: 0, waiting, busy, calls, last_failure: None }
    }

    /// Ends once `incoming` has, and everything is answered.
    pub(super) async fn run(mut self, mut incoming: mpsc::UnboundedReceiver<Parcel>) {
        let mut first_tries = FuturesOrdered::new();
        loop {
            tokio::select! {
                Some(mut parcel) = incoming.recv() => first_tries.push_back(async {
                    let answer = async { parcel.first_try.take()?.await.ok()?.ok() }.await;
                    (parcel, answer)
                }),
                Some((parcel, answer)) = first_tries.next() => self.admit(parcel, answer),
                Some(call) = self.calls.next() => self.settle(call),
                () = sleep(PAUSE), if !self.open.is_empty() => {}
                else => return,
            }
            if incoming.is_closed() && self.steward.pipeline.shared.store_answers().is_err() {
                // The instance is closing, and won't wait for the database. Dropping the replies tells the callers.
                return;
            }
            self.give_up_on_old();
            self.dispatch();
        }
    }

    fn admit(&mut self, parcel: Parcel, answer: Option<Answer>) {
        let (number, count) = (self.numbered, parcel.inputs.len());
        let attempts: Vec<_> = match answer {
            Some(answer) if answer.elsewhere.is_empty() => return parcel.reply.send(Ok(answer)),
            Some(answer) => attempts_in(answer).map(|attempt| attempt.map_err(Way::To)).collect(),
            None => (0..count).map(|_| Err(Way::Here)).collect(),
        };
        let mut wait = |at, way| self.waiting.entry(way).or_default().push_back((number, at));
        let receipts = attempts.into_iter().enumerate().map(|(at, attempt)| attempt.map_err(|way| wait(at, way)).ok());
        let receipts: Vec<_> = receipts.collect();
        let missing = receipts.iter().filter(|receipt| receipt.is_none()).count();
        self.open.insert(number, Open { parcel, receipts, missing, since: Instant::now() });
        self.numbered += 1;
    }

    fn settle(&mut self, Call { member, slots, attempts }: Call) {
        self.busy.remove(&member);
        let attempts = attempts.inspect_err(|error| self.last_failure = Some((Instant::now(), error.cause())));
        let mut attempts = attempts.unwrap_or_default();
        // Backwards, so that what is left goes back to the front in order.
        for (way, slot) in slots.into_iter().rev() {
            match attempts.pop().map_or(Err(way), |attempt| attempt.map_err(Way::To)) {
                Ok(receipt) => self.fill(slot, receipt),
                Err(way) => self.waiting.entry(way).or_default().push_front(slot),
            }
        }
    }

    fn fill(&mut self, (number, at): Slot, receipt: Receipt) {
        let Some(open) = self.open.get_mut(&number) else { return };
        open.receipts[at] = Some(receipt);
        open.missing -= 1;
        if open.missing == 0
            && let Some(Open { parcel, receipts, .. }) = self.open.remove(&number)
        {
            parcel.reply.send(Ok(Answer { receipts: receipts.into_iter().flatten().collect(), elsewhere: Vec::new() }));
        }
    }

    fn give_up_on_old(&mut self) {
        let shared = &self.steward.pipeline.shared;
        let (patience, before) = (shared.config.lease * PATIENCE, self.open.len());
        while let Some(oldest) = self.open.first_entry().filter(|oldest| oldest.get().since.elapsed() > patience) {
            let failure = self.last_failure.as_ref().filter(|(at, _)| at.elapsed() < shared.config.lease);
            let cause = failure.map_or("another process has the log, and takes no deliveries", |(_, cause)| cause);
            oldest.remove().parcel.reply.send(shared.running().and(Err(Error::Unavailable(cause.to_owned()))));
        }
        if self.open.len() < before {
            self.waiting.values_mut().for_each(|slots| slots.retain(|(number, _)| self.open.contains_key(number)));
        }
    }

    /// Sends each idle member what waits for its logs.
    fn dispatch(&mut self) {
        self.waiting.retain(|_, slots| !slots.is_empty());
        if self.waiting.is_empty() {
            return;
        }
        let (roster, me) = (self.steward.roster.borrow().clone(), self.steward.id());
        let mut ways: HashMap<&Id, Vec<Way>> = HashMap::default();
        for way in self.waiting.keys() {
            let member = match way {
                Way::Here => Some(&me),
                Way::To(seat) => roster.holder(seat).filter(|id| **id == me || roster.members[*id].offer.is_some()),
            };
            if let Some(member) = member.filter(|member| !self.busy.contains(*member)) {
                ways.entry(member).or_default().push(way.clone());
            }
        }
        for (member, ways) in ways {
            let (slots, load) = self.pack(ways);
            let address = roster.address_of(member).filter(|_| *member != me).map(str::to_owned);
            self.busy.insert(member.clone());
            self.calls.push(call(self.steward.clone(), (member.clone(), address), slots, load).boxed());
        }
    }

    /// Takes one call's worth of what waits for these ways, oldest first.
    fn pack(&mut self, ways: Vec<Way>) -> (Vec<(Way, Slot)>, Load) {
        let mut slots = Vec::new();
        for way in ways {
            slots.extend(self.waiting.remove(&way).into_iter().flatten().map(|slot| (way.clone(), slot)));
        }
        slots.retain(|(_, (number, _))| self.open.contains_key(number));
        slots.sort_unstable_by_key(|(_, slot)| *slot);
        let (mut load, mut weight, mut taken) = (Load::new(), 0, 0);
        let nowhere = Arc::new(Tenants::from_iter([]));
        for (way, (number, at)) in slots.iter() {
            if weight >= CHUNK_BYTES {
                break;
            }
            let Parcel { submitter, inputs, .. } = &self.open[number].parcel;
            // Only a refusal goes to the instance's own log by name, and the lead must come to the same one.
            let input = inputs[*at].clone();
            let input = if *way == Way::To(None) { input.confined_to(&nowhere) } else { input };
            (weight, taken) = (weight + input.weight(), taken + 1);
            match load.last_mut().filter(|(last, _)| last == submitter) {
                Some((_, run)) => run.push(input),
                None => load.push((submitter.clone(), vec![input])),
            }
        }
        for (way, slot) in slots.split_off(taken) {
            self.waiting.entry(way).or_default().push_back(slot);
        }
        (slots, load)
    }
}

/// Tries these inputs in this process, once.
pub(super) async fn attempt(pipeline: &Pipeline, load: Load) -> Result<Vec<Attempt>, Error> {
    let (mut awaited, mut attempts) = (Vec::new(), Vec::new());
    for (submitter, inputs) in load {
        for items in crate::pipeline::chunks(inputs) {
            awaited.push(pipeline.pass(&submitter, items).await?);
        }
    }
    for answer in awaited {
        attempts.extend(attempts_in(answer.await.map_err(|_| Error::Closed)??));
    }
    Ok(attempts)
}

fn attempts_in(Answer { receipts, elsewhere }: Answer) -> impl Iterator<Item = Attempt> {
    let (mut receipts, mut elsewhere) = (receipts.into_iter(), elsewhere.into_iter().peekable());
    (0..).map_while(move |at| match elsewhere.next_if(|(other, _)| *other == at) {
        Some((_, seat)) => Some(Err(seat)),
        None => receipts.next().map(Ok),
    })
}

/// Without an address, the member is this process.
async fn call(
    steward: Arc<Steward>,
    (member, address): (Id, Option<String>),
    slots: Vec<(Way, Slot)>,
    load: Load,
) -> Call {
    let mut roster = steward.roster.subscribe();
    let attempts = match &address {
        None => attempt(&steward.pipeline, load).await,
        // One that is frozen would keep us waiting long after its logs have moved.
        Some(address) => tokio::select! {
            attempts = forward(&steward.pipeline, address, load) => attempts,
            _ = roster.wait_for(|roster| !roster.members.contains_key(&member)).map(drop) => Ok(Vec::new()),
        },
    };
    if !attempts.as_ref().is_ok_and(|attempts| attempts.iter().all(Result::is_ok)) {
        sleep(PAUSE).await;
    }
    Call { member, slots, attempts }
}

async fn forward(pipeline: &Pipeline, address: &str, load: Load) -> Result<Vec<Attempt>, Error> {
    let answer = link::call(&pipeline.shared, address, wire::write_request(&load)?).await?;
    wire::read_answer(&answer, &load)
        .ok_or_else(|| link::failed(address, "its answer can't be read; run one release on every server"))
}
