//! A2A on an instance: recording, importing, replaying, searching and forgetting.
//!
//! | to | call |
//! | --- | --- |
//! | record from a Rust agent, signed with its key | [`Instance::recorder`](crate::Instance::recorder) |
//! | record a capture, signed by the instance | [`Instance::import`](crate::Instance::import) |
//! | rebuild a task | [`Instance::task`](crate::Instance::task), [`compare`](crate::Instance::compare) |
//! | search | [`Instance::find`](crate::Instance::find), [`findings`](crate::Instance::findings) |
//! | prove what a digest stands for | [`Instance::match_body`](crate::Instance::match_body) |
//! | erase | [`Instance::forget`](crate::Instance::forget) |
//!
//! All of `hopseal-a2a` is re-exported here.

pub use hopseal_a2a::*;
pub use hopseal_api::tasks::{Imported, Search};
pub use hopseal_recorder::Import;

pub use crate::instance::reviewer::Reviewer;
pub use crate::keys::vault::Vault;
pub use crate::tasks::body_match::BodyMatch;
pub use crate::tasks::erasure::{Erasure, UnderHold};
pub use crate::tasks::search::Found;

/// Records one agent's reports on an instance. [`Instance::recorder`](crate::Instance::recorder) makes one.
pub type Recorder = hopseal_recorder::Recorder<crate::instance::Instance>;
