//! Writes scratch files without filling their disk, which the store usually shares.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use crate::Settings;
use crate::pool::{Pool, Reservation};

/// By default a quarter of the disk stays free, but no more than this.
const DEFAULT_MIN_FREE_BYTES: u64 = 1 << 30;

pub(crate) struct Disk {
    folder: PathBuf,
    min_free_bytes: Option<u64>,
    /// The writes in progress, which the free space may not show yet.
    writing: Arc<Pool>,
}

impl Disk {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            folder: settings.scratch.clone().unwrap_or_else(std::env::temp_dir),
            min_free_bytes: settings.min_free_bytes,
            writing: Arc::default(),
        }
    }

    /// A file with no name, whose space is freed when it is closed.
    pub(crate) fn create(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.folder)
    }

    /// How many more bytes scratch files may use now.
    pub(crate) fn available(&self) -> io::Result<u64> {
        let space = rustix::fs::statvfs(&self.folder)?;
        // Some file systems, such as ramfs, have no size.
        if space.f_blocks == 0 {
            return Ok(u64::MAX);
        }
        let total = space.f_blocks.saturating_mul(space.f_frsize);
        let min_free = self.min_free_bytes.unwrap_or(DEFAULT_MIN_FREE_BYTES.min(total / 4));
        Ok(space.f_bavail.saturating_mul(space.f_frsize).saturating_sub(min_free))
    }

    /// Appends to a scratch file. Fails with `StorageFull` if that would leave too little free.
    pub(crate) fn append(&self, mut file: &File, bytes: &[u8]) -> io::Result<()> {
        // Register this write, then add up all writes in progress, then read the free space. In this order, every
        // concurrent write shows in at least one of the two numbers.
        let mut announced = Reservation::empty(&self.writing);
        if !announced.try_resize(bytes.len() as u64, u64::MAX) || self.writing.used() > self.available()? {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.write_all(bytes)
    }
}
