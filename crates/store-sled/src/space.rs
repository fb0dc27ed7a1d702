//! Keeps sled from running out of disk space in the middle of a write.
//!
//! After a failed write sled has to be reopened, and opening needs free space too, so the store couldn't even be read.
//! A write is therefore refused beforehand unless there is room for it. sled's share of that room is allocated in
//! advance, past the end of its file, where no other process can take it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

/// Left free by every write, for the snapshot that sled writes when it opens.
const HEADROOM: u64 = 1 << 20;
/// The size of one of sled's segments. Besides a batch, sled may pad one and move old pages.
const SEGMENT: u64 = 512 << 10;
/// What sled stores with each change, roughly.
const CHANGE_OVERHEAD: u64 = 32;
/// sled writes a change once, and again each time that it splits or compacts the page.
const REWRITES: u64 = 4;

/// An estimate of the disk space that one write takes.
#[derive(Default)]
pub(crate) struct Need {
    /// In sled's file `db`.
    in_sled: u64,
    /// In the file of values and the journal.
    beside_sled: u64,
}

impl Need {
    /// Counts a change that gives sled `bytes` of key and value. It may go through the journal first.
    pub(crate) fn add_change(&mut self, bytes: usize) {
        self.in_sled += (bytes as u64 + CHANGE_OVERHEAD) * REWRITES;
        self.beside_sled += bytes as u64;
    }

    pub(crate) fn add_large_value(&mut self, bytes: usize) {
        self.beside_sled += bytes as u64;
    }

    /// Makes sure of the room, given sled's file `db`. If there is none, the error is one for which [`is_full`] holds.
    pub(crate) fn reserve(&self, db: &File) -> io::Result<()> {
        let file = db.metadata()?;
        let reserved = (file.blocks() * 512).saturating_sub(file.len());
        let required = self.in_sled + SEGMENT;
        // One segment extra, so that most small writes allocate nothing.
        let to_allocate = if reserved < required { required + SEGMENT - reserved } else { 0 };

        let needed = to_allocate + self.beside_sled + HEADROOM;
        if let Some(free) = free_bytes(db)
            && free < needed
        {
            let cause =
                format!("No space left on device: the write needs {} KiB, and {} are free", needed >> 10, free >> 10);
            return Err(io::Error::new(ErrorKind::StorageFull, cause));
        }
        if to_allocate == 0 {
            return Ok(());
        }
        match allocate(db, file.len() + reserved + to_allocate) {
            Err(error) if is_full(&error) => Err(error),
            // Where the file system can't allocate in advance, the check of free space has to do.
            _ => Ok(()),
        }
    }
}

/// Gives back what is allocated past the end of `db`. sled must have closed the file.
pub(crate) fn release(db: &File) -> io::Result<()> {
    db.set_len(db.metadata()?.len())
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// `None` if the file system doesn't say, or has no fixed size.
fn free_bytes(file: &File) -> Option<u64> {
    #[cfg(test)]
    if let Some(free) = tests::FREE_BYTES.get() {
        return Some(free);
    }
    let system = rustix::fs::fstatvfs(file).ok()?;
    (system.f_blocks > 0).then(|| system.f_bavail.saturating_mul(system.f_frsize))
}

/// Allocates the first `bytes` of `file` without changing its length, from which sled counts its segments.
#[cfg(target_os = "linux")]
fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)?)
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: u64) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::ops::ControlFlow;

    use hopseal_store::StoreError;
    use hopseal_store::kv::{Change, Kv};

    use crate::SledKv;

    thread_local! {
        /// Stands in for the file system's answer.
        pub(super) static FREE_BYTES: Cell<Option<u64>> = const { Cell::new(None) };
    }

    fn put(kv: &SledKv, key: u8, len: usize) -> Result<(), StoreError> {
        kv.write(vec![Change::Put(vec![key], vec![key; len])])?;
        kv.sync()
    }

    fn keys(kv: &SledKv) -> Vec<u8> {
        let mut keys = Vec::new();
        let mut collect = |key: &[u8], _: &[u8]| {
            keys.push(key[0]);
            ControlFlow::Continue(())
        };
        kv.view(&mut |view| view.scan(&[1]..&[255], &mut collect)).unwrap();
        keys
    }

    #[test]
    fn a_write_without_room_is_refused_and_the_store_stays_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let kv = SledKv::create(folder.path()).unwrap();
        put(&kv, 1, 10).unwrap();

        FREE_BYTES.set(Some(0));
        assert!(matches!(put(&kv, 2, 10), Err(StoreError::Disk { .. })));
        assert!(kv.reclaim().is_err());
        assert_eq!(keys(&kv), [1]);

        FREE_BYTES.set(Some(3 << 20));
        assert!(matches!(put(&kv, 3, 4 << 20), Err(StoreError::Disk { .. })));
        assert!(kv.recover().unwrap());
        put(&kv, 4, 10).unwrap();
        drop(kv);
        assert_eq!(keys(&SledKv::open(folder.path()).unwrap()), [1, 4]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn room_is_allocated_past_the_end_until_the_store_closes() {
        use std::os::unix::fs::MetadataExt;

        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let reserved = || {
            let file = folder.path().join("0/db").metadata().unwrap();
            (file.blocks() * 512).saturating_sub(file.len())
        };
        let kv = SledKv::create(folder.path()).unwrap();
        put(&kv, 1, 10).unwrap();
        assert!(reserved() >= super::SEGMENT);
        drop(kv);
        assert!(reserved() < super::SEGMENT);
    }
}
