//! Secrets that must be erasable, which a database's pages can't promise.

use zeroize::Zeroizing;

use crate::StoreError;

/// Named 32-byte secrets. Names are up to 255 bytes, and must not themselves be personal data.
pub trait Keyring: Send + Sync {
    /// The secret of this name. Answered from memory.
    fn get(&self, name: &str) -> Option<Zeroizing<[u8; 32]>>;

    /// The names that start with `prefix`, in ascending order.
    fn names(&self, prefix: &str) -> Vec<String>;

    /// Adds secrets, and blocks until they are on disk. A name that is taken keeps its secret.
    fn insert(&self, secrets: &[(String, Zeroizing<[u8; 32]>)]) -> Result<(), StoreError>;

    /// Overwrites a secret where it is stored, blocks until that is on disk, and says whether there was one.
    fn erase(&self, name: &str) -> Result<bool, StoreError>;
}
