//! Makes sled's own files survive a power cut.
//!
//! On Linux, sled ends a write with `sync_file_range`, which reaches neither metadata nor the disk's own cache. It puts
//! an oversized page in a file of its own, and never syncs that.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::space::{self, Need};
use crate::{sync, write_through};

pub(crate) struct SledFiles {
    /// Our own handle on sled's file `db`.
    log: File,
    blobs: PathBuf,
    synced_blobs: Mutex<HashSet<PathBuf>>,
    /// Whether a power cut during a write spares earlier commits.
    pub is_safe: bool,
}

impl SledFiles {
    /// Call it before sled opens `path`.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        remove_torn_snapshots(path)?;
        let log = OpenOptions::new().append(true).create(true).open(path.join("db"))?;
        // A killed process leaves its reserve allocated. On a full disk, opening needs that room.
        if log.try_lock().is_ok() {
            let _ = space::release(&log);
            log.unlock()?;
        }
        let blobs = path.join("blobs");
        fs::create_dir_all(&blobs)?;
        let log_is_safe = write_through::ensure(&log, path);
        let blobs_are_safe = write_through::ensure(&File::open(&blobs)?, path);
        let is_safe = log_is_safe && blobs_are_safe;
        Ok(Self { log, blobs, synced_blobs: Mutex::default(), is_safe })
    }

    pub(crate) fn reserve(&self, need: &Need) -> io::Result<()> {
        need.reserve(&self.log)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        let blobs = fs::read_dir(&self.blobs)?.map(|blob| Ok(blob?.path())).collect::<io::Result<HashSet<_>>>()?;
        let mut synced = self.synced_blobs.lock();
        if blobs != *synced {
            for blob in blobs.difference(&synced).chain([&self.blobs]) {
                match sync(blob) {
                    // sled has removed it since the listing.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    outcome => outcome?,
                }
            }
            *synced = blobs;
        }
        self.log.sync_data()
    }
}

/// Removes what is left of a snapshot that sled couldn't finish, because the disk was full or the process died.
///
/// sled writes `snap.N.generating` each time it opens, and then renames it. If that file stays behind, sled takes it
/// for the latest snapshot and reports corruption, although the previous snapshot and the log are intact. A complete
/// one is kept, since sled may have gone on from it.
fn remove_torn_snapshots(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "generating") && !is_complete(&fs::read(&file)?) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// A snapshot ends with the length of its body in eight bytes, and the body's CRC-32 in four.
fn is_complete(snapshot: &[u8]) -> bool {
    let Some((body, trailer)) = snapshot.split_last_chunk::<12>() else { return false };
    !body.is_empty() && trailer.ends_with(&crc32fast::hash(body).to_le_bytes())
}

impl Drop for SledFiles {
    /// Waits, for five seconds at most, until sled's threads have unlocked the file, so that it can be opened again.
    fn drop(&mut self) {
        for _ in 0..5000 {
            match self.log.try_lock() {
                Ok(()) => {
                    // On a full disk, this is the room in which sled can be opened again.
                    let _ = space::release(&self.log);
                    break;
                }
                Err(fs::TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
                Err(fs::TryLockError::Error(_)) => break,
            }
        }
        let _ = self.log.unlock();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

    use super::*;

    #[test]
    fn sleds_own_snapshot_counts_as_complete_and_no_part_of_it_does() {
        let folder = tempfile::tempdir().unwrap();
        drop(crate::SledKv::create(folder.path()).unwrap());
        let mut files = fs::read_dir(folder.path().join("0")).unwrap().map(|entry| entry.unwrap().path());
        let snapshot = fs::read(files.find(|file| file.file_stem().unwrap() == "snap").unwrap()).unwrap();
        assert!(is_complete(&snapshot));
        assert!((0..snapshot.len()).all(|len| !is_complete(&snapshot[..len])));
    }

    #[test]
    fn sleds_writes_go_through_to_the_disk_where_the_file_system_allows_it() {
        let folder = tempfile::tempdir().unwrap();
        let probe = File::create(folder.path().join("probe")).unwrap();
        let is_possible = ioctl_getflags(&probe).and_then(|flags| ioctl_setflags(&probe, flags | IFlags::SYNC)).is_ok();
        let _kv = crate::SledKv::create(&folder.path().join("kv")).unwrap();
        let blob = File::create(folder.path().join("kv/0/blobs/1")).unwrap();
        for file in [File::open(folder.path().join("kv/0/db")).unwrap(), blob] {
            assert_eq!(ioctl_getflags(file).is_ok_and(|flags| flags.contains(IFlags::SYNC)), is_possible);
        }
    }
}
