//! Reading a log's index. Memory is read before the store, so a flush in between can repeat an entry but not hide it.

use std::collections::BTreeMap;
use std::ops::Range;

use hopseal_store::Entry;

use crate::lagging::{Buckets, LIST, VALUE, decode_indexes, split_key};
use crate::{IndexKey, Log, LogError};

const PAGE: usize = 16_384;

impl Log {
    /// For each key, the records listed under it, in ascending order.
    pub async fn lists(&self, keys: &[Vec<u8>]) -> Result<Vec<Vec<u64>>, LogError> {
        let (mut lists, is_stored): (Vec<_>, _) = {
            let lagging = &self.durable.read().lagging;
            (
                keys.iter().map(|key| lagging.lists.get(&key[..]).cloned().unwrap_or_default()).collect(),
                lagging.records.start > 0,
            )
        };
        if is_stored && !keys.is_empty() {
            let ranges = keys.iter().map(|key| starting_with(&[&[LIST], &key[..]].concat())).collect();
            for (list, entries) in lists.iter_mut().zip(self.scan(ranges, usize::MAX).await?) {
                for (key, value) in entries {
                    self.sound(split_key(&key).and_then(|(_, base)| decode_indexes(base, &value, list)))?;
                }
                tidy(list);
            }
        }
        Ok(lists)
    }

    /// Calls `each` once for every key that starts with `prefix`, with the records listed under it.
    pub async fn each_list(&self, prefix: &[u8], mut each: impl FnMut(&[u8], Vec<u64>)) -> Result<(), LogError> {
        let mut lagging = copy_prefixed(&self.durable.read().lagging.lists, prefix);
        let mut emit = |(key, mut list): (Vec<u8>, Vec<u64>)| {
            list.extend(lagging.remove(&key).unwrap_or_default());
            tidy(&mut list);
            each(&key, list);
        };
        let mut current: Option<(Vec<u8>, Vec<u64>)> = None;
        self.each_stored(&[&[LIST], prefix].concat(), |(stored, value)| {
            let (key, base) = split_key(&stored)?;
            current.take_if(|(listed, _)| listed != key).map(&mut emit);
            decode_indexes(base, &value, &mut current.get_or_insert_with(|| (key.to_vec(), Vec::new())).1)
        })
        .await?;
        current.map(&mut emit);
        for (key, list) in lagging {
            each(&key, list);
        }
        Ok(())
    }

    /// The records with this term, ascending. It includes at least one record of each group that has the term and, very
    /// rarely, a false positive.
    pub async fn search(&self, term: u64) -> Result<Vec<u64>, LogError> {
        let mut found: Vec<_> = {
            let lagging = &self.durable.read().lagging;
            lagging.terms.iter().filter(|(other, ..)| *other == term).map(|(.., index)| *index).collect()
        };
        for (bucket, check) in Buckets::ALL.map(|buckets| buckets.split(term)) {
            self.each_stored(&bucket, |(key, value)| {
                let (base, terms) = (split_key(&key)?.1, postcard::from_bytes::<Vec<([u8; 4], &[u8])>>(&value).ok()?);
                terms
                    .iter()
                    .filter(|(other, _)| *other == check)
                    .try_for_each(|(_, bytes)| decode_indexes(base, bytes, &mut found))
            })
            .await?;
        }
        tidy(&mut found);
        Ok(found)
    }

    /// Calls `each` for every value whose key starts with `prefix`.
    pub async fn each_value(&self, prefix: &[u8], mut each: impl FnMut(&[u8], &[u8])) -> Result<(), LogError> {
        let lagging = copy_prefixed(&self.durable.read().lagging.values, prefix);
        self.each_stored(&[&[VALUE], prefix].concat(), |(key, value)| {
            let key = key.get(1..)?;
            if !lagging.contains_key(key) {
                each(key, &value);
            }
            Some(())
        })
        .await?;
        lagging
            .iter()
            .filter_map(|(key, value)| Some((key, value.bytes.as_ref()?)))
            .for_each(|(key, value)| each(key, value));
        Ok(())
    }

    /// `each` gives `None` for an entry that it can't read.
    async fn each_stored(&self, prefix: &[u8], mut each: impl FnMut(Entry) -> Option<()>) -> Result<(), LogError> {
        let mut range = starting_with(prefix);
        while self.durable.read().lagging.records.start > 0 {
            let page = self.scan(vec![range.clone()], PAGE).await?.pop().unwrap_or_default();
            let next = page.get(PAGE - 1).map(|(key, _)| [&key[..], &[0]].concat());
            self.sound(page.into_iter().try_for_each(&mut each))?;
            let Some(next) = next else { break };
            range.start = next;
        }
        Ok(())
    }

    async fn scan(&self, ranges: Vec<Range<Vec<u8>>>, limit: usize) -> Result<Vec<Vec<Entry>>, LogError> {
        let entries = self.store.index_scan(&self.id, ranges, limit).await?;
        // Its writer may have cleared the stored index during the scan, and entries would then be missing with no
        // error.
        if self.is_followed()
            && self.store.head(&self.id).await?.is_none_or(|head| head.indexed < self.indexed_in_memory().start)
        {
            return Err(LogError::Reindexing(self.id.clone()));
        }
        Ok(entries)
    }

    fn sound(&self, read: Option<()>) -> Result<(), LogError> {
        read.ok_or_else(|| LogError::Index(self.id.clone()))
    }
}

fn tidy(indexes: &mut Vec<u64>) {
    indexes.sort_unstable();
    indexes.dedup();
}

fn copy_prefixed<'a, V: Clone + 'a>(
    entries: impl IntoIterator<Item = (&'a IndexKey, &'a V)>,
    prefix: &[u8],
) -> BTreeMap<Vec<u8>, V> {
    entries
        .into_iter()
        .filter(|(key, _)| key.starts_with(prefix))
        .map(|(key, value)| (key.to_vec(), value.clone()))
        .collect()
}

/// The keys that start with `prefix`. Our prefixes start with a letter, so there is always a byte to increment.
fn starting_with(prefix: &[u8]) -> Range<Vec<u8>> {
    let mut end = prefix.to_vec();
    while end.pop_if(|last| *last == u8::MAX).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    prefix.to_vec()..end
}
