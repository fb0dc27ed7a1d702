//! Keeps the file's unused space at its end, where closing trims it.
//!
//! redb doubles a full file, and allocates from the smallest free run of pages. Unless the number of pages is a power
//! of two, or three times one, the smallest runs are the very last, and a page there holds the file at its full length.
//! Trimming leaves any number of pages, so a file is made longer again before it is written to.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;

use hopseal_store::kv::Change;

use crate::tables::PAGE;

/// redb doubles a file up to this many pages, and then adds as many at a time.
const REGION_PAGES: u64 = 1 << 20;
/// A small file wastes little, and redb resizes it too often to keep aligned.
const MIN_BYTES: u64 = 1 << 20;

pub(crate) fn needs_aligning(path: &Path, batch: &[Change]) -> io::Result<bool> {
    let len = fs::metadata(path)?.len();
    let added = batch.iter().map(|change| if let Change::Put(_, value) = change { value.len() as u64 } else { 0 });
    Ok(aligned(len) != len && len + added.sum::<u64>() > MIN_BYTES)
}

/// Extends the closed file with a hole.
pub(crate) fn align(path: &Path) -> io::Result<()> {
    let file = OpenOptions::new().write(true).open(path)?;
    file.set_len(aligned(file.metadata()?.len()))?;
    // As redb does when it grows a file: the length must be on disk before a header that relies on it.
    file.sync_all()
}

fn aligned(len: u64) -> u64 {
    // The first page is the header.
    let pages = len.div_ceil(PAGE).saturating_sub(1);
    let step = (pages.next_power_of_two() / 4).clamp(1, REGION_PAGES);
    (pages.next_multiple_of(step) + 1) * PAGE
}
