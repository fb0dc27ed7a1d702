//! Evidence for others: proofs, bundles, and the verification of whole logs.

pub(crate) mod changes_since;
pub(crate) mod export;
pub(crate) mod proofs;
pub(crate) mod verify;
