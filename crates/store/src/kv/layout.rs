//! The bytes of keys and values. Integers are big-endian, and in keys as short as [`number`] makes them.
//!
//! | key | value |
//! | --- | --- |
//! | `1` | the number of logs |
//! | `2` name | log number, epoch, length, records indexed, checkpoint |
//! | `3` key | a state value |
//! | `4` log number, key | an index value |
//! | `5` log number, height, index | a tree node |
//! | `6` log number, last record | a block's bytes, then its count |
//!
//! Each value ends with a CRC-32 of its key and itself, because not every database checks what it reads.

use std::ops::Range;

use super::{Change, number};
use crate::{Block, Epoch, Head, LogId, MAX_KEY_LEN, NodeId};

pub(super) const LOG_COUNT: [u8; 1] = [1];
pub(super) const HEADS: [u8; 1] = [2];
pub(super) const STATE: [u8; 1] = [3];
const INDEX: u8 = 4;
const NODES: u8 = 5;
const BLOCKS: u8 = 6;

/// All that is kept about a log, apart from its contents.
#[derive(Clone)]
pub(super) struct Log {
    /// Stands for the name in keys.
    pub number: u32,
    pub epoch: Epoch,
    pub head: Head,
}

impl Log {
    pub(super) fn put(&self) -> Change {
        let Head { log, len, checkpoint, indexed } = &self.head;
        let numbers = [self.epoch.0, *len, *indexed].map(u64::to_be_bytes);
        let value = [&self.number.to_be_bytes(), numbers.as_flattened(), checkpoint].concat();
        put([&HEADS, log.as_str().as_bytes()].concat(), value)
    }

    pub(super) fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let log = LogId::new(str::from_utf8(key.strip_prefix(&HEADS)?).ok()?);
        let (number, value) = value.split_first_chunk()?;
        let (epoch, value) = value.split_first_chunk()?;
        let (len, value) = value.split_first_chunk()?;
        let (indexed, checkpoint) = value.split_first_chunk()?;
        let [epoch, len, indexed] = [*epoch, *len, *indexed].map(u64::from_be_bytes);
        let head = Head { log, len, checkpoint: checkpoint.to_vec(), indexed };
        Some(Self { number: u32::from_be_bytes(*number), epoch: Epoch(epoch), head })
    }
}

pub(super) fn state_key(key: &[u8]) -> Vec<u8> {
    [&STATE, key].concat()
}

pub(super) fn index_key(log: u32, key: &[u8]) -> Vec<u8> {
    prefix(INDEX, log).chain(key.iter().copied()).collect()
}

pub(super) fn node_key(log: u32, id: NodeId) -> Vec<u8> {
    prefix(NODES, log).chain([id.height]).chain(number::bytes(id.index)).collect()
}

/// A block's key has its last record's index, so a scan from any of its records finds that block first.
pub(super) fn block_key(log: u32, last: u64) -> Vec<u8> {
    prefix(BLOCKS, log).chain(number::bytes(last)).collect()
}

fn prefix(kind: u8, log: u32) -> impl Iterator<Item = u8> {
    [kind].into_iter().chain(number::bytes(log.into()))
}

fn after_prefix(key: &[u8]) -> Option<&[u8]> {
    Some(number::take(key.get(1..)?)?.1)
}

pub(super) fn node_index(key: &[u8]) -> Option<u64> {
    Some(number::take(after_prefix(key)?.get(1..)?)?.0)
}

pub(super) fn put_block(log: u32, block: Block) -> Change {
    let key = block_key(log, block.end() - 1);
    let mut value = block.bytes;
    value.reserve_exact(8);
    value.extend(block.count.to_be_bytes());
    put(key, value)
}

pub(super) fn decode_block(key: &[u8], value: &[u8]) -> Option<Block> {
    let (bytes, count) = value.split_last_chunk()?;
    let count = u32::from_be_bytes(*count);
    let (last, _) = number::take(after_prefix(key)?)?;
    Some(Block { first: last.checked_add(1)?.checked_sub(count.into())?, count, bytes: bytes.to_vec() })
}

/// The keys from `first` to `last`, both included.
pub(super) fn through(first: Vec<u8>, mut last: Vec<u8>) -> Range<Vec<u8>> {
    last.push(0);
    first..last
}

/// The keys that start with `prefix`.
pub(super) fn under(prefix: &[u8]) -> Range<Vec<u8>> {
    prefix.to_vec()..[prefix, &[u8::MAX; MAX_KEY_LEN + 1]].concat()
}

pub(super) fn put(key: Vec<u8>, mut value: Vec<u8>) -> Change {
    value.extend(checksum(&key, &value));
    Change::Put(key, value)
}

/// A stored value without its checksum, if that is right.
pub(super) fn checked<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (value, sum) = stored.split_last_chunk()?;
    (*sum == checksum(key, value)).then_some(value)
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(key);
    crc.update(value);
    crc.finalize().to_be_bytes()
}
