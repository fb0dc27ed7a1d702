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

mod custody;
mod erasure;
mod import;
mod proof;
mod recorder;
mod reviewer;
mod search;
mod tasks;
mod vault;

pub use hopseal_a2a::*;
pub use hopseal_api::tasks::{Imported, Search};

pub use self::erasure::{Erasure, UnderHold};
pub use self::import::Import;
pub use self::proof::BodyMatch;
pub use self::recorder::Recorder;
pub use self::reviewer::Reviewer;
pub use self::search::Found;
pub use self::vault::Vault;
