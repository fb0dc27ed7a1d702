//! A number at the start of a file that says how much is known to be on disk.
//!
//! It is written after the data is synced, and needs no sync of its own: after a power cut it may lag, but it is never
//! ahead. Finding less data than it states therefore means damage, not a torn write.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub(crate) const LEN: usize = 12;

pub(crate) fn write(file: &File, number: u64) -> io::Result<()> {
    file.write_all_at(&encode(number), 0)
}

pub(crate) fn encode(number: u64) -> Vec<u8> {
    let number = number.to_be_bytes();
    [&number[..], &crc32fast::hash(&number).to_be_bytes()].concat()
}

pub(crate) fn decode(bytes: &[u8]) -> Option<u64> {
    let (number, rest) = bytes.split_first_chunk()?;
    rest.starts_with(&crc32fast::hash(number).to_be_bytes()).then_some(u64::from_be_bytes(*number))
}
