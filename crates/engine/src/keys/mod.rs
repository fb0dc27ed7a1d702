//! The secrets on the instance's keyring.

pub(crate) mod identity;
#[cfg(feature = "a2a")]
pub(crate) mod vault;
