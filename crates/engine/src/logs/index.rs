//! What the index holds. It is a pure function of the records, so it can always be rebuilt.

use hopseal_core::{AgentId, Delivery, Hash, Hop, SEARCHABLE, Submitter, Tenant, Timestamp, TrailId, Verdict};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Step, Stub};
use hopseal_log::IndexChange::{self, Insert, List, Set, Term};
use hopseal_log::{IndexChanges, IndexKey};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::concerns::Concern;

/// Lists: a trail's records, an agent's trust records, and where each hour's records start.
pub(crate) const TRAIL: &[u8] = b"T";
pub(crate) const AGENT: &[u8] = b"A";
pub(crate) const HOUR: &[u8] = b"C";
/// Lists of rejections under an unknown key: a trail's, which the writer needn't read, and each by its delivery.
const REJECTIONS: &[u8] = b"X";
const REJECTED: &[u8] = b"Y";
/// A trail's large deliveries that were held under an unknown key: a list of them, and as values their [`Stub`]s.
const STUBS: &[u8] = b"Z";
/// Lists of all records of one kind.
pub(crate) const INSTANCE_KEYS: &[u8] = b"K";
pub(crate) const NOTES: &[u8] = b"N";
pub(crate) const SETTLED: &[u8] = b"S";
pub(crate) const REMOVALS: &[u8] = b"R";
/// Values: each delivery that counts as held, and a mark while announced work is unfinished.
pub(crate) const HELD: &[u8] = b"H";
pub(crate) const UNSETTLED: &[u8] = b"U";

const HOUR_SECONDS: u64 = 3600;
const DAY_SECONDS: u64 = 24 * HOUR_SECONDS;
const TENANT_SEED: u64 = 100;
const QUOTA_SEED: u64 = 1 << 32;
/// A stored delivery counts against the quota once for each this many bytes, or part of that.
const QUOTA_UNIT_BYTES: usize = 2048;
/// Enough bits for what the largest record counts.
pub(crate) const QUOTA_BITS: u32 = (Record::MAX_BYTES / QUOTA_UNIT_BYTES).ilog2() + 1;

/// What trails can be searched by. The numbers are part of the stored index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// An event's `type`.
    Type = 0,
    /// An event's `task_id`.
    Task = 1,
    /// An event's `context_id`.
    Context = 2,
    /// The trace id in an event's `traceparent`. A search may give the id or a whole `traceparent`.
    Trace = 3,
    /// An event's `principal`.
    Principal = 4,
    /// A hop's author, or the `agent` that its event names.
    Agent = 5,
    /// An event's `to`.
    State = 6,
}

impl Field {
    /// In the order of [`SEARCHABLE`].
    const ALL: [Self; SEARCHABLE.len()] =
        [Self::Type, Self::Task, Self::Context, Self::Trace, Self::Principal, Self::Agent, Self::State];

    /// Whether `hop` has this value in this field.
    pub fn matches(self, hop: &Hop, value: &str) -> bool {
        Self::values(hop).any(|(field, other)| field == self && self.essence(other) == self.essence(value))
    }

    pub(crate) fn term(self, value: &str) -> u64 {
        xxh3_64_with_seed(self.essence(value).as_bytes(), self as u64)
    }

    fn values(hop: &Hop) -> impl Iterator<Item = (Self, &str)> {
        let of_event = Self::ALL.into_iter().zip(hop.searchable()).filter_map(|(field, value)| Some((field, value?)));
        of_event.chain([(Self::Agent, hop.author().as_str())])
    }

    fn essence(self, value: &str) -> &str {
        let trace_id = || value.get(3..35).filter(|_| value.get(2..3) == Some("-") && value.get(35..36) == Some("-"));
        if self == Self::Trace { trace_id().unwrap_or(value) } else { value }
    }
}

/// A delivery that counts as held.
pub(crate) struct HeldEntry {
    pub(crate) trail: TrailId,
    /// When it was first seen, and [`author_mark`] of its author; `None` once it is off the list.
    pub(crate) listed: Option<(Timestamp, u64)>,
}

/// The keys of one log's index. In the instance's own log, a trail's key also names its tenant.
#[derive(Clone, Copy)]
pub(crate) struct IndexKeys<'a>(pub(crate) Option<&'a Tenant>);

impl IndexKeys<'_> {
    pub(crate) fn trail(self, trail: &TrailId) -> Vec<u8> {
        self.of_trail(TRAIL, trail).to_vec()
    }

    pub(crate) fn rejections(self, trail: &TrailId) -> Vec<u8> {
        self.of_trail(REJECTIONS, trail).to_vec()
    }

    /// The key of the list, and the start of each value's key. The record's index follows it.
    pub(crate) fn stubs(self, trail: &TrailId) -> Vec<u8> {
        self.of_trail(STUBS, trail).to_vec()
    }

    /// The trail that a key of [`TRAIL`] or [`HELD`] is about.
    pub(crate) fn trail_in(self, key: &[u8]) -> Option<TrailId> {
        let (root, rest) = key.get(1..)?.split_first_chunk()?;
        let tenant = self.0.cloned().or_else(|| text_in(rest)?.parse().ok())?;
        Some(TrailId { tenant, root: Hash(*root) })
    }

    pub(crate) fn held_in(self, key: &[u8], value: &[u8]) -> Option<HeldEntry> {
        let listed = value.split_first_chunk().and_then(|(first_seen, author)| {
            Some((Timestamp::from_millis(u64::from_be_bytes(*first_seen)), u64::from_be_bytes(author.try_into().ok()?)))
        });
        Some(HeldEntry { trail: self.trail_in(key)?, listed })
    }

    /// Gathers what these records, given with their indexes, add to the index.
    pub(crate) fn add_changes<'r>(self, records: impl Iterator<Item = (u64, &'r Record)>, changes: &mut IndexChanges) {
        let mut add = self.indexer(changes);
        records.for_each(|(index, record)| add(index, record));
    }

    /// As [`IndexKeys::add_changes`], a record at a time.
    pub(crate) fn indexer(self, changes: &mut IndexChanges) -> impl FnMut(u64, &Record) {
        let mut last_hour = None;
        move |index, record| {
            let mut add = |change| changes.extend([(index, change)]);
            let hour = hour_of(record.observed);
            if last_hour != Some(hour) {
                last_hour = Some(hour);
                add(List(key_of(&[HOUR, &hour.to_be_bytes()])));
            }
            if counts_against_quota(record) {
                add(Term { term: quota_term(&record.submitter, record.observed), group: index });
                let extra = record.delivery().map_or(0, |delivery| quota_units(delivery) - 1);
                for bit in (0..QUOTA_BITS).filter(|bit| extra >> bit & 1 == 1) {
                    add(Term { term: extra_quota_term(&record.submitter, record.observed, bit), group: index });
                }
            }
            if let Some(trail) = record.trail() {
                add(List(self.of_trail(TRAIL, trail)));
            }
            match &record.body {
                Body::Step { trail, number, step, .. } => self.of_step(index, trail, *number, step, &mut add),
                Body::Trust { id, .. } => {
                    add(List(agent_key(id).into()));
                    if self.0.is_none() {
                        add(Set(UNSETTLED.into(), Some(Vec::new())));
                    }
                }
                Body::Removal { .. } => {
                    add(List(REMOVALS.into()));
                    add(Set(UNSETTLED.into(), Some(Vec::new())));
                }
                Body::Settled => {
                    add(List(SETTLED.into()));
                    add(Set(UNSETTLED.into(), None));
                }
                Body::InstanceKey { .. } => add(List(INSTANCE_KEYS.into())),
                Body::Note(_) => add(List(NOTES.into())),
                _ => {}
            }
        }
    }

    fn of_step(self, index: u64, trail: &TrailId, number: u64, step: &Step, add: &mut impl FnMut(IndexChange)) {
        let held = |number: u64| key_of(&[&self.of_trail(HELD, trail), &number.to_be_bytes()]);
        let group = group_of(trail);
        if let Step::Delivered { decision, .. } | Step::Redecided { decision, .. } = step
            && let Some(concern) = Concern::of(*decision)
        {
            add(Term { term: concern.term(), group });
        }
        match step {
            Step::Delivered { delivery, decision, first_seen } => {
                Field::values(delivery.hop()).for_each(|(field, value)| add(Term { term: field.term(value), group }));
                if self.0.is_none() {
                    add(Term { term: tenant_term(&trail.tenant), group });
                }
                if step.is_unchecked_rejection() {
                    add(List(self.of_trail(REJECTIONS, trail)));
                    add(List(rejected_key(delivery).into()));
                }
                if !decision.signature_checked
                    && quota_units(delivery) > 1
                    && let Some(stub) = Stub::encode(number, step)
                {
                    let key = self.of_trail(STUBS, trail);
                    add(Insert(key_of(&[&key, &index.to_be_bytes()]), stub));
                    add(List(key));
                }
                if decision.verdict() == Verdict::Quarantine {
                    let listed = [first_seen.millis(), author_mark(delivery.hop().author())];
                    add(Insert(held(number), listed.map(u64::to_be_bytes).concat()));
                }
            }
            Step::Redecided { of, decision } if decision.verdict() != Verdict::Quarantine => add(Set(held(*of), None)),
            Step::Redecided { .. } => {}
            Step::Dismissed { of, counts, .. } => add(Set(held(*of), counts.then(Vec::new))),
        }
    }

    fn of_trail(self, kind: &[u8], trail: &TrailId) -> IndexKey {
        match self.0 {
            Some(_) => key_of(&[kind, &trail.root.0]),
            None => key_of(&[kind, &trail.root.0, trail.tenant.as_str().as_bytes(), &[0]]),
        }
    }
}

fn key_of(parts: &[&[u8]]) -> IndexKey {
    let mut key = IndexKey::new();
    for part in parts {
        key.extend_from_slice(part);
    }
    key
}

/// A hop's fingerprint covers its tenant and its trail, so the key needn't name them.
pub(crate) fn rejected_key(delivery: &Delivery) -> Vec<u8> {
    let digest = Hash::of(&[&delivery.hop().fingerprint().0, delivery.branch().as_str().as_bytes()]);
    [REJECTED, &digest.0[..16]].concat()
}

/// An id holds no zero byte, so with one at its end no key is the start of another.
pub(crate) fn agent_key(id: &AgentId) -> Vec<u8> {
    [AGENT, id.as_str().as_bytes(), &[0]].concat()
}

pub(crate) fn agent_in(key: &[u8]) -> Option<AgentId> {
    text_in(key.get(1..)?)?.parse().ok()
}

fn text_in(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes.split(|byte| *byte == 0).next()?).ok()
}

pub(crate) fn group_of(trail: &TrailId) -> u64 {
    xxh3_64_with_seed(&trail.root.0, tenant_term(&trail.tenant))
}

pub(crate) fn author_mark(author: &AgentId) -> u64 {
    xxh3_64(author.as_str().as_bytes())
}

pub(crate) fn hour_of(time: Timestamp) -> u64 {
    time.seconds() / HOUR_SECONDS
}

pub(crate) fn hour_in(key: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(key.get(1..)?.try_into().ok()?))
}

pub(crate) fn day_of(time: Timestamp) -> u64 {
    time.seconds() / DAY_SECONDS
}

/// Finds the trails that wait in the instance's log for this tenant to get its own.
pub(crate) fn tenant_term(tenant: &Tenant) -> u64 {
    xxh3_64_with_seed(tenant.as_str().as_bytes(), TENANT_SEED)
}

pub(crate) fn quota_term(submitter: &Submitter, time: Timestamp) -> u64 {
    xxh3_64_with_seed(submitter.as_str().as_bytes(), QUOTA_SEED + day_of(time))
}

/// Finds the records that count 2^`bit` more than the one of [`quota_term`], so that a sum needs no record read.
pub(crate) fn extra_quota_term(submitter: &Submitter, time: Timestamp, bit: u32) -> u64 {
    xxh3_64_with_seed(&bit.to_be_bytes(), quota_term(submitter, time))
}

/// How many times a delivery counts against the quota, by the bytes that are stored of it.
pub(crate) fn quota_units(delivery: &Delivery) -> u64 {
    let hop: usize = delivery.hop().parts().iter().map(|part| part.len()).sum();
    (hop + delivery.branch().as_str().len()).div_ceil(QUOTA_UNIT_BYTES) as u64
}

/// A delivery that only moved between logs was counted when it first came.
fn counts_against_quota(record: &Record) -> bool {
    match &record.body {
        Body::Refusal { .. } => true,
        Body::Step { step: Step::Delivered { decision, first_seen, .. }, .. } => {
            !decision.signature_checked && *first_seen == record.observed
        }
        _ => false,
    }
}
