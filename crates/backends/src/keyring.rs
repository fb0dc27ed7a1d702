//! The keyring's file. Each secret is written once, and erased by overwriting it in place.
//!
//! After a [`mark`] of its synced length come entries: the name's length, the name, zeros up to the next multiple of
//! 64 bytes if the slot would otherwise cross one, and the slot. A slot is a secret and a CRC-32 of the name and that
//! secret; erased, it is zeros and their CRC inverted. As a slot lies within one sector, erasing can't be torn.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hopseal_store::{Keyring, MemoryKeyring, StoreError};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use crate::files::{self, failed};
use crate::mark;
use crate::marker::Lock;

pub(crate) const FILE: &str = "keyring";
const SLOT: usize = 32 + 4;
const ALIGN: usize = 64;

type Secret = Zeroizing<[u8; 32]>;

pub(crate) struct FileKeyring {
    /// The secrets that are on disk. Kept outside the file's mutex, so that `get` never waits for a sync.
    secrets: MemoryKeyring,
    disk: Mutex<Disk>,
    _lock: Arc<Lock>,
}

struct Disk {
    file: File,
    path: PathBuf,
    len: usize,
    /// Where each secret is.
    slots: HashMap<String, usize>,
    /// Whether a failed insert may have left bytes past `len`.
    has_torn_end: bool,
}

impl FileKeyring {
    pub(crate) fn create(folder: &Path, lock: Arc<Lock>) -> Result<Self, StoreError> {
        let path = folder.join(FILE);
        let file = files::private().create_new(true).open(&path).map_err(failed(&path))?;
        mark::write(&file, mark::LEN as u64).and_then(|()| file.sync_all()).map_err(failed(&path))?;
        Self::open(folder, lock)
    }

    pub(crate) fn open(folder: &Path, lock: Arc<Lock>) -> Result<Self, StoreError> {
        let path = folder.join(FILE);
        files::require(&path)?;
        let bytes = Zeroizing::new(fs::read(&path).map_err(failed(&path))?);
        let damaged = |at| StoreError::damaged(path.display(), format!("it can't be read from byte {at} on"));
        let synced = mark::decode(&bytes).ok_or_else(|| damaged(0))?;
        let secrets = MemoryKeyring::default();
        let mut slots = HashMap::new();
        let mut len = mark::LEN;
        while let Some((name, at, secret)) = entry(&bytes, len) {
            if let Some(secret) = secret {
                secrets.insert(&[(name.into(), secret)])?;
                slots.insert(name.into(), at);
            }
            len = at + SLOT;
        }
        if (len as u64) < synced {
            return Err(damaged(len));
        }
        let file = files::private().open(&path).map_err(failed(&path))?;
        let mut disk = Disk { file, path, len, slots, has_torn_end: false };
        if bytes.len() as u64 > synced {
            // An insert was interrupted: keep its whole entries, and drop the torn rest.
            disk.durably(len, |file| file.set_len(len as u64))?;
        }
        Ok(Self { secrets, disk: Mutex::new(disk), _lock: lock })
    }
}

impl Disk {
    /// Makes a change that leaves the file `len` bytes long.
    fn durably(&mut self, len: usize, change: impl FnOnce(&File) -> io::Result<()>) -> Result<(), StoreError> {
        let attempt = || {
            if self.has_torn_end {
                // Reset the mark first, since it may already count the torn bytes.
                mark::write(&self.file, self.len as u64)?;
                self.file.sync_data()?;
                self.file.set_len(self.len as u64)?;
            }
            change(&self.file)?;
            self.file.sync_data()?;
            mark::write(&self.file, len as u64)
        };
        let outcome = attempt();
        self.has_torn_end = outcome.is_err();
        outcome.map_err(|error| failed(&self.path)(error).recoverable())?;
        self.len = len;
        Ok(())
    }
}

impl Keyring for FileKeyring {
    fn get(&self, name: &str) -> Option<Secret> {
        self.secrets.get(name)
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        self.secrets.names(prefix)
    }

    fn insert(&self, secrets: &[(String, Secret)]) -> Result<(), StoreError> {
        let mut disk = self.disk.lock();
        let start = disk.len;
        // Sized once, because growing would leave copies of secrets behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(secrets.iter().map(|(name, _)| name.len() + 2 * SLOT).sum()));
        let mut slots = HashMap::new();
        for (name, secret) in secrets {
            let name_len = u8::try_from(name.len())
                .map_err(|_| StoreError::Invalid("a secret's name is over 255 bytes".into()))?;
            if !disk.slots.contains_key(name) && !slots.contains_key(name) {
                bytes.push(name_len);
                bytes.extend(name.as_bytes());
                let at = slot_from(start + bytes.len());
                bytes.resize(at - start, 0);
                bytes.extend(secret.iter());
                bytes.extend(checksum(name, secret).to_be_bytes());
                slots.insert(name.clone(), at);
            }
        }
        if !slots.is_empty() {
            disk.durably(start + bytes.len(), |file| file.write_all_at(&bytes, start as u64))?;
            disk.slots.extend(slots);
            self.secrets.insert(secrets)?;
        }
        Ok(())
    }

    fn erase(&self, name: &str) -> Result<bool, StoreError> {
        let mut disk = self.disk.lock();
        let Some(&at) = disk.slots.get(name) else { return Ok(false) };
        let len = disk.len;
        let erased = [&[0; 32][..], &(!checksum(name, &[0; 32])).to_be_bytes()].concat();
        disk.durably(len, |file| file.write_all_at(&erased, at as u64))?;
        disk.slots.remove(name);
        self.secrets.erase(name)
    }
}

/// The name, the slot's offset and, unless it was erased, the secret of the entry at `start`, if that is whole.
fn entry(bytes: &[u8], start: usize) -> Option<(&str, usize, Option<Secret>)> {
    let name_end = start + 1 + usize::from(*bytes.get(start)?);
    let name = str::from_utf8(bytes.get(start + 1..name_end)?).ok()?;
    let at = slot_from(name_end);
    let (secret, rest) = bytes.get(at..)?.split_first_chunk()?;
    match u32::from_be_bytes(*rest.first_chunk()?) ^ checksum(name, secret) {
        0 => Some((name, at, Some(Zeroizing::new(*secret)))),
        u32::MAX => Some((name, at, None)),
        _ => None,
    }
}

fn slot_from(offset: usize) -> usize {
    if offset % ALIGN + SLOT > ALIGN { offset.next_multiple_of(ALIGN) } else { offset }
}

fn checksum(name: &str, secret: &[u8; 32]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(crc32fast::hash(name.as_bytes()));
    crc.update(secret);
    crc.finalize()
}
