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
        let (log, blobs) = (OpenOptions::new().append(true).create(true).open(path.join("db"))?, path.join("blobs"));
        fs::create_dir_all(&blobs)?;
        let log_is_safe = write_through::ensure(&log, path);
        let blobs_are_safe = write_through::ensure(&File::open(&blobs)?, path);
        let is_safe = log_is_safe && blobs_are_safe;
        Ok(Self { log, blobs, synced_blobs: Mutex::default(), is_safe })
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        let blobs = fs::read_dir(&self.blobs)?.map(|blob| Ok(blob?.path())).collect::<io::Result<HashSet<_>>>()?;
        let mut synced = self.synced_blobs.lock();
        if blobs != *synced {
            for blob in blobs.difference(&synced).chain([&self.blobs]) {
                sync(blob).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            }
            *synced = blobs;
        }
        self.log.sync_data()
    }
}

impl Drop for SledFiles {
    /// Waits, for five seconds at most, until sled's threads have let go of the file, so that it can be opened again.
    fn drop(&mut self) {
        for _ in 0..5000 {
            if !matches!(self.log.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                break;
            }
            thread::sleep(Duration::from_millis(1));
        }
        let _ = self.log.unlock();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

    use super::*;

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
