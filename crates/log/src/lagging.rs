//! The part of an index that is still in memory, and its stored form.
//!
//! Writing a random key for each record would cost more than checking its signature. So changes are buffered here, and
//! written sorted, many at once. A crash loses only what can be rebuilt from the log's tail.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use hopseal_store::LogId;

pub(crate) const LIST: u8 = b'l';
pub(crate) const VALUE: u8 = b'v';
/// A flush of fewer terms than this is small. With many logs, most are.
const FEW_TERMS: usize = 2048;

/// A key of the index. Nearly all fit without an allocation.
pub type IndexKey = smallvec::SmallVec<[u8; 48]>;

/// How a flush spreads its terms over stored keys, so that it writes few keys and a search reads only a part.
#[derive(Clone, Copy)]
pub(crate) struct Buckets {
    kind: u8,
    bits: u32,
}

/// What one record adds to its log's index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IndexChange {
    /// Lists the record under this key. No such key may be the start of another.
    List(IndexKey),
    /// Makes the record findable by a term, which is a uniform hash. If several records of a group have the same term,
    /// only some are kept.
    Term {
        /// What is searched for.
        term: u64,
        /// What the record is part of.
        group: u64,
    },
    /// Sets or removes a value.
    Set(IndexKey, Option<Vec<u8>>),
    /// Sets a value whose key is not in use. If it is removed before the next flush, nothing is written to the store.
    Insert(IndexKey, Vec<u8>),
}

/// What some records add to a log's index.
#[derive(Debug, Default)]
pub struct IndexChanges {
    /// Term, group and record. There are several to a record, so they are kept apart and small.
    terms: Vec<(u64, u64, u64)>,
    others: Vec<(u64, IndexChange)>,
}

impl Extend<(u64, IndexChange)> for IndexChanges {
    /// Adds changes, each with its record's index.
    fn extend<I: IntoIterator<Item = (u64, IndexChange)>>(&mut self, changes: I) {
        for (index, change) in changes {
            match change {
                IndexChange::Term { term, group } => self.terms.push((term, group, index)),
                other => self.others.push((index, other)),
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Lagging {
    /// The records that it covers. The stored index covers those before.
    pub(crate) records: Range<u64>,
    pub(crate) lists: foldhash::HashMap<IndexKey, Vec<u64>>,
    /// Term, group and record.
    pub(crate) terms: Vec<(u64, u64, u64)>,
    pub(crate) values: foldhash::HashMap<IndexKey, Value>,
}

#[derive(Clone)]
pub(crate) struct Value {
    /// `None` if it is removed.
    pub(crate) bytes: Option<Vec<u8>>,
    may_be_stored: bool,
}

/// A lossy cache of the terms that each group already has. Most terms repeat within their group, and dropping repeats
/// here is cheaper than sorting them out later.
pub(crate) struct RecentTerms {
    marks: Vec<u64>,
    salt: RandomState,
}

impl Default for RecentTerms {
    fn default() -> Self {
        Self { marks: vec![0; 1 << 16], salt: RandomState::new() }
    }
}

impl RecentTerms {
    pub(crate) fn drop_repeats(&mut self, log: &LogId, changes: &mut IndexChanges) {
        let salt = self.salt.hash_one(log);
        changes.terms.retain(|(term, group, _)| {
            let mark = term ^ (group ^ salt).wrapping_mul(salt | 1);
            std::mem::replace(&mut self.marks[(mark >> 48) as usize], mark) != mark
        });
    }
}

impl Buckets {
    const MANY: Self = Self { kind: b't', bits: 10 };
    const FEW: Self = Self { kind: b'u', bits: 3 };
    pub(crate) const ALL: [Self; 2] = [Self::MANY, Self::FEW];

    /// The leading bits of a term: its bucket, and 32 more that tell it from the others there.
    pub(crate) fn split(self, term: u64) -> ([u8; 3], [u8; 4]) {
        let [high, low] = ((term >> (64 - self.bits)) as u16).to_be_bytes();
        ([self.kind, high, low], ((term >> (32 - self.bits)) as u32).to_be_bytes())
    }
}

impl Lagging {
    pub(crate) fn after(indexed: u64) -> Self {
        Self { records: indexed..indexed, ..Self::default() }
    }

    pub(crate) fn absorb(&mut self, changes: IndexChanges, upto: u64) {
        self.terms.extend(changes.terms);
        for (index, change) in changes.others {
            match change {
                IndexChange::List(key) => self.lists.entry(key).or_default().push(index),
                IndexChange::Term { term, group } => self.terms.push((term, group, index)),
                IndexChange::Set(key, bytes) => self.set(key, bytes, true),
                IndexChange::Insert(key, bytes) => self.set(key, Some(bytes), false),
            }
        }
        self.records.end = upto;
    }

    fn set(&mut self, key: IndexKey, bytes: Option<Vec<u8>>, may_be_stored: bool) {
        self.values.entry(key).or_insert(Value { bytes: None, may_be_stored }).bytes = bytes;
    }

    /// Drops all but the first record of each group under each term.
    pub(crate) fn sort_terms(&mut self) {
        self.terms.sort_unstable();
        self.terms.dedup_by_key(|(term, group, _)| (*term, *group));
    }

    /// The sorted changes to the stored index, after [`Self::sort_terms`]. Keys end in this flush's first record,
    /// so nothing stored has to be read or rewritten.
    pub(crate) fn to_stored(&self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let base = self.records.start;
        let key = |kind: &[u8], key: &[u8]| [kind, key, &base.to_be_bytes()].concat();
        let mut lists = Vec::from_iter(&self.lists);
        lists.sort_unstable_by_key(|(list, _)| *list);
        let lists = lists.into_iter().map(|(list, indexes)| (key(&[LIST], list), Some(encode_indexes(base, indexes))));
        let spread = if self.terms.len() < FEW_TERMS { Buckets::FEW } else { Buckets::MANY };
        let buckets = self.terms.chunk_by(|a, b| spread.split(a.0).0 == spread.split(b.0).0).map(|bucket| {
            let terms = bucket.chunk_by(|a, b| a.0 == b.0).map(|same| {
                let mut indexes: Vec<_> = same.iter().map(|(_, _, index)| *index).collect();
                indexes.sort_unstable();
                (spread.split(same[0].0).1, encode_indexes(base, &indexes))
            });
            (key(&spread.split(bucket[0].0).0, &[]), Some(encode(&terms.collect::<Vec<_>>())))
        });
        let mut values =
            Vec::from_iter(self.values.iter().filter(|(_, value)| value.bytes.is_some() || value.may_be_stored));
        values.sort_unstable_by_key(|(key, _)| *key);
        let values = values.into_iter().map(|(key, value)| ([&[VALUE], &key[..]].concat(), value.bytes.clone()));
        lists.chain(buckets).chain(values).collect()
    }
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and lists always serialise")
}

/// Ascending indexes as their differences, which are mostly one byte.
fn encode_indexes(base: u64, indexes: &[u64]) -> Vec<u8> {
    encode(
        &indexes
            .iter()
            .scan(base, |previous, index| Some(index - std::mem::replace(previous, *index)))
            .collect::<Vec<_>>(),
    )
}

/// Splits a stored key into what it lists and the record that its indexes count from.
pub(crate) fn split_key(stored: &[u8]) -> Option<(&[u8], u64)> {
    let (key, base) = stored.get(1..)?.split_last_chunk()?;
    Some((key, u64::from_be_bytes(*base)))
}

pub(crate) fn decode_indexes(mut index: u64, bytes: &[u8], into: &mut Vec<u64>) -> Option<()> {
    for step in postcard::from_bytes::<Vec<u64>>(bytes).ok()? {
        index = index.checked_add(step)?;
        into.push(index);
    }
    Some(())
}
