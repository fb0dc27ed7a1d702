//! Administration: retention, changes of trust, and key rotation.

pub(crate) mod key_rotation;
pub(crate) mod retention;
pub(crate) mod trust;
