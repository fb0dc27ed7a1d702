//! A trail's state, and the ways in which it changes.

use foldhash::HashMap;
use hopseal_core::{
    AgentId, Branch, Checked, Claims, Decision, Delivery, ForgeryRate, Hash, Reason, Timestamp, TrailId, Trust,
    Verdict, Vetted,
};

use crate::entitlement::{Entitlements, Slot};
use crate::entry::{Arrival, Entry};
use crate::membership::{Membership, Placed};
use crate::quarantine::{Held, Quarantine};
use crate::{Changes, Dismissal, Outcome, Step, StepError, table};

/// Everything that is known of one trail.
#[derive(Clone, Debug)]
pub struct Trail {
    pub(crate) id: TrailId,
    pub(crate) entries: Vec<Entry>,
    pub(crate) members: Membership,
    pub(crate) entitlements: Entitlements,
    pub(crate) quarantine: Quarantine,
    /// The latest entry of each delivery that wasn't placed on arrival. The membership set knows the others.
    pub(crate) unplaced: HashMap<(Branch, Hash), Arrival>,
    /// The number of each skipped rejection that was recalled.
    pub(crate) recalled: HashMap<(Branch, Hash), u64>,
    pub(crate) has_skipped: bool,
    pub(crate) is_lean: bool,
    pub(crate) steps: u64,
    pub(crate) footprint: usize,
    pub(crate) weight: usize,
}

/// What became of the latest copy of a delivery that wasn't placed on arrival.
struct Earlier {
    number: u64,
    verdict: Verdict,
    is_dropped: bool,
}

/// How a held delivery is checked against a new trust file.
enum Recheck {
    /// Its signature has to be verified from its bytes.
    Needed(Delivery),
    /// The result follows from an earlier check. `None` means that the signature is invalid.
    Done(Option<Vetted>),
}

/// The memory that hash tables and spare capacity add to each item that a trail stores.
const BOOKKEEPING: usize = 128;

impl Trail {
    /// A trail of which nothing is known yet.
    pub fn new(id: TrailId) -> Self {
        Self {
            id,
            entries: Vec::new(),
            members: Membership::default(),
            entitlements: Entitlements::default(),
            quarantine: Quarantine::default(),
            unplaced: HashMap::default(),
            recalled: HashMap::default(),
            has_skipped: false,
            is_lean: false,
            steps: 0,
            weight: 0,
            footprint: 2 * size_of::<Self>(),
        }
    }

    /// Which trail this is.
    pub fn id(&self) -> &TrailId {
        &self.id
    }

    /// How many steps it has taken, which is the number of its next one.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    /// Roughly the memory that its whole [view](Self::view) and its hops would take.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// The decision that stands for the delivery with this number.
    pub fn decision(&self, number: u64) -> Option<Decision> {
        Some(self.entries[self.arrival_of(number)?].decision)
    }

    /// Whether any hop is placed in it.
    pub fn has_placed(&self) -> bool {
        self.members.iter().next().is_some()
    }

    /// Whether it expects nothing more: no delivery is held, and every slot is filled.
    pub fn is_finished(&self) -> bool {
        self.quarantine.held.is_empty()
            && self.members.iter().rev().flat_map(|placed| &placed.slots).all(|slot| slot.filled)
    }

    /// The author of each delivery that counts as held, in order of arrival.
    pub fn held_authors(&self) -> impl Iterator<Item = &AgentId> {
        self.quarantine.held.keys().map(|arrival| &self.entries[*arrival].author)
    }

    /// Decides a delivery of this trail, and then every held delivery that this could move.
    ///
    /// `trust` is the one that it was checked against. A repeat changes nothing.
    pub fn admit(&mut self, checked: Checked, first_seen: Timestamp, trust: &Trust, changes: &mut Changes) -> Outcome {
        debug_assert_eq!(checked.delivery().hop().trail(), self.id);
        let (vetted, delivery) = checked.into_parts();
        let decision = table::decide(self, &vetted);
        // Use the trust file's copy of the id if there is one, so that entries share one allocation.
        let author = vetted.author().map_or(delivery.hop().author(), |author| author.id());
        let entry = Entry::new(self.steps, &delivery, author, decision, first_seen);
        if let Some(number) = self.repeated(&entry) {
            return self.outcome(&Entry { number, ..entry }, Some(delivery.hop()));
        }
        let arrival = self.arrive(entry, Held::Vetted(vetted));
        let outcome = self.outcome(&self.entries[arrival], Some(delivery.hop()));
        self.record(Step::Delivered { delivery, decision, first_seen }, changes);
        self.settle(trust, changes);
        outcome
    }

    /// Whether [`Trail::admit`] would find nothing new in this delivery.
    pub fn is_repeat(&self, checked: &Checked) -> bool {
        let (vetted, delivery) = checked.clone().into_parts();
        let decision = table::decide(self, &vetted);
        let entry = Entry::new(0, &delivery, delivery.hop().author(), decision, Timestamp::default());
        self.repeated(&entry).is_some()
    }

    /// Whether this delivery came before, and left quarantine with its signature never checked.
    pub fn has_dropped(&self, delivery: &Delivery) -> bool {
        self.earlier(delivery.branch(), delivery.hop().fingerprint()).is_some_and(|earlier| earlier.is_dropped)
    }

    /// Decides again the held deliveries whose authors' entries in the trust file have changed.
    pub fn reconsider(&mut self, trust: &Trust, changes: &mut Changes) {
        self.check_again(trust, true, changes);
        self.settle(trust, changes);
    }

    /// Takes off the quarantine list what was first seen before `cutoff`.
    pub fn expire(&mut self, cutoff: Timestamp, changes: &mut Changes) {
        let due = |arrival: &Arrival| {
            self.entries[*arrival].dismissed.is_none() && self.entries[*arrival].first_seen < cutoff
        };
        for arrival in self.quarantine.held.keys().copied().filter(due).collect::<Vec<_>>() {
            let step = self.take_off_list(arrival, Dismissal::Expired);
            self.record(step, changes);
        }
    }

    /// Takes the delivery with this number off the quarantine list. Nothing can force an accept.
    pub fn dismiss(&mut self, number: u64, how: Dismissal, changes: &mut Changes) -> Result<(), StepError> {
        let arrival = self.held_arrival(number)?;
        if self.entries[arrival].dismissed.is_some() {
            return Err(StepError::NotHeld(number));
        }
        let step = self.take_off_list(arrival, how);
        self.record(step, changes);
        Ok(())
    }

    /// Repeats a step from our own log, taking its decision as given. Evidence from anywhere else goes through
    /// [`Trail::admit`].
    ///
    /// Before a step that checks the signature of a delivery that it [`lacks`](Self::lacks), supply that delivery.
    pub fn restore(&mut self, number: u64, step: &Step) -> Result<(), StepError> {
        if number != self.steps {
            return Err(StepError::OutOfOrder { expected: self.steps, found: number });
        }
        let (arrival, decision) = match step {
            Step::Delivered { delivery, decision, first_seen } => {
                let entry = Entry::new(number, delivery, delivery.hop().author(), *decision, *first_seen);
                (self.arrive(entry, Held::Restored(delivery.clone())), Some(decision))
            }
            Step::Redecided { of, decision } => {
                let arrival = self.held_arrival(*of)?;
                if decision.signature_checked && self.lacks(*of) {
                    return Err(StepError::NotSupplied(*of));
                }
                self.redecide(arrival, *decision);
                (arrival, Some(decision))
            }
            Step::Dismissed { of, how, .. } => {
                let arrival = self.held_arrival(*of)?;
                self.take_off_list(arrival, *how);
                (arrival, None)
            }
        };
        if decision.is_some_and(|decision| decision.places()) && !self.members.contains(&self.entries[arrival].hash) {
            return Err(StepError::NoSlot);
        }
        self.quarantine.woken.clear();
        self.steps += 1;
        Ok(())
    }

    pub(crate) fn placed_entry(&self, hash: &Hash) -> Option<&Entry> {
        self.members.get(hash).map(|placed| &self.entries[placed.arrival])
    }

    /// The branch of a placed hop, and the slots that follow it.
    pub(crate) fn slots_after(&self, hash: &Hash) -> Option<(&Branch, &[Slot])> {
        self.members.get(hash).map(|placed| (&self.entries[placed.arrival].branch, &placed.slots[..]))
    }

    /// The slot that a delivery fills, or would fill.
    pub(crate) fn slot_of(&self, entry: &Entry) -> Option<&Slot> {
        let (home, slots) = self.slots_after(&entry.prev?)?;
        Some(&slots[Slot::position(slots, home, &entry.branch)?])
    }

    pub(crate) fn held_claims(&self, arrival: Arrival) -> Option<&Claims> {
        Some(self.quarantine.held.get(&arrival)?.claims()?)
    }

    pub(crate) fn arrival_of(&self, number: u64) -> Option<Arrival> {
        self.entries.binary_search_by_key(&number, |entry| entry.number).ok()
    }

    fn earlier(&self, branch: &Branch, fingerprint: Hash) -> Option<Earlier> {
        let key = (branch.clone(), fingerprint);
        let entry = self.unplaced.get(&key).map(|arrival| &self.entries[*arrival]);
        match self.recalled.get(&key) {
            Some(&number) if entry.is_none_or(|entry| entry.number < number) => {
                Some(Earlier { number, verdict: Verdict::Reject, is_dropped: false })
            }
            _ => entry.map(|entry| Earlier {
                number: entry.number,
                verdict: entry.decision.verdict(),
                is_dropped: entry.is_dropped(),
            }),
        }
    }

    /// The number of an earlier delivery, if `entry` only repeats it.
    fn repeated(&self, entry: &Entry) -> Option<u64> {
        if let Some(Reason::Duplicate | Reason::Fork) = entry.decision.reason
            && let Some(original) = self.placed_entry(&entry.hash)
        {
            return Some(original.number);
        }
        let earlier = self.earlier(&entry.branch, entry.fingerprint)?;
        (earlier.verdict == entry.decision.verdict() && !earlier.is_dropped).then_some(earlier.number)
    }

    /// Decides the woken deliveries again in order of arrival, in repeated passes, until no decision changes.
    fn settle(&mut self, trust: &Trust, changes: &mut Changes) {
        let mut cursor = 0;
        loop {
            let woken = &mut self.quarantine.woken;
            let Some(arrival) = woken.range(cursor..).next().or(woken.first()).copied() else { return };
            woken.remove(&arrival);
            cursor = arrival + 1;

            if let Some(Held::Restored(_)) = self.quarantine.held.get(&arrival) {
                self.check_again(trust, false, changes);
            }
            let decision = match self.quarantine.held.get(&arrival) {
                Some(Held::Vetted(vetted)) => table::decide(self, vetted),
                Some(Held::Unloaded) => table::decide_unloaded(self, &self.entries[arrival]),
                Some(Held::Restored(_)) | None => continue,
            };
            if decision != self.entries[arrival].decision {
                self.report_redecision(arrival, decision, changes);
            }
        }
    }

    /// Checks, in one batch, the signature of every held delivery that wasn't checked under `trust`. Row 2 rejects
    /// those that are invalid. With `wakes`, the others are woken to be decided again.
    fn check_again(&mut self, trust: &Trust, wakes: bool, changes: &mut Changes) {
        let mut stale = Vec::new();
        for (arrival, held) in &self.quarantine.held {
            let recheck = match held {
                Held::Restored(delivery) => Recheck::Needed(delivery.clone()),
                Held::Unloaded => continue,
                Held::Vetted(vetted) if vetted.is_current(trust) => continue,
                Held::Vetted(vetted) => match vetted.delivery() {
                    Some(delivery) => Recheck::Needed(delivery),
                    None => Recheck::Done(vetted.under(trust)),
                },
            };
            stale.push((*arrival, recheck));
        }
        let to_check = stale.iter().filter_map(|(_, recheck)| match recheck {
            Recheck::Needed(delivery) => Some(delivery.clone()),
            Recheck::Done(_) => None,
        });
        let mut checked = trust.check_all(to_check, ForgeryRate::default()).into_iter();
        for (arrival, recheck) in stale {
            let vetted = match recheck {
                Recheck::Needed(_) => checked.next().and_then(Result::ok).map(|checked| checked.into_parts().0),
                Recheck::Done(vetted) => vetted,
            };
            let Some((vetted, held)) = vetted.zip(self.quarantine.held.get_mut(&arrival)) else {
                self.report_redecision(
                    arrival,
                    Decision { reason: Some(Reason::BadSignature), signature_checked: false },
                    changes,
                );
                continue;
            };
            let before = std::mem::replace(held, Held::Vetted(vetted));
            self.footprint = self.footprint + held.footprint() - before.footprint();
            if wakes {
                self.quarantine.woken.insert(arrival);
            }
        }
    }

    fn report_redecision(&mut self, arrival: Arrival, decision: Decision, changes: &mut Changes) {
        let Some(held) = self.quarantine.held.get(&arrival) else { return };
        let hop = held.claims().cloned();
        self.redecide(arrival, decision);
        changes.redecided.push(self.outcome(&self.entries[arrival], hop.as_deref()));
        self.record(Step::Redecided { of: self.entries[arrival].number, decision }, changes);
    }

    fn record(&mut self, step: Step, changes: &mut Changes) {
        changes.steps.push((self.steps, step));
        self.steps += 1;
    }

    pub(crate) fn arrive(&mut self, entry: Entry, held: Held) -> Arrival {
        let arrival = self.entries.len();
        self.footprint += entry.footprint() + BOOKKEEPING;
        self.weight += entry.weight as usize;
        if !entry.decision.places() {
            self.unplaced.insert((entry.branch.clone(), entry.fingerprint), arrival);
            self.footprint += BOOKKEEPING;
        }
        let decision = entry.decision;
        self.entries.push(entry);
        if decision.verdict() == Verdict::Quarantine {
            self.hold(arrival, if self.is_lean && !decision.signature_checked { Held::Unloaded } else { held });
        } else if let Some(hop) = held.claims().filter(|_| decision.places()) {
            self.place(arrival, hop);
        }
        arrival
    }

    pub(crate) fn hold(&mut self, arrival: Arrival, held: Held) {
        self.footprint += held.footprint();
        self.quarantine.hold(arrival, &self.entries[arrival], held, |hash| self.members.contains(hash));
        self.quarantine.claim(arrival, &self.entries[arrival]);
    }

    fn redecide(&mut self, arrival: Arrival, decision: Decision) {
        let hop = self.quarantine.held.get(&arrival).and_then(Held::claims).cloned();
        let entry = &mut self.entries[arrival];
        if let Some(hop) = hop.as_ref().filter(|_| decision.signature_checked) {
            self.footprint -= entry.footprint();
            entry.kid = hop.kid().clone();
            self.footprint += entry.footprint();
        }
        self.quarantine.withdraw_claim(arrival, entry);
        entry.decision = decision;
        entry.ever_checked |= decision.signature_checked;
        self.quarantine.claim(arrival, entry);
        if decision.verdict() != Verdict::Quarantine {
            entry.dismissed = None;
            self.release(arrival);
        }
        if let Some(hop) = hop.filter(|_| decision.places()) {
            self.place(arrival, &hop);
        }
    }

    fn take_off_list(&mut self, arrival: Arrival, how: Dismissal) -> Step {
        let entry = &mut self.entries[arrival];
        entry.dismissed = Some(how);
        let of = entry.number;
        let counts = entry.ever_checked;
        if !counts {
            self.release(arrival);
        }
        Step::Dismissed { of, how, counts }
    }

    fn release(&mut self, arrival: Arrival) {
        self.footprint -= self.quarantine.held.remove(&arrival).as_ref().map_or(0, Held::footprint);
        if self.quarantine.held.is_empty() {
            self.quarantine = Quarantine::default();
        }
    }

    fn place(&mut self, arrival: Arrival, hop: &Claims) {
        let entry = &self.entries[arrival];
        // A second copy of a fork's arm gets the reason `fork` again, but is placed only once.
        if self.members.contains(&entry.hash) {
            return;
        }
        let slots = if let Some(prev) = entry.prev {
            let Some(Placed { arrival: before, slots, .. }) = self.members.get_mut(&prev) else { return };
            let Some(at) = Slot::position(slots, &self.entries[*before].branch, &entry.branch) else { return };
            let slot = &mut slots[at];
            if !slot.filled {
                slot.filled = true;
                self.quarantine.slots_changed(&prev);
            }
            slot.successors(hop)
        } else {
            let main = Slot::of_root(hop);
            self.entitlements.grant_main(&main, arrival);
            main.successors(hop)
        };
        self.footprint += size_of_val(&*slots) + self.entitlements.grant(&entry.branch, &slots, arrival);
        self.members.insert(entry.hash, Placed { arrival, closes: hop.closes(), slots });
        self.quarantine.hop_placed(entry);
    }

    fn held_arrival(&self, number: u64) -> Result<Arrival, StepError> {
        self.arrival_of(number)
            .filter(|arrival| self.quarantine.held.contains_key(arrival))
            .ok_or(StepError::NotHeld(number))
    }
}
